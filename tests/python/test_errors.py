"""A bad call raises an error that names the argument, and writes nothing."""

import math
import re

import numpy
import pytest
import tokstep
import torch
from tokstep import compare, logprobs, softmax, topk, topk_merge, topk_shard


def sample(x, **options):
    return tokstep.sample(x, **{"seed": 0, **options})


def ints(x, *shape):
    return x.new_zeros(shape, dtype=torch.int32)


def append(x, **options):
    state = {"history": ints(x, 2, 4), "history_lengths": ints(x, 2), **options}
    return sample(x, append=True, **state)


def merge(x, *, indices=None, starts=8):
    shard = [field[None] for field in topk_shard(x, 3)]
    return topk_merge(shard[0], shard[1] if indices is None else indices, *shard[2:], starts=starts)


# Each call gets x, a float32 [2, 8].
BAD_VALUES = {
    "x has 0 axes, but needs at least 1": lambda x: softmax(x[0, 0]),
    "x: width is 0": lambda x: softmax(x[:, :0]),
    "x cannot be read": lambda x: softmax(x.to_sparse()),
    "logits: vocab is 0": lambda x: sample(x[:, :0]),
    "logits: rows is 4294967296": lambda x: topk(x.expand(2**31, 2, 8), 1),
    "k is 9, but vocab is only 8": lambda x: topk(x, 9),
    "k is -1": lambda x: topk(x, -1),
    "k is 4096": lambda x: topk_shard(x, 4096),
    "k does not fit in 64 bits": lambda x: topk(x, 2**70),
    "temperature is 0": lambda x: softmax(x, temperature=0),
    "temperature is -1": lambda x: sample(x[:0], temperature=-1),
    "temperature has shape (3,), but must broadcast to (2,)": lambda x: sample(
        x, temperature=[1, 2, 3]
    ),
    "top_k is -1": lambda x: sample(x, top_k=-1),
    "top_p is nan": lambda x: sample(x, top_p=math.nan),
    "min_p is 2": lambda x: sample(x, min_p=2),
    "seed does not fit in 64 bits": lambda x: sample(x, seed=[2**64, 1]),
    "offset is -1": lambda x: sample(x, offset=-1),
    "mask has shape (2, 2), but must broadcast to (2, 1)": lambda x: sample(x, mask=ints(x, 2, 2)),
    "bias has token 8": lambda x: sample(x, bias={8: 1.0}),
    "bias.values has shape (1,)": lambda x: sample(x, bias=([1, 2], [0.5])),
    "repetition_penalty is given, but history is not": lambda x: sample(x, repetition_penalty=1.1),
    "presence_penalty is given": lambda x: sample(x, presence_penalty=[0, 0]),
    "history_lengths is given": lambda x: sample(x, history_lengths=[0, 0]),
    "history_lengths is -3": lambda x: sample(x, history=[1], history_lengths=-3),
    "prompt_lengths is -1": lambda x: sample(x, history=[1], prompt_lengths=numpy.int32(-1)),
    "repetition_penalty is 0": lambda x: sample(x, history=[1], repetition_penalty=0),
    "history has shape (4,), but must have shape (2, 4)": lambda x: append(x, history=ints(x, 4)),
    "history must have stride 1": lambda x: append(x, history=ints(x, 4, 2).t()),
    "history: history_capacity is 0": lambda x: append(x, history=ints(x, 2, 0)),
    "history is written, but its elements share": lambda x: append(
        x, history=ints(x, 4).expand(2, 4)
    ),
    "offset has shape (), but must have shape (2,)": lambda x: sample(
        x, offset=ints(x).long(), advance=True
    ),
    "offset is written, but overlaps seed": lambda x: sample(
        x, seed=(both := ints(x, 2).long()), offset=both, advance=True
    ),
    "targets has shape (1,), but must have shape (2,)": lambda x: logprobs(x, ints(x, 1)),
    "other has shape (2, 7), but must have shape (2, 8)": lambda x: compare(x, x[:, 1:]),
    "other has shape (8,)": lambda x: compare(x, x[0]),
    "indices has shape (2, 2, 3)": lambda x: merge(x, indices=ints(x, 2, 2, 3)),
    "starts has shape (2,), but must have shape (1,)": lambda x: merge(x, starts=[0, 8]),
    "starts: shard_vocab is -8": lambda x: merge(x, starts=-8),
    "out has shape (1, 8), but must have shape (2, 8)": lambda x: softmax(x, out=x[:1] * 1),
    "out has 2 entries, but must have 3": lambda x: topk(x, 1, out=(None, None)),
    "out.indices has shape (2, 2)": lambda x: topk(x, 3, out=(None, ints(x, 2, 2), None)),
    "out must have stride 1": lambda x: softmax(x, out=x.new_zeros(8, 2).t()),
    "out is written, but overlaps x": lambda x: softmax(x[:, :5], out=x[:, 3:]),
    "out.lse is written, but overlaps logits": lambda x: topk(x, 1, out=(None, None, x[:, 7])),
    "out.logprob is written, but overlaps out.entropy": lambda x: logprobs(
        x, [0, 0], out=(both := x.new_zeros(2), None, both)
    ),
}

