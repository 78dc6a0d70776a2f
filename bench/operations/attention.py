"""cache, q -> out, for one token per sequence. A case's rows are its batch, and its width the span.

The cache is [2, batch, span, kv_heads, dim], with the keys first, and q is [batch, heads, dim].
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from bench.case import Case
from bench.verify import Check, require_norm, ulp

_GEMMA, _LLAMA = "attention/b1/h4-kv1-d256/8288/f16", "attention/b1/h32-kv8-d128/8192/f16"
CASES = {
    "cpu": [_GEMMA, _LLAMA],
    "cuda": [
        "attention/b1/h4-kv1-d256/512/f16",
        _GEMMA,
        "attention/b1/h4-kv1-d256/32768/f16",
        "attention/b1/h16-kv2-d256/32768/f16",
        "attention/b1/h32-kv8-d128/1024/f16",
        _LLAMA,
        "attention/b32/h32-kv8-d128/4096/f16",
    ],
}
COPIES = False

# ggml's CPU kernel sums f16 values in f16, so its error grows with the span.
PEER_BUDGET = 0.05


class Heads(NamedTuple):
    of_queries: int
    of_cache: int
    dim: int

    @staticmethod
    def of(case: Case) -> Heads:
        return Heads(*(int(case.options[name]) for name in ("h", "kv", "d")))


def accepts(case: Case) -> bool:
    return (
        case.options.keys() == {"h", "kv", "d"}
        and all(value == int(value) > 0 for value in case.options.values())
        and case.options["h"] % case.options["kv"] == 0
        and case.options["d"] % 8 == 0
    )


def make_inputs(case: Case) -> tuple[Any, ...]:
    heads, kv_heads, dim = Heads.of(case)
    shapes = (2, case.rows, case.width, kv_heads, dim), (case.rows, heads, dim)
    return tuple(torch.randn(shape, device=case.device).to(case.dtype) for shape in shapes)


def verify(check: Check, *inputs: Any) -> None:
    (_, kv_heads, dim), (cache, queries) = Heads.of(check.case), inputs
    for out, q, k, v in zip(*map(check.rows_of, (check.compute(), queries, *cache)), strict=True):
        q = q.double().view(kv_heads, -1, dim) * dim**-0.5
        k, v = (x.double().transpose(0, 1) for x in (k, v))
        probs = (q @ k.mT).softmax(-1)
        exact = (probs @ v).flatten(0, 1)
        if check.strict:
            reach = ((q.abs() @ k.abs().mT).amax(-1, keepdim=True) / 8).clamp(min=1)
            budget = 1e-5 * (reach * (probs @ v.abs())).flatten(0, 1)
            check.close("out", out, exact, budget + ulp(exact, out.dtype))
        else:
            require_norm("a head", out, exact, PEER_BUDGET)
