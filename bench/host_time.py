"""What a call of the Python package costs the host, on rows too short to matter.

On a GPU that is the time to queue the work. On a CPU it includes the kernel's own.
"""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import tokstep
import torch

WIDTH, BLOCK_WIDTH = 16, 32
BATCHES, CALLS = 51, 100  # a batch is too short to fill a GPU's queue


def _calls(device: torch.device) -> dict[str, Callable[..., Any]]:
    logits = torch.randn(1, WIDTH, device=device)
    targets = torch.zeros(1, dtype=torch.int64, device=device)
    sampler = tokstep.Sampler(seed=0, top_k=4, repetition_penalty=1.1, window=WIDTH)
    x = torch.randn(1, BLOCK_WIDTH, device=device)
    weights = tokstep.Weights(tokstep.quantize(x, "q8_0"), "q8_0")
    return {
        "topk": functools.partial(tokstep.topk, logits, 4),
        "softmax": functools.partial(tokstep.softmax, logits),
        "sample": functools.partial(tokstep.sample, logits, seed=0, top_k=4, top_p=0.9),
        "logprobs": functools.partial(tokstep.logprobs, logits, targets),
        "compare": functools.partial(tokstep.compare, logits, logits.flip(1)),
        "quantize": functools.partial(tokstep.quantize, x, "q8_0"),
        "matvec": functools.partial(tokstep.matvec, weights, x),
        "Sampler.step": functools.partial(sampler.step, logits),
    }


def _per_call(call: Callable[[], Any], device: torch.device) -> float:
    times = []
    for _ in range(BATCHES):
        if device.type == "cuda":
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        times.append((time.perf_counter() - start) / CALLS * 1e6)
    return round(statistics.median(times), 2)


def measure(device: torch.device) -> list[dict[str, Any]]:
    return [
        {
            "call": name,
            "with_out_us": _per_call(functools.partial(call, out=call()), device),
            "without_out_us": _per_call(call, device),
        }
        for name, call in _calls(device).items()
    ]
