"""The public functions that stand between a layer's large ones."""

from __future__ import annotations

from typing import Any

from ._functions import Array, Floats, Integers, Out, operation
from ._results import Normed, Step


def _wants_blocks(dtype: Any) -> bool:
    return isinstance(dtype, str) and dtype.lower() == "q8_0"


def rms_norm(
    x: Array,
    weight: Floats | None = None,
    *,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    dtype: Any = None,
    out: Array | None = None,
) -> Any:
    """x / sqrt(mean(x ** 2) + eps) * (weight + weight_offset), over the last axis.

    Args:
        weight: [width]. Without it the factor is 1, whatever the offset.
        dtype: of the result; by default that of `out`, or else x's. "q8_0" gives the uint8 blocks
            that `matvec` takes.
        out: may be `x` itself.
    """
    name = "rms_norm_blocks" if _wants_blocks(dtype) else "rms_norm"
    return operation(name)(x, dtype, weight, eps, weight_offset, out)


def add_rms_norm(
    x: Array,
    residual: Array,
    weight: Floats | None = None,
    *,
    after: bool = False,
    next_weight: Floats | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    dtype: Any = None,
    out: Out = None,
) -> Normed:
    """`rms_norm` with the residual add beside it: sum = x + residual, and y = rms_norm(sum).

    Args:
        residual: of x's shape, and any float dtype. The sum has that dtype too.
        after: the norm comes first: sum = rms_norm(x) + residual, and y is that sum.
        next_weight: with `after`, y = rms_norm(sum, next_weight), as between Gemma's blocks.
        dtype: of y, as for `rms_norm`.
        out: `(None, residual)` updates the residual in place, and `(x, residual)` both.
    """
    name = "add_rms_norm_blocks" if _wants_blocks(dtype) else "add_rms_norm"
    result: Normed = operation(name)(
        x, dtype, weight, eps, weight_offset, residual, after, next_weight, out
    )
    return result


def rope(
    x: Array,
    positions: Integers,
    frequencies: Floats,
    *,
    interleaved: bool = False,
    scale: float = 1.0,
    weight: Floats | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    out: Array | None = None,
) -> Any:
    """Turns pair j of each head by the angle position * frequencies[j]. The result is like x.

    Args:
        x: [..., heads, dim], with dim a multiple of 8.
        positions: broadcast to [...].
        frequencies: [pairs], in radians per position. Elements from 2 * pairs on stay as they are.
        interleaved: the pair is (2 * j, 2 * j + 1), not (j, j + pairs) as in transformers.
        scale: multiplies the turned elements, as YaRN's attention factor does.
        weight: [dim]: each head first goes through `rms_norm`, with `eps` and `weight_offset`.
        out: may be `x` itself.
    """
    return operation("rope")(
        x, frequencies, positions, interleaved, scale, weight, eps, weight_offset, out
    )


def rope_append(
    q: Array,
    k: Array,
    v: Array | None,
    new_k: Array,
    new_v: Array | None,
    slots: Integers,
    positions: Integers,
    frequencies: Floats,
    *,
    interleaved: bool = False,
    scale: float = 1.0,
    q_weight: Floats | None = None,
    k_weight: Floats | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    out: Array | None = None,
) -> Any:
    """`rope` of q and of new_k, and `kv_append`, in one launch. Returns the turned q.

    Args:
        k, v, new_k, new_v, slots: as for `kv_append`. The new ones have q's dtype, and stay as they
            are.
        out: may be `q` itself.
    """
    return operation("rope_append")(
        q,
        frequencies,
        positions,
        interleaved,
        scale,
        q_weight,
        eps,
        weight_offset,
        k_weight,
        new_k,
        new_v,
        slots,
        k,
        v,
        out,
    )


def advance(
    lengths: Array,
    page_slots: int,
    *,
    tokens: int = 1,
    query_offsets: Integers | None = None,
    rows: int | None = None,
    page_table: Integers | None = None,
    ring: bool = False,
    out: Out = None,
) -> Step:
    """A step's lengths, positions and slots, worked out on the device.

    Args:
        lengths: int32 [batch]: the tokens before this step.
        page_slots: of the cache: k.shape[1].
        tokens: each sequence's new ones, up to 16; with `query_offsets`, the most that one has.
        query_offsets, page_table, ring: as for `attention`.
        rows: how many there are under `query_offsets`; by default batch * tokens.
        out: `(lengths, None, None)` updates the lengths in place.
    """
    result: Step = operation("advance")(
        lengths, page_slots, tokens, rows, ring, query_offsets, page_table, out
    )
    return result
