"""The public functions of attention and its cache."""

from __future__ import annotations

from typing import Any

from ._functions import Array, Floats, Integers, Out, operation
from ._results import Attention


def attention(
    q: Array,
    k: Array,
    v: Array,
    lengths: Integers | None = None,
    *,
    scale: float | None = None,
    window: int = 0,
    softcap: float = 0.0,
    sinks: Floats | None = None,
    page_table: Integers | None = None,
    ring: bool = False,
    query_offsets: Integers | None = None,
    max_tokens: int | None = None,
    causal: bool = True,
    dtype: Any = None,
    out: Out = None,
) -> Attention:
    """Attention of each sequence's last tokens over a cache that already holds them.

    Args:
        q: [batch, heads, dim], or [batch, tokens, heads, dim] with up to 16 tokens.
        k, v: [batch or pages, slots, kv_heads, dim], read in place: floats, or uint8 Q8_0 blocks.
        lengths: [batch], or one for all: the tokens so far, the new ones included. By default the
            cache is full.
        scale: multiplies the scores; by default 1 / sqrt(dim).
        window: how many positions a token sees, its own included; 0 for all.
        softcap: unless 0, a score becomes softcap * tanh(score / softcap).
        sinks: [heads]: logits that join the softmax, and have no value.
        page_table: [batch, pages per sequence]: each sequence's pages, in order.
        ring: a position is kept at its remainder by the capacity. This needs a window.
        query_offsets: [batch + 1]: q is then [rows, heads, dim], of which sequence b has those from
            query_offsets[b] up to query_offsets[b + 1]. Other rows' results are not written.
        max_tokens: the most rows that `query_offsets` gives a sequence; by default up to 16.
        causal: if false, every token sees what its sequence's last one does.
        dtype: of `out`; by default that of the array given for it, or else q's.
    """
    result: Attention = operation("attention")(
        q,
        query_offsets,
        k,
        v,
        lengths,
        max_tokens,
        window,
        causal,
        scale,
        softcap,
        sinks,
        page_table,
        ring,
        dtype,
        out,
    )
    return result


def attention_merge(outs: Array, lses: Array, *, dtype: Any = None, out: Out = None) -> Attention:
    """Joins what the same queries got from `attention` over separate parts of a context.

    Args:
        outs, lses: the parts' results, stacked: [parts, ..., dim] and [parts, ...].
        dtype: of `out`; by default that of the array given for it, or else that of `outs`.
    """
    result: Attention = operation("attention_merge")(outs, lses, dtype, out)
    return result


def attention_scores(
    q: Array,
    k: Array,
    lengths: Integers | None = None,
    *,
    scale: float | None = None,
    window: int = 0,
    softcap: float = 0.0,
    query_offsets: Integers | None = None,
    max_tokens: int | None = None,
    causal: bool = True,
    out: Array | None = None,
) -> Any:
    """The scores of `attention` over a dense cache, as float32 [..., heads, slots].

    A position that a token does not see gets -inf, so `softmax` gives the probabilities.
    """
    return operation("attention_scores")(
        q, query_offsets, k, lengths, max_tokens, window, causal, scale, softcap, out
    )


def attention_apply(
    probs: Array,
    v: Array,
    lengths: Integers | None = None,
    *,
    window: int = 0,
    query_offsets: Integers | None = None,
    max_tokens: int | None = None,
    causal: bool = True,
    dtype: Any = None,
    out: Array | None = None,
) -> Any:
    """The sum of probs * v over the positions that each token sees, as [..., heads, dim].

    `probs` is float32 [..., heads, slots], and the rest is as for `attention_scores`. The result
    has `dtype`, or that of `out`, or else float32.
    """
    return operation("attention_apply")(
        probs, query_offsets, v, lengths, max_tokens, window, causal, dtype, out
    )


def kv_append(
    k: Array, v: Array | None, new_k: Array, new_v: Array | None, slots: Integers
) -> None:
    """Writes new keys and values into a cache, rounded or quantized to its type.

    Args:
        k, v: the cache, as for `attention`. With None for `v` and `new_v`, only keys are written.
        new_k, new_v: [..., kv_heads, dim], of one float dtype.
        slots: [...]: each token's page * k.shape[1] + its slot there. In a dense cache or a ring,
            the page is the sequence. A slot that the cache lacks, such as -1, writes nothing.
    """
    operation("kv_append")(new_k, new_v, slots, k, v, None)
