"""tokstep itself, through the Python package."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import tokstep
import torch

from bench.case import Case, Method


def version(device: torch.device) -> str:
    return tokstep.__version__


def _writing_in_place(case: Case, call: Callable[..., Any]) -> Callable[..., Any]:
    """A CPU reuses the first call's results. In a graph, an allocation takes no time."""
    results = None

    def run(*inputs: torch.Tensor) -> Any:
        nonlocal results
        results = call(*inputs, out=results)
        return results

    return run if case.device.type == "cpu" else call


def topk(case: Case) -> Method:
    k = case.k
    return Method(_writing_in_place(case, lambda x, out=None: tokstep.topk(x, k, out=out)))


def softmax(case: Case) -> Method:
    return Method(_writing_in_place(case, tokstep.softmax))


def sample(case: Case) -> Method:
    offsets = itertools.count()
    settings: dict[str, Any] = {
        "temperature": case.temperature,
        "top_k": case.k,
        "top_p": case.top_p,
    }

    def draw(logits: torch.Tensor, out: Any = None) -> Any:
        return tokstep.sample(logits, seed=0, offset=next(offsets), out=out, **settings)

    return Method(_writing_in_place(case, draw), read=lambda results: results.tokens)


def logprobs(case: Case) -> Method:
    return Method(_writing_in_place(case, tokstep.logprobs))


def compare(case: Case) -> Method:
    return Method(_writing_in_place(case, tokstep.compare))


def matvec(case: Case) -> Method:
    def pack(blocks: torch.Tensor, x: torch.Tensor) -> tuple[Any, ...]:
        return tokstep.Weights(blocks, case.type), x

    return Method(_writing_in_place(case, tokstep.matvec), prepare=pack)
