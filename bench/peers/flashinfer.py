"""FlashInfer, which compiles its kernels on first use."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import flashinfer
import torch

from bench.case import AbsentError, Case, Method
from bench.operations.attention import Heads

OFFSETS_PER_ROW = 32  # what its samplers reserve from a generator
PAGE_SLOTS, WORKSPACE_BYTES = 16, 128 << 20
GROUPS_WITHOUT_TENSOR_CORES = (1, 2, 3, 4, 8)


def version(device: torch.device) -> str:
    if device.type != "cuda":
        raise AbsentError("it runs only on CUDA")
    return str(flashinfer.__version__)


def topk(case: Case) -> Method:
    k = case.k
    return Method(
        lambda logits: flashinfer.top_k(logits, k, sorted=True),
        "sorted top-k, without the softmax",
        read=lambda results: (None, results[1]),
    )


def softmax(case: Case) -> Method:
    note = "" if case.dtype == torch.float32 else "converts to f32, and writes f32"
    return Method(flashinfer.sampling.softmax, note)


def sample(case: Case) -> Method:
    sampling, k, top_p, temperature = flashinfer.sampling, case.k, case.top_p, case.temperature
    offsets = itertools.count(step=OFFSETS_PER_ROW * case.rows)

    def draw(logits: torch.Tensor) -> Any:
        random = {"seed": 0, "offset": next(offsets)}  # a generator cannot be captured
        if k:
            return sampling.top_k_top_p_sampling_from_logits(
                logits / temperature, k, top_p, **random
            )
        probs = sampling.softmax(logits, temperature)
        return sampling.top_p_sampling_from_probs(probs, top_p, **random)

    return Method(draw)


def logprobs(case: Case) -> Method:
    if not hasattr(flashinfer.sampling, "log_probs"):
        raise AbsentError("this version has no log_probs")
    return Method(
        flashinfer.sampling.log_probs,
        "the log-probability alone, without rank and entropy",
        read=lambda logprob: (logprob, None, None),
    )


def _decoder(case: Case, use_tensor_cores: bool) -> Method:
    note = f"fastest {'with' if use_tensor_cores else 'without'} tensor cores"
    if case.rows == 1:
        return Method(
            functools.partial(
                flashinfer.single_decode_with_kv_cache, use_tensor_cores=use_tensor_cores
            ),
            note,
            read=lambda out: out[None],
            prepare=lambda cache, q: (q[0], *cache[:, 0]),
        )

    heads, page_slots = Heads.of(case), math.gcd(case.width, PAGE_SLOTS)
    width = case.width // page_slots
    pages = torch.arange(case.rows * width + 1, dtype=torch.int32, device=case.device)
    workspace = torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=case.device)
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        workspace, use_tensor_cores=use_tensor_cores
    )
    table = pages[::width].contiguous(), pages[:-1], pages.new_full((case.rows,), page_slots)
    wrapper.plan(*table, *heads, page_slots, q_data_type=case.dtype, kv_data_type=case.dtype)
    shape = (2, -1, page_slots, heads.of_cache, heads.dim)
    return Method(
        wrapper.run,
        f"{note}; its plan is not timed",
        prepare=lambda cache, q: (q, cache.view(shape).unbind()),
    )


def attention(case: Case) -> list[Method]:
    if case.type == "f32":
        raise AbsentError("it has no f32 cache")
    heads = Heads.of(case)
    has_both = heads.of_queries // heads.of_cache in GROUPS_WITHOUT_TENSOR_CORES
    return [_decoder(case, use) for use in ([True, False] if has_both else [True])]
