"""Each array library gets the same results, as arrays of its own."""

import gc
import weakref

import numpy
import pytest
import tokstep
import torch
from array_kinds import KINDS, maker_of
from blocks import random_blocks
from calls import (
    CALLS,
    as_out,
    every_call,
    fields,
    on_attention,
    on_experts,
    on_weights,
    small_stacks,
)
from exact import require_same


def example(place="cpu", dtype=torch.float32):
    return torch.randn(2, 3, 50).to(place, dtype), torch.randint(50, (2, 3)).to(place)


@every_call
def test_read_only_numpy(call, dtype):
    x, ids = example(dtype=dtype)
    name = str(dtype).removeprefix("torch.")
    element = pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else name
    array = x.float().numpy().astype(element)
    array.flags.writeable = False
    for got, expected in zip(fields(call(array, ids.numpy())), fields(call(x, ids)), strict=True):
        assert type(got) is numpy.ndarray
        assert str(expected.dtype) == f"torch.{got.dtype}"
        require_same(got.astype("float64"), expected.double())


class Tagged(torch.Tensor):
    pass


class WithoutExchange(torch.Tensor):
    """As in PyTorch before 2.10."""

    __dlpack_c_exchange_api__ = None


TENSORS = {
    "requires grad": lambda x: x.clone().requires_grad_() * 1,
    "parameter": torch.nn.Parameter,
    "subclass": lambda x: x.as_subclass(Tagged),
    "no exchange table": lambda x: x.as_subclass(WithoutExchange),
}


@every_call
@pytest.mark.parametrize("wrap", TENSORS.values(), ids=TENSORS)
def test_kinds_of_tensor(place, call, wrap):
    x, ids = example(place)
    got = fields(call(wrap(x), ids))
    require_same(got, fields(call(x, ids)))
    assert not any(one.requires_grad for one in got)


def test_inference_mode(place):
    x, _ = example(place)
    with torch.inference_mode():
        got = tokstep.softmax(x * 1)
        got *= 2
    require_same(got, 2 * tokstep.softmax(x))


def test_results_are_named_and_out_is_returned(place):
    x, _ = example(place)
    first = tokstep.topk(x, 2)
    assert first._fields == ("probs", "indices", "lse")
    assert tokstep.topk(x, 2, out=first) is first
    partly = tokstep.topk(x, 2, out=[None, first.indices, None])
    assert isinstance(partly, tokstep.TopK)
    assert partly.indices is first.indices
    require_same(partly, first)


@every_call
def test_no_array_outlives_a_call(call):
    x, ids = example()
    x, ids = x.transpose(1, 2).contiguous().transpose(1, 2), ids.short()
    out = fields(call(x, ids))
    call(x, ids, out=as_out(out))
    with pytest.raises(ValueError, match="out"):
        call(x[:1], ids[:1], out=as_out(out))
    references = [weakref.ref(one) for one in (x, ids, *out)]
    del x, ids, out
    gc.collect()
    assert not any(reference() is not None for reference in references)


def check_weights(place, wrap, unwrap):
    stacks = small_stacks(place)

    def results(blocks, x, ids):
        weights = tokstep.Weights(blocks, "q4_0")
        assert weights.device == str(place)
        rows = tokstep.unpack(weights), tokstep.embed(weights, [3, 1])
        return *on_attention(x, ids), *on_experts(stacks, x), *on_weights(weights, x, ids), *rows

    arrays = (
        random_blocks("q4_0", 40, 64),
        torch.randn(2, 3, 64).half().numpy(),
        numpy.eye(2, 3, dtype="i"),
    )
    ours = [wrap(array) for array in arrays]
    got = results(*ours)
    assert len({(type(one), str(getattr(one, "device", ""))) for one in (*got, *ours)}) == 1
    require_same(tuple(map(unwrap, got)), results(*[torch.tensor(a, device=place) for a in arrays]))
    on_host = tokstep.Weights(ours[0], "q4_0", device="cpu")
    require_same(tokstep.unpack(on_host, dtype=torch.float32), unwrap(got[-2]))


