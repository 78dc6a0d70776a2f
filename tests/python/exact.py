"""What tokstep's results should be, from PyTorch in float64, and the error that it allows."""

from __future__ import annotations

import functools
import hashlib

import torch


def remembered(function):
    """For a costly function of a tensor. Tests are seeded, so every device asks for the same."""
    results = {}

    @functools.wraps(function)
    def recall(tensor, *arguments, **options):
        data = tensor.cpu().contiguous().flatten().view(torch.uint8).numpy()
        key = hashlib.sha1(data).digest(), repr((tensor.shape, tensor.dtype, arguments, options))
        if key not in results:
            results[key] = function(tensor, *arguments, **options)
        return results[key]

    return recall


@remembered
def best_indices(logits: torch.Tensor, k: int) -> torch.Tensor:
    """Larger first, with ties to the lower index, which torch.topk does not promise."""
    return torch.sort(logits.double(), dim=-1, descending=True, stable=True).indices[:, :k].int()


def budget(exact: torch.Tensor, dtype: torch.dtype, log: bool) -> torch.Tensor:
    """The absolute error that the public headers allow each element."""
    size = exact.abs()
    in_f32 = 1e-5 * size.clamp(min=1.0 if log else 1e-12)
    if dtype == torch.float32:
        return in_f32
    limits = torch.finfo(dtype)
    ulp = limits.eps * torch.exp2(size.clamp(min=limits.tiny).log2().floor())
    return torch.maximum(ulp, in_f32) if log else ulp


def require_close(name: str, got: torch.Tensor, exact: torch.Tensor, log: bool = False) -> None:
    """Raises AssertionError unless all is within budget. Infinities and NaN must match."""
    if got.shape != exact.shape:
        raise AssertionError(f"{name} has shape {tuple(got.shape)}, not {tuple(exact.shape)}")
    wide = got.cpu().double()
    close = exact.isfinite() & ((wide - exact).abs() <= budget(exact, got.dtype, log))
    if close.all():
        return
    right = close | (wide == exact) | (wide.isnan() & exact.isnan())
    if not right.all():
        at = tuple((~right).nonzero()[0].tolist())
        raise AssertionError(f"{name}{list(at)} is {wide[at].item()}, not {exact[at].item()}")


def require_same(got, expected) -> None:
    """The same shapes, dtypes and values, in one array or a tuple of them. NaN equals NaN."""
    pairs = zip(got, expected, strict=True) if isinstance(expected, tuple) else [(got, expected)]
    for one, other in pairs:
        one, other = torch.as_tensor(one).cpu(), torch.as_tensor(other).cpu()
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        assert ((one == other) | (one.isnan() & other.isnan())).all(), (one, other)
