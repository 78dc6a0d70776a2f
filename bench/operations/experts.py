"""touched, layer, indices -> y, in f32. A case's rows are its tokens.

Calls share a layer, and each goes on to the experts that have rested longest. `touched` is as large
as the experts that a call uses, and only the floor reads it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import tokstep
import torch

from bench.case import TYPES, Case
from bench.operations import matvec
from bench.verify import Check, require_norm

_ALL = [f"experts/{tokens}x2048/ff512/e256-k8/q3_k" for tokens in (1, 16, 256)]
CASES = {"cpu": _ALL, "cuda": _ALL}
COPIES = False

# A few hidden values lie so near the middle of two codes that they round the other way.
BUDGET = 2e-3
PEER_BUDGET = 0.05


class Layer(NamedTuple):
    stacks: list[torch.Tensor]  # gate, up and down: [experts, rows, bytes or floats]
    x: torch.Tensor
    weights: torch.Tensor
    turns: Iterator[int]  # of the experts


def accepts(case: Case) -> bool:
    return (
        case.options.keys() == {"ff", "e", "k"}
        and all(value == int(value) > 0 for value in case.options.values())
        and case.k <= case.options["e"]
        and all(n % tokstep.TYPES[case.type].width == 0 for n in (case.width, case.options["ff"]))
    )


@functools.lru_cache(maxsize=1)
def _layer(name: str, device: torch.device) -> Layer:
    case = Case.parse(name, device)
    assert case
    count, hidden = int(case.options["e"]), int(case.options["ff"])
    stacks = [
        matvec.random_weights(case, count * rows, width).view(count, rows, -1)
        for rows, width in ((hidden, case.width), (hidden, case.width), (case.width, hidden))
    ]
    x = torch.randn(case.rows, case.width, device=device) / case.width**0.5
    weights = torch.randn(case.rows, case.k, device=device).softmax(-1)
    return Layer(stacks, x, weights, itertools.cycle(torch.randperm(count).tolist()))


def make_inputs(case: Case) -> tuple[Any, ...]:
    layer = _layer(case.name, case.device)
    drawn = torch.rand(case.rows, len(layer.stacks[0])).topk(case.k).indices
    distinct, places = torch.unique(drawn, return_inverse=True)
    ids = torch.tensor([next(layer.turns) for _ in distinct], dtype=torch.int32)
    size = len(ids) * sum(stack[0].nbytes for stack in layer.stacks)
    touched = torch.ones(size, dtype=torch.uint8, device=case.device)
    return touched, layer, ids[places].to(case.device)


def verify(check: Check, *inputs: Any) -> None:
    case, (_, layer, indices) = check.case, inputs

    def product(blocks: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        if check.strict and case.type not in TYPES:
            x = tokstep.dequantize(tokstep.quantize(x.float(), "q8_0"), "q8_0")
        return matvec.as_floats(case, blocks.cpu()).double() @ x.double()

    def output(expert: int, x: torch.Tensor) -> torch.Tensor:
        gate, up, down = (stack[expert] for stack in layer.stacks)
        return product(down, torch.nn.functional.silu(product(gate, x)) * product(up, x))

    budget = BUDGET if check.strict else PEER_BUDGET
    arrays = check.compute(), layer.x, layer.weights, indices
    for y, x, weights, ids in zip(*map(check.rows_of, arrays), strict=True):
        exact = weights.double() @ torch.stack([output(expert, x) for expert in ids.tolist()])
        require_norm("y", y, exact, budget)