def check_library(place, wrap, unwrap, dtypes=(torch.float32, torch.float16)):
    """Every function, with settings that need converting, uploading and broadcasting."""
    check_weights(place, wrap, unwrap)
    calls = [
        *CALLS.values(),
        lambda x, ids: tokstep.topk_shard(x[..., :2], 4),
        lambda x, ids: tokstep.topk(x[..., ::2], 2, temperature=ids[:, :1] + 1),
        lambda x, ids: tokstep.softmax(x[0, 0], lengths=7),
        lambda x, ids: tokstep.logprobs(x[0, 0], ids[0, 0]),
        lambda x, ids: tokstep.sample(
            x, seed=[[2**63, 1, 2], [3, 4, 5]], top_k=ids, bias={4: 2.0}, history=ids[0]
        ),
        lambda x, ids: tokstep.topk_merge(*tokstep.topk_shard(x, 4), starts=[0, 50]),
    ]
    for dtype in dtypes:
        x, ids = example(dtype=dtype)
        ours = wrap(x.numpy()), wrap(ids.int().numpy())
        for call in calls:
            got = fields(call(*ours))
            homes = {(type(one), str(getattr(one, "device", ""))) for one in (*got, *ours)}
            assert len(homes) == 1
            require_same(tuple(map(unwrap, got)), fields(call(x.to(place), ids.to(place))))


def test_numpy():
    check_library("cpu", numpy.array, numpy.array)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cache_is_updated_in_place(kind):
    make, new = maker_of(kind), numpy.arange(16, dtype="float32").reshape(2, 1, 8)
    k, v = make(numpy.zeros((2, 1, 3, 1, 8), "float16"))
    tokstep.kv_append(k, v, make(new), make(-new), [2, 0])
    assert k[0, :, 0, 1].tolist() == [9, 0, 1]
    assert v[0, :, 0, 1].tolist() == [-9, 0, -1]


def test_jax(place):
    jax = pytest.importorskip("jax")
    if place.type == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("this JAX cannot use a GPU")
    there = jax.devices(place.type)[0]
    # JAX compiles each step for each dtype. The weights' functions get float16.
    check_library(place, lambda array: jax.device_put(array, there), numpy.array, [torch.float32])
    x = jax.device_put(numpy.zeros(4, jax.numpy.bfloat16), there)
    assert tokstep.softmax(x).tolist() == [0.25] * 4
    assert not jax.numpy.zeros(4, x.dtype, device=there).any()
    with pytest.raises(ValueError, match="out is read-only"):
        tokstep.softmax(x, out=x)
    cache = jax.device_put(numpy.zeros((1, 1, 1, 8), "float32"), there)
    with pytest.raises(ValueError, match="k is read-only"):
        tokstep.kv_append(cache, None, cache + 1, None, [[0]])
    with pytest.raises((TypeError, ValueError), match=r"^x .*[Tt]race"):
        jax.jit(tokstep.softmax)(x)


def test_cupy(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        check_library(gpu, cupy.asarray, cupy.asnumpy)
        x = cupy.asarray(torch.randn(4, 50).numpy())
        with pytest.raises(TypeError, match="x has dtype float64"):
            tokstep.softmax(x.astype("float64"))
        assert tokstep.logprobs(x, cupy.zeros(4, numpy.longlong)).rank.all()
        require_same(tokstep.softmax(x[::-1]).get(), tokstep.softmax(x)[::-1].get())
    with pytest.raises(TypeError, match="other is on a GPU, so it must be from the same library"):
        tokstep.compare(x, torch.zeros(4, 50, device=gpu))


def test_cupy_makes_no_temporary_in_a_capture(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, wide = cupy.zeros((2, 8), "float32"), cupy.ones(2, "float64")
        stream.begin_capture()
        try:
            with pytest.raises(ValueError, match=r"^temperature must be converted"):
                tokstep.softmax(x, temperature=wide)
            with pytest.raises(ValueError, match="needs a dense copy"):
                tokstep.softmax(x[:, ::2])
        finally:
            stream.end_capture()


def test_no_framework_is_imported(python):
    script = (
        "import sys, numpy, tokstep; tokstep.sample(numpy.zeros((1, 9), 'f'), seed=[1]);"
        "assert not {'torch', 'jax', 'cupy', 'transformers'} & set(sys.modules)"
    )
    python("-c", script)