BAD_TYPES = {
    "x must be a NumPy, PyTorch, CuPy or JAX array, not list": lambda x: softmax([1.0]),
    "logits must be a NumPy": lambda x: topk_shard(None, 1),
    "x has dtype torch.float64, but must be float32, float16 or": lambda x: softmax(x.double()),
    "logits has dtype torch.int32": lambda x: topk_shard(x.int(), 9),
    "k must be an integer, not float": lambda x: topk(x, 2.0),
    "k must be an integer, not bool": lambda x: topk(x, True),
    "log must be True or False, not str": lambda x: softmax(x, log="no"),
    "temperature must be a number, not str": lambda x: softmax(x, temperature="1"),
    "temperature has dtype torch.bool": lambda x: softmax(x, temperature=x[:, 0] > 0),
    "seed must be an integer, not NoneType": lambda x: sample(x, seed=None),
    "top_k has dtype torch.float32, but must hold integers": lambda x: sample(x, top_k=x[:, 0]),
    "top_p must be an array or a rectangular list": lambda x: sample(x, top_p=[[1], [1, 1]]),
    "mask has dtype torch.bool, but must be int32 or uint32": lambda x: sample(x, mask=x > 0),
    "mask must be an array of int32, not list": lambda x: sample(x, mask=[1]),
    "bias must be a {token: value} mapping": lambda x: sample(x, bias=x),
    "bias.tokens must be an array or": lambda x: sample(x, bias={"7": 1.0}),
    "offset must be an array to be updated in place, not int": lambda x: sample(x, advance=True),
    "offset has dtype torch.int32, but must be int64 or uint64 to be": lambda x: sample(
        x, offset=ints(x, 2), advance=True
    ),
    "history must be an array to be updated": lambda x: append(x, history=[[1], [2]]),
    "history_lengths must be an array": lambda x: append(x, history_lengths=None),
    "history_lengths has dtype torch.int64": lambda x: append(x, history_lengths=ints(x, 2).long()),
    "targets must be an array": lambda x: logprobs(x, None),
    "out must be a tuple of 3 arrays": lambda x: topk(x, 1, out=x),
    "out has dtype torch.float16, but must be float32": lambda x: softmax(x, out=x.half()),
    "out.valid has dtype torch.int32": lambda x: sample(x, out=(None, None, ints(x, 2))),
}


@pytest.mark.parametrize("message", [*BAD_VALUES, *BAD_TYPES])
def test_refusals(place, message):
    x = torch.ones(2, 8, device=place)
    error, calls = (ValueError, BAD_VALUES) if message in BAD_VALUES else (TypeError, BAD_TYPES)
    with pytest.raises(error, match="^" + re.escape(message)):
        calls[message](x)
    assert (x == 1).all()


@pytest.mark.parametrize(
    "entries",
    [[(1, -100), (2, -100)], ((1, -100), (2, -100)), ((1, 5), (2, 5)), ([1, -100], [2, -100])],
    ids=str,
)
def test_bias_entries_do_not_pass_for_tokens_and_values(entries):
    with pytest.raises(TypeError, match=r"^bias .* dict\(entries\)"):
        sample(torch.ones(2, 8), bias=entries)
    with pytest.raises(TypeError, match=r"^bias"):
        tokstep.Sampler(seed=0, bias=entries)


