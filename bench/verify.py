"""Judges a contender's results against PyTorch in float64."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from bench.case import Case

CHECKED_ROWS = 8


class WrongError(Exception):
    """A result that is not the operation's."""


@dataclass(frozen=True)
class Check:
    case: Case
    compute: Callable[[], Any]  # runs the contender once more
    strict: bool  # tokstep must keep its stated budget; a peer need only do the same operation

    def rows_of(self, x: torch.Tensor) -> torch.Tensor:
        """A few rows, from the first to the last, on the host."""
        if len(x) != self.case.rows:
            raise WrongError(f"a result has {len(x)} rows, not {self.case.rows}")
        rows = torch.linspace(0, len(x) - 1, min(len(x), CHECKED_ROWS)).round().long()
        return x[rows.to(x.device)].cpu()

    def close(
        self, name: str, got: torch.Tensor, exact: torch.Tensor, budget: torch.Tensor
    ) -> None:
        """A peer may be 100 times further off, and may round to the input's type."""
        if got.shape != exact.shape:
            raise WrongError(f"{name} has shape {tuple(got.shape)}, not {tuple(exact.shape)}")
        if not self.strict:
            budget = 100 * budget + 2 * ulp(exact, self.case.dtype)
        is_close = (got.double() - exact).abs() <= budget
        if not is_close.all():
            at = tuple((~is_close).nonzero()[0].tolist())
            raise WrongError(f"{name}{list(at)} is {got[at].item()}, not {exact[at].item()}")

    def equal(self, name: str, got: torch.Tensor, exact: torch.Tensor) -> None:
        if got.shape != exact.shape or (got.long() != exact.long()).any():
            raise WrongError(f"{name} differs from the exact result")


def require_norm(name: str, got: torch.Tensor, exact: torch.Tensor, budget: float) -> None:
    """Each row's error, as a share of its norm."""
    error = ((got.double() - exact).norm(dim=-1) / exact.norm(dim=-1)).max().item()
    if not error <= budget:
        raise WrongError(f"{name} is off by {error:.2g} of its norm, but the budget is {budget:g}")


def ulp(exact: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    limits = torch.finfo(dtype)
    return limits.eps * torch.exp2(exact.abs().clamp(min=limits.tiny).log2().floor())


def probability_budget(exact: torch.Tensor) -> torch.Tensor:
    return 1e-5 * exact.clamp(min=1e-12)


def logarithm_budget(exact: torch.Tensor) -> torch.Tensor:
    return 1e-5 * exact.abs().clamp(min=1)


def ranked(logits: torch.Tensor) -> torch.Tensor:
    """Indices, larger first, with ties to the lower index, which torch.topk does not promise."""
    return torch.sort(logits, dim=-1, descending=True, stable=True).indices
