"""The public functions of logits. Each passes its arguments on in its native table's order."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy

from . import _native
from ._libraries import library_of
from ._results import RESULTS, Divergence, Logprobs, Sample, Shard, TopK


class Array(Protocol):
    """A NumPy, PyTorch, CuPy or JAX array."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...


ArrayT = TypeVar("ArrayT", bound=Array)
Floats: TypeAlias = "float | Array | Sequence[Floats]"
Integers: TypeAlias = "int | Array | Sequence[Integers]"
Bias: TypeAlias = "tuple[Integers, Floats] | Mapping[int, float]"
Out: TypeAlias = "Sequence[Array | None] | None"

_DIRECT = {name: _native.bind(name, results) for name, results in RESULTS.items()}


def operation(name: str) -> Callable[..., Any]:
    compiler: Any = sys.modules.get("torch.compiler")
    if hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling():
        # torch.compile runs the imports that it traces, and this one registers the custom ops.
        from .torch_ops import TRACED

        return TRACED[name]
    return _DIRECT[name]


def softmax(
    x: ArrayT,
    *,
    temperature: Floats = 1.0,
    log: bool = False,
    lengths: Integers | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """softmax(x / temperature) over the last axis, or its logarithm, in x's dtype.

    Elements past a row's entry in `lengths` are not read, and get probability 0. `out` may be x.
    """
    result: ArrayT = operation("softmax")(x, temperature, log, lengths, out)
    return result


def topk(
    logits: Array,
    k: int,
    *,
    temperature: Floats = 1.0,
    log: bool = False,
    renormalize: bool = False,
    out: Out = None,
) -> TopK:
    """The k likeliest tokens of each row, best first, with ties to the lower index.

    Probabilities are over the whole row, or with `renormalize` over the k alone.
    """
    result: TopK = operation("topk")(logits, k, temperature, log, renormalize, out)
    return result


def topk_shard(logits: Array, k: int, *, temperature: Floats = 1.0, out: Out = None) -> Shard:
    """What `topk_merge` needs from one shard of a vocabulary.

    A shard with fewer than k tokens is filled up with index -1 and value -inf.
    """
    run = operation("topk_shard")
    try:
        is_short = logits.shape[-1] < k <= _native.MAX_K
    except (AttributeError, IndexError, TypeError):
        is_short = False  # the native module names the fault
    library = library_of(logits) if is_short and hasattr(k, "__index__") else None
    if library is None or not str(logits.dtype).endswith(("float32", "float16")):
        result: Shard = run(logits, k, temperature, out)
        return result
    # Ties go to the lower index, so the padding ranks last.
    result = run(library.pad(logits, k), k, temperature, out)
    indices = library.fill_from(result.indices, logits.shape[-1], -1)
    return Shard(result.values, indices, result.row_max, result.row_sum)


def topk_merge(
    values: Array,
    indices: Array,
    row_max: Array,
    row_sum: Array,
    *,
    starts: Integers,
    temperature: Floats = 1.0,
    log: bool = False,
    renormalize: bool = False,
    out: Out = None,
) -> TopK:
    """The whole row's `topk`, from each shard's `topk_shard` stacked on a new first axis.

    `starts` is the shards' common width, or each one's first token. The temperature must be the one
    that the shards were given.
    """
    result: TopK = operation("topk_merge")(
        values, indices, row_max, row_sum, starts, temperature, log, renormalize, out
    )
    return result


def bias_pair(bias: object) -> tuple[Any, Any]:
    """Refuses what may be two (token, value) entries, which would pass for tokens and values."""
    if isinstance(bias, tuple) and len(bias) == 2:
        tokens, values = bias
        is_entry = isinstance(tokens, tuple) or (
            isinstance(tokens, list)
            and len(tokens) == 2
            and isinstance(tokens[1], int)
            and tokens[1] < -1
        )
        if tokens is not None and values is not None and not is_entry:
            return tokens, values
    raise TypeError(
        "bias must be a {token: value} mapping, or a tuple (tokens, values) of two arrays or lists "
        "padded with token -1; for (token, value) entries, pass dict(entries)"
    )


def _split_bias(bias: Bias, logits: Array) -> tuple[Any, Any]:
    if isinstance(bias, Mapping):
        for vocab in getattr(logits, "shape", ())[-1:]:
            for token in bias:
                if hasattr(token, "__index__") and not 0 <= operator.index(token) < vocab:
                    raise ValueError(f"bias has token {token}, but the last is {vocab - 1}")
        return list(bias.keys()), list(bias.values())
    return bias_pair(bias)


def _require_count(name: str, given: object) -> None:
    if isinstance(given, (int, numpy.integer)) and given < 0:
        raise ValueError(f"{name} is {given}, but must be 0 or more")


def sample(
    logits: Array,
    *,
    seed: Integers,
    offset: Integers = 0,
    temperature: Floats = 1.0,
    top_k: Integers = 0,
    top_p: Floats = 1.0,
    min_p: Floats = 0.0,
    mask: Array | None = None,
    bias: Bias | None = None,
    history: Integers | None = None,
    history_lengths: Integers | None = None,
    prompt_lengths: Integers | None = None,
    repetition_penalty: Floats = 1.0,
    frequency_penalty: Floats = 0.0,
    presence_penalty: Floats = 0.0,
    temperature_last: bool = False,
    filtered_logprobs: bool = False,
    advance: bool = False,
    append: bool = False,
    out: Out = None,
) -> Sample:
    """Draws a token for each row: bias, penalties, mask, temperature, top-k, top-p, then min-p.

    The same seed and offset give the same draw, so use a new offset for every step. With one seed,
    rows draw independently; with exactly one for each row, its draw does not depend on the batch.

    Args:
        temperature: 0 takes the best token.
        mask: xgrammar's int32 bitmask, [..., ceil(vocab / 32)]; a set bit allows its token.
        bias: {token: value} to add to the logits, or a tuple (tokens, values) padded with token -1.
        history: [..., capacity], the tokens that penalties see: position p is at p % capacity.
        history_lengths: how many tokens each row has had; by default, the capacity.
        prompt_lengths: how many of those only the repetition penalty sees.
        temperature_last: llama.cpp's order, in which the filters see temperature 1.
        filtered_logprobs: log-probabilities under the distribution drawn from, not the raw logits.
        advance: adds 1 to `offset`, which must be an int64 or uint64 array with an entry per row.
        append: adds each valid row's token to `history` and counts it in `history_lengths` (int32).
    """
    tokens, values = (None, None) if bias is None else _split_bias(bias, logits)
    if history is not None:
        _require_count("history_lengths", history_lengths)
        _require_count("prompt_lengths", prompt_lengths)
    result: Sample = operation("sample")(
        logits,
        advance,
        append,
        seed,
        offset,
        temperature,
        top_k,
        top_p,
        min_p,
        mask,
        tokens,
        values,
        history,
        history_lengths,
        prompt_lengths,
        repetition_penalty,
        frequency_penalty,
        presence_penalty,
        temperature_last,
        filtered_logprobs,
        out,
    )
    return result


def logprobs(
    logits: Array, targets: Integers, *, temperature: Floats = 1.0, out: Out = None
) -> Logprobs:
    """Each target's log-probability and rank, and each row's entropy.

    Row i scores target i, so score a text with `logits[:, :-1]` and `ids[:, 1:]`. A negative target
    gives log-probability 0 and rank 0.
    """
    result: Logprobs = operation("logprobs")(logits, targets, temperature, out)
    return result


def compare(base: Array, other: Array, *, out: Out = None) -> Divergence:
    """KL(base || other) of each pair of rows, and whether they rank the same token first."""
    result: Divergence = operation("compare")(base, other, out)
    return result
