"""The public functions of blocks and packed weights."""

from __future__ import annotations

import sys
from typing import Any, Literal

import numpy

from ._functions import Array, Floats, Integers, operation
from ._libraries import library_of
from ._weights import Weights

_NOT_ARRAYS = (int, list, tuple, range, numpy.integer)


def quantize(x: Array, type: str = "q8_0", *, out: Array | None = None) -> Any:
    """Floats [..., width] as GGUF's blocks, uint8 [..., bytes], with the bytes that ggml gives.

    Every device makes "q8_0". A CPU also makes "q4_0", "q2_0" and "tq2_0".
    """
    return operation("quantize")(x, type, out)


def dequantize(
    blocks: Array, type: str = "q8_0", *, dtype: Any = None, out: Array | None = None
) -> Any:
    """GGUF's blocks of any type in `TYPES`, uint8 [..., bytes], as floats [..., width].

    The result has `dtype`, or that of `out`, or else float32.
    """
    return operation("dequantize")(blocks, type, dtype, out)


def matvec(
    weights: Weights,
    x: Array,
    *,
    activation: Literal["q8_0", "float"] = "q8_0",
    bias: Floats | None = None,
    residual: Array | None = None,
    gate: Weights | None = None,
    gate_bias: Floats | None = None,
    gate_function: Literal["silu", "gelu_tanh"] = "silu",
    expert: int = 0,
    dtype: Any = None,
    out: Array | None = None,
) -> Any:
    """x @ weights.T + bias + residual, as [..., rows].

    With a gate, f(x @ gate.T + gate_bias) * (x @ weights.T + bias) + residual.

    Args:
        x: floats [..., width], or uint8 blocks from `quantize(x, "q8_0")`.
        activation: "q8_0" quantizes x for integer products, and "float" keeps it as floats.
        residual: [..., rows], of the result's dtype. It may be `out` itself.
        gate: weights of the same type and shape.
        expert: which matrix of a stack.
        dtype: of the result; by default that of `residual` or `out`, or else float32.
    """
    return operation("matvec")(
        x, weights, activation, gate, gate_function, expert, dtype, bias, gate_bias, residual, out
    )


def _example(weights: Weights, dtype: Any, out: Any, remedy: str) -> Any:
    """An array of the result's library and device, for a call that was given no other."""
    if not isinstance(weights, Weights):
        raise TypeError(f"weights must be a tokstep.Weights, not {type(weights).__name__}")
    if out is not None:
        if not hasattr(out, "dtype"):
            raise TypeError(f"out must be an array, not {type(out).__name__}")
        return out
    torch = sys.modules.get("torch")
    if torch and isinstance(dtype, torch.dtype):
        return torch.empty(0, device=weights.device)
    if weights._like is None:
        raise ValueError(f"NumPy cannot hold a result on {weights.device}, so pass {remedy}")
    return weights._like


def embed(
    weights: Weights,
    ids: Integers,
    *,
    scale: float = 1.0,
    dtype: Any = None,
    out: Array | None = None,
) -> Any:
    """weights[ids] * scale, as [..., width]. An id outside the rows gives zeros.

    The result has `dtype`, or that of `out`, or else float32.
    """
    if isinstance(ids, _NOT_ARRAYS):
        like = _example(weights, dtype, out, "ids as an array there")
        if library := library_of(like):
            ids = library.integers_beside(ids, "ids", like)
    return operation("embed")(ids, weights, scale, dtype, out)


def unpack(
    weights: Weights,
    first_row: int = 0,
    rows: int | None = None,
    *,
    expert: int = 0,
    dtype: Any = None,
    like: Array | None = None,
    out: Array | None = None,
) -> Any:
    """Expands rows of the weights, by default all from `first_row` on, to [rows, width].

    The result has `dtype`, or that of `out`, or else float32. Its library is that of `like`, of
    `out`, of a PyTorch dtype, or else of the weights' blocks.
    """
    if like is None or not isinstance(weights, Weights):
        like = _example(weights, dtype, out, "like, out or a PyTorch dtype")
    if rows is None:
        rows = max(weights.shape[-2] - first_row, 0) if hasattr(first_row, "__index__") else 0
    if dtype is None and out is None:
        dtype = "float32"
    return operation("unpack")(like, weights, first_row, rows, expert, dtype, out)
