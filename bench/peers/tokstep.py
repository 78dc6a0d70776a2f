"""tokstep itself, through the Python package."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import tokstep
import torch

from bench.case import Case, Method
from bench.operations.experts import Layer
from bench.operations.route import Router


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


def route(case: Case) -> Method:
    k, is_sigmoid, groups, top_groups, summed = Router.of(case)
    score: Any = "sigmoid" if is_sigmoid else "softmax"
    group_score: Any = "top2_sum" if summed == 2 else "max"

    def choose(logits: torch.Tensor, bias: torch.Tensor | None, out: Any = None) -> Any:
        return tokstep.route(
            logits,
            k,
            score=score,
            bias=bias,
            groups=groups,
            top_groups=top_groups,
            group_score=group_score,
            out=out,
        )

    return Method(_writing_in_place(case, choose))


def experts(case: Case) -> Method:
    packed: list[tokstep.Weights] = []

    def pack(_: torch.Tensor, layer: Layer, indices: torch.Tensor) -> tuple[Any, ...]:
        if not packed:
            packed.extend(tokstep.Weights(stack, case.type) for stack in layer.stacks)
        return *packed, layer.x, layer.weights, indices

    return Method(_writing_in_place(case, tokstep.experts), prepare=pack)


def attention(case: Case) -> Method:
    lengths = torch.full((case.rows,), case.width, dtype=torch.int32, device=case.device)
    return Method(
        _writing_in_place(case, tokstep.attention),
        read=lambda results: results.out,
        prepare=lambda cache, q: (q, *cache, lengths),
    )