def test_a_lone_seed_on_a_gpu_is_refused(gpu):
    with pytest.raises(ValueError, match=r"^seed has shape \(\), .* Python integer"):
        sample(torch.ones(2, 8, device=gpu), seed=torch.tensor(3, device=gpu))


def test_a_refused_call_leaves_its_state_alone(place):
    x, offset = torch.ones(2, 8, device=place), torch.tensor([3, 4], device=place)
    with pytest.raises(ValueError, match=r"out\.logprobs"):
        sample(x, offset=offset, advance=True, out=(None, x, None))
    assert offset.tolist() == [3, 4]


def test_numpy_arrays_that_cannot_be_written():
    x = numpy.ones((2, 8), "float32")
    with pytest.raises(ValueError, match="out is read-only"):
        softmax(x, out=numpy.frombuffer(bytes(64), "float32").reshape(2, 8))
    with pytest.raises(ValueError, match="out must be aligned and in native byte order"):
        softmax(x, out=x.astype(">f4"))
    with pytest.raises(ValueError, match="out is written, but overlaps x"):
        softmax(x, out=x[::-1])


def test_no_overlap_goes_unnoticed():
    rng, buffer, refused = numpy.random.default_rng(0), numpy.zeros(200, "float32"), 0
    for _ in range(3000):
        x, out = (
            numpy.lib.stride_tricks.as_strided(
                buffer[rng.integers(80, 120) :], (2, 3, 2), (*4 * rng.integers(-20, 21, 2), 4)
            )
            for _ in range(2)
        )
        try:
            softmax(x, out=out)
        except ValueError:
            refused += 1
            continue
        assert not numpy.shares_memory(x, out)
        out[...] = numpy.arange(12).reshape(out.shape)
        assert out.ravel().tolist() == list(range(12))
    assert 0 < refused < 3000


def test_tensors_without_memory():
    freed = torch.ones(2, 8)
    (freed.untyped_storage() if hasattr(freed, "untyped_storage") else freed.storage()).resize_(0)
    for x in freed, torch.ones(2, 8, device="meta"):
        with pytest.raises(ValueError, match=r"^x (cannot be read|has no memory)"):
            softmax(x)


def test_arrays_on_different_devices(gpu):
    here, there = torch.ones(2, 8), torch.ones(2, 8, device=gpu)
    with pytest.raises(ValueError, match="other is on the CPU, but base is on cuda:0"):
        compare(there, here)
    with pytest.raises(ValueError, match="out is on cuda:0, but x is on the CPU"):
        softmax(here, out=there)
    with pytest.raises(ValueError, match="temperature is on cuda:0, but x is on the CPU"):
        softmax(here, temperature=there[:, 0].double())
    with pytest.raises(ValueError, match="offset is on the CPU, but logits is on cuda:0"):
        sample(there, offset=torch.tensor([0, 0]), advance=True)


def test_a_gpu_that_cannot_be_used():
    with pytest.raises(ValueError, match=r"cuda:99(, but .* without CUDA| is not available)"):
        tokstep.device_info("cuda:99")


@pytest.mark.parametrize("name", ["vulkan", "vulkan:0"])
def test_vulkan_is_refused(name):
    with pytest.raises(ValueError, match="no array library holds Vulkan memory"):
        tokstep.device_info(name)
    with pytest.raises(ValueError, match="no array library holds Vulkan memory"):
        tokstep.Weights(numpy.zeros((1, 34), numpy.uint8), "q8_0", device=name)


def test_vulkan_is_not_listed(monkeypatch):
    monkeypatch.setattr(tokstep._native, "devices", lambda: ["cuda:0", "vulkan:1", "cpu:avx2"])
    assert tokstep.devices() == ["cuda:0", "cpu:avx2"]


def test_every_listed_device_is_described():
    before = tokstep.device_info()
    assert [tokstep.device_info(name).name for name in tokstep.devices()] == tokstep.devices()
    assert tokstep.device_info() == before
    with pytest.raises(ValueError, match='"sse", but must be one of'):
        tokstep.device_info("cpu:sse")


def test_bad_cpu_settings_change_nothing():
    before = tokstep.device_info()
    with pytest.raises(ValueError, match="threads is 0"):
        tokstep.set_num_threads(0)
    with pytest.raises(ValueError, match='"sse", but must be one of'):
        tokstep.set_isa("sse")
    assert tokstep.device_info() == before
