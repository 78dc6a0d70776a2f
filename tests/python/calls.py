"""One typical call of each function, for tests that apply to them all."""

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
}

every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


# These take weights of 40 x 64 as well, and x of width 64.
WEIGHT_CALLS = {
    "quantize": lambda w, x, ids, **options: tokstep.quantize(x, "q8_0", **options),
    "dequantize": lambda w, x, ids, **options: tokstep.dequantize(tokstep.quantize(x), **options),
    "embed": lambda w, x, ids, **options: tokstep.embed(w, ids, scale=2.0, dtype="f16", **options),
    "matvec": lambda w, x, ids, **options: tokstep.matvec(w, x, **options),
    "ahead": lambda w, x, ids, **options: tokstep.matvec(w, tokstep.quantize(x), **options),
    "fused": lambda w, x, ids, **options: tokstep.matvec(
        w, x, activation="float", gate=w, gate_function="gelu_tanh", residual=x[..., :40], **options
    ),
}

every_weight_call = pytest.mark.parametrize("call", WEIGHT_CALLS.values(), ids=WEIGHT_CALLS)


def small_weights(device):
    return tokstep.Weights(random_blocks("q4_0", 40, 64), "q4_0", device=device)


def on_weights(w, x, ids):
    """Every function of blocks and weights."""
    results = [call(w, x, ids) for call in WEIGHT_CALLS.values()]
    biased = tokstep.matvec(w, x, bias=results[3].reshape(-1, 40)[0], dtype=x.dtype)
    return (*results, biased, tokstep.unpack(w, 3, like=x))


def fields(result):
    return tuple(result) if isinstance(result, tuple) else (result,)


def as_out(arrays):
    return tuple(arrays) if len(arrays) > 1 else arrays[0]
