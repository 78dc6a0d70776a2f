"""One typical call of each function, for tests that apply to them all."""

import functools

import pytest
import tokstep
from blocks import random_blocks

CALLS = {
    "softmax": lambda x, ids, **options: tokstep.softmax(x, **options),
    "topk": lambda x, ids, **options: tokstep.topk(x, 3, **options),
    "topk_shard": lambda x, ids, **options: tokstep.topk_shard(x, 3, **options),
    "sample": lambda x, ids, **options: tokstep.sample(x, seed=2, offset=ids, top_k=9, **options),
    "logprobs": lambda x, ids, **options: tokstep.logprobs(x, ids, **options),
    "compare": lambda x, ids, **options: tokstep.compare(x, x * x, **options),
    "route": lambda x, ids, **options: tokstep.route(x, 3, **options),
    "rms_norm": lambda x, ids, **options: tokstep.rms_norm(x, **options),
    "add_rms_norm": lambda x, ids, **options: tokstep.add_rms_norm(x, x * x, **options),
}

every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


# These take weights of 40 x 64 as well, and x of width 64.
WEIGHT_CALLS = {
    "quantize": lambda w, x, ids, **options: tokstep.quantize(x, "q8_0", **options),
    "dequantize": lambda w, x, ids, **options: tokstep.dequantize(tokstep.quantize(x), **options),
    "embed": lambda w, x, ids, **options: tokstep.embed(w, ids, scale=2.0, dtype="f16", **options),
    "matvec": lambda w, x, ids, **options: tokstep.matvec(w, x, **options),
    "ahead": lambda w, x, ids, **options: tokstep.matvec(w, tokstep.quantize(x), **options),
    "normed": lambda w, x, ids, **options: tokstep.rms_norm(x, dtype="q8_0", **options),
    "rope": lambda w, x, ids, **options: tokstep.rope(
        x[..., None, :], ids, x.reshape(-1)[:2], **options
    ),
    "fused": lambda w, x, ids, **options: tokstep.matvec(
        w, x, activation="float", gate=w, gate_function="gelu_tanh", residual=x[..., :40], **options
    ),
}


def small_weights(device):
    return tokstep.Weights(random_blocks("q4_0", 40, 64), "q4_0", device=device)


def on_weights(w, x, ids):
    """Every function of blocks and weights."""
    results = [call(w, x, ids) for call in WEIGHT_CALLS.values()]
    biased = tokstep.matvec(w, x, bias=results[3].reshape(-1, 40)[0], dtype=x.dtype)
    return (*results, biased, tokstep.unpack(w, 3, like=x))


def _with_the_rest(x):
    return {"shared": x[..., :20], "shared_gate": x[..., 63], "residual": x[..., 20:40]}


def _combine(stacks, x, ids, **options):
    outputs = x[..., :60].reshape((*x.shape[:-1], 3, 20))
    return tokstep.combine(outputs, x[..., 60:63], **_with_the_rest(x), **options)


def _experts(stacks, x, ids, **options):
    routing = tokstep.route(x[..., :4], 2, score="sigmoid", groups=2, scale=2.5)
    return tokstep.experts(*stacks, x, *routing, **_with_the_rest(x), **options)


# These take `small_stacks`, and x of width 64.
EXPERT_CALLS = {"combine": _combine, "experts": _experts}


def small_stacks(device):
    shapes = (4, 32, 64), (4, 32, 64), (4, 20, 32)
    return [tokstep.Weights(random_blocks("q4_0", *one), "q4_0", device=device) for one in shapes]


def bound_call(name, device):
    """One of WEIGHT_CALLS or EXPERT_CALLS, with its weights."""
    if name in WEIGHT_CALLS:
        return functools.partial(WEIGHT_CALLS[name], small_weights(device))
    return functools.partial(EXPERT_CALLS[name], small_stacks(device))


every_weight_call = pytest.mark.parametrize("name", [*WEIGHT_CALLS, *EXPERT_CALLS])


def on_experts(stacks, x):
    """Every function of a mixture of experts."""
    row = x.reshape(-1)[:64]
    results = [call(stacks, x, None) for call in EXPERT_CALLS.values()]
    return (*results, *tokstep.route(x, 2, bias=row, scale=row))


def on_attention(x, ids):
    """Every function of attention but kv_append, for x of [rows, any, 64] and 2-D ids."""
    cache = x.reshape((x.shape[0], -1, 1, 32))
    q, blocks = x[..., :32].reshape(cache.shape[0], 1, -1, 32), tokstep.quantize(cache)
    plain = tokstep.attention(q, cache, cache[..., :8], 3, sinks=q[0, 0, :, 0], softcap=2.0)
    table = ids[: cache.shape[0], :2] % 2
    paged = tokstep.attention(q[:, 0], blocks, blocks, page_table=table, ring=True, window=3)
    scores = tokstep.attention_scores(q, blocks, table[:, 0] + 2, scale=0.5)
    applied = tokstep.attention_apply(tokstep.softmax(scores), cache, dtype=x.dtype)
    ragged = tokstep.attention(
        q[0, 0, :, None], cache[:2], cache[:2], query_offsets=[0, 0, q.shape[2]]
    )
    return *plain, *paged, scores, applied, *ragged, *tokstep.attention_merge(*plain)


def fields(result):
    return tuple(result) if isinstance(result, tuple) else (result,)


def as_out(arrays):
    return tuple(arrays) if len(arrays) > 1 else arrays[0]
