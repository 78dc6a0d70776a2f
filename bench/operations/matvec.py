"""blocks, x -> y, in f32. A case's rows and width are those of the weights."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import tokstep
import torch

from bench.case import TYPES, Case
from bench.verify import Check, WrongError, require_norm

_LARGE = [f"matvec/14336x4096/m{tokens}/{name}" for name in tokstep.TYPES for tokens in (1, 8)]
CASES = {
    "cpu": _LARGE,
    "cuda": [
        *_LARGE,
        "matvec/4096x4096/m1/q2_0",
        "matvec/4096x4096/m1/q4_k",
        "matvec/151936x2048/m1/q2_0",
        "matvec/151936x2048/m1/q6_k",
        "matvec/64x2560/m1/q2_0",
    ],
}
COPIES = False

CANDIDATE_BLOCKS = 1 << 16
CHECKED_OUTPUTS = 256
WITH_MINIMUM = ("q4_1", "q5_1", "q2_k", "q4_k", "q5_k")
# Quantizing the activations moves a product by up to 1%, and each peer does it in its own way.
PEER_BUDGET = 0.02


def accepts(case: Case) -> bool:
    return (
        case.options.keys() == {"m"}
        and case.options["m"] == case.tokens > 0
        and case.width % tokstep.TYPES[case.type].width == 0
    )


@functools.cache
def _sound_blocks(name: str, device: torch.device) -> torch.Tensor:
    """Random bytes, less the blocks whose scales make them huge, tiny or NaN."""
    shape = (CANDIDATE_BLOCKS, tokstep.TYPES[name].nbytes)
    generator = torch.Generator().manual_seed(0)
    blocks = torch.randint(256, shape, dtype=torch.uint8, generator=generator)
    largest = tokstep.dequantize(blocks, name).abs().amax(-1)
    sound: torch.Tensor = blocks[(largest > 1 / 16) & (largest < 1)]
    return sound.to(device)


def random_weights(case: Case, rows: int, width: int) -> torch.Tensor:
    """Of the case's type, and on its device."""
    if case.type in TYPES:
        return dataclasses.replace(case, rows=rows, width=width).random_logits()
    blocks = _sound_blocks(case.type, case.device)
    count = rows * width // tokstep.TYPES[case.type].width
    picks = torch.randint(len(blocks), (count,), device=case.device)
    return blocks.index_select(0, picks).view(rows, -1)


def make_inputs(case: Case) -> tuple[torch.Tensor, ...]:
    x = torch.randn(case.tokens, case.width, device=case.device)
    blocks = random_weights(case, case.rows, case.width)
    if fits_tq2_0(case):
        scales = blocks.view(-1, 4, tokstep.TYPES[case.type].nbytes)[..., :2]
        scales[:, 1:] = scales[:, :1].clone()
    return blocks, x


def fits_tq2_0(case: Case) -> bool:
    """Four blocks of such weights share a scale, so that a peer may hold them as TQ2_0."""
    return case.type == "q2_0" and case.width % 256 == 0


def as_floats(case: Case, blocks: torch.Tensor) -> torch.Tensor:
    floats: torch.Tensor = blocks if case.type in TYPES else tokstep.dequantize(blocks, case.type)
    return floats


def verify(check: Check, *inputs: Any) -> None:
    case, (blocks, x), y = check.case, inputs, check.compute()
    if y.shape != (case.tokens, case.rows):
        raise WrongError(f"y has shape {tuple(y.shape)}, not {(case.tokens, case.rows)}")
    budget, x = 5e-4 if check.strict else PEER_BUDGET, x.cpu()
    if check.strict and case.type not in TYPES:
        budget = 1e-4 if case.type in WITH_MINIMUM else 2e-6
        x = tokstep.dequantize(tokstep.quantize(x, "q8_0"), "q8_0")

    rows = torch.linspace(0, case.rows - 1, min(case.rows, CHECKED_OUTPUTS), dtype=torch.float64)
    rows = rows.round().long().to(case.device)
    exact = x.double() @ as_floats(case, blocks[rows].cpu()).double().T
    require_norm("y", y[:, rows].cpu(), exact, budget)
