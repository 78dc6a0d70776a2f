"""Weights: their sources, their memory and their lifetime; and embed and unpack."""

import copy
import gc
import multiprocessing
import pickle
import weakref

import numpy
import pytest
import tokstep
import torch
from blocks import FLOATS, decode, decode_q2_0, every_type, q2_0_planes, random_blocks
from exact import require_same
from tokstep import Weights, embed, matvec, unpack


@every_type
def test_packing_loses_nothing(device, kind):
    data = random_blocks(kind, 2, 37, 768)
    weights, expected = Weights(data, kind, device=device), decode(data, kind)
    assert (weights.shape, weights.type, weights.device) == ((2, 37, 768), kind, str(device))
    require_same(unpack(weights, expert=1, dtype=torch.float32), expected[1])
    for dtype in torch.float16, torch.bfloat16:
        require_same(unpack(weights, 5, 30, dtype=dtype), expected[0, 5:35].to(dtype))


@every_type
def test_the_packed_size(device, kind):
    data = random_blocks(kind, 32, 1024)
    most = 1.25 if kind in ("q2_k", "tq1_0") else 1.15
    assert 0.9 * data.nbytes <= Weights(data, kind, device=device).nbytes <= most * data.nbytes


@every_type
def test_embed(device, kind):
    data, ids = random_blocks(kind, 37, 256), torch.tensor([[36, 0, 17], [17, -1, 37]])
    weights, expected = Weights(data, kind, device=device), decode(data, kind)[ids % 37] * 1.7
    expected[1, 1:] = 0
    require_same(embed(weights, ids.to(device), scale=1.7), expected)
    got = embed(weights, ids.int().to(device), scale=1.7, dtype=torch.bfloat16)
    require_same(got, expected.bfloat16())


def test_ids_in_any_form(place):
    table = torch.randn(9, 5)
    weights = Weights(table, device=place)
    for ids in 3, numpy.int64(3), [3, 1], [[2], [8]], range(4), []:
        got = embed(weights, ids)
        assert got.device == place
        require_same(got, table[torch.tensor(ids, dtype=torch.int64)])
    require_same(embed(weights, [2**32 + 1]), torch.zeros(1, 5))


def test_the_library_of_unpacked_rows(place):
    table = torch.randn(9, 5).half()
    weights, like = Weights(table.numpy(), device=place), torch.empty(2, 3, device=place)
    require_same(unpack(weights, like=like), table.float())
    require_same(unpack(Weights(table, device=place), 9), table[9:].float())
    out = torch.zeros(3, 8, device=place)
    unpack(weights, 6, out=out[:, 2:7])
    require_same(out, torch.nn.functional.pad(table[6:].float(), (2, 1)))
    if place.type == "cpu":
        assert type(unpack(weights)) is numpy.ndarray
    else:
        with pytest.raises(ValueError, match="NumPy cannot hold a result on cuda:0"):
            unpack(weights)


def test_no_rows_unpack_into_numpy():
    weights, out = Weights(numpy.ones((3, 5), "float32")), numpy.empty((0, 5), "float16")
    assert unpack(weights, 3).shape == unpack(weights, 1, 0).shape == (0, 5)
    assert unpack(weights, 3, out=out) is out


def test_a_numbered_cpu_is_the_host():
    for device in torch.device("cpu", 0), "cpu:1":
        assert Weights(torch.ones(2, 3), device=device).device == "cpu"
        assert tokstep.device_info(device) == tokstep.device_info()


def test_floats_need_no_type(place, dtype):
    table = torch.randn(7, 33).to(place, dtype)
    weights = Weights(torch.nn.Parameter(table))
    assert (FLOATS[weights.type], weights.device) == (dtype, str(place))
    require_same(unpack(weights, dtype=dtype), table)
    require_same(unpack(Weights(table.T, weights.type, device="cpu"), dtype=dtype), table.T)


def test_blocks_are_needed_no_longer(place, tmp_path):
    data = random_blocks("q6_k", 5, 256)
    (tmp_path / "blocks").write_bytes(b"odd" + data.tobytes())
    mapped = numpy.memmap(tmp_path / "blocks", "uint8", "r", offset=3, shape=data.shape)
    on_device = torch.tensor(data, device=place)
    sources = [mapped, on_device, on_device.T.contiguous().T, numpy.asfortranarray(data)]
    made = [Weights(source, "q6_k", device=place) for source in sources]
    on_device.zero_()
    references = [weakref.ref(source) for source in sources]
    del mapped, on_device, sources
    assert not any(reference() is not None for reference in references)
    for weights in made:
        require_same(unpack(weights, dtype=torch.float32), decode(data, "q6_k"))


def test_planes_of_a_stack_wherever_they_are(place):
    codes, scales = q2_0_planes(random_blocks("q2_0", 2, 5, 128))
    there = torch.from_numpy(scales).to(place)
    for given in scales, there, there.half(), there.mT.contiguous().mT:
        weights = Weights(codes, "q2_0", device=place, scales=given)
        require_same(unpack(weights, expert=1, dtype=torch.float32), decode_q2_0(codes, scales)[1])


@pytest.mark.parametrize("start", [0, 1, 63])
def test_the_callers_memory(place, start):
    data = random_blocks("q4_k", 20, 512)
    needed = Weights.memory_needed(data, "q4_k", place)
    arena = torch.full((needed + 128,), 0xA5, dtype=torch.uint8, device=place)
    memory = arena[start : start + needed]
    weights = Weights(data, "q4_k", memory=memory)
    assert weights.device == str(place)
    assert weights.nbytes <= needed <= weights.nbytes + 64
    assert (torch.cat([arena[:start], arena[start + needed :]]) == 0xA5).all()
    assert (memory != 0xA5).sum() > data.size // 2
    reference = weakref.ref(memory)
    del memory, arena
    assert reference() is not None
    require_same(unpack(weights, dtype=torch.float32), decode(data, "q4_k"))
    del weights
    assert reference() is None


def test_weights_are_shared_not_copied():
    weights = Weights(numpy.zeros((2, 3), "float32"))
    assert repr(weights) == "Weights(shape=(2, 3), type='f32', device='cpu')"
    assert copy.deepcopy([weights])[0] is copy.copy(weights) is weights
    with pytest.raises(TypeError, match="save the blocks"):
        pickle.dumps(weights)


def test_weights_outlast_a_change_of_threads_or_instruction_set():
    data, x = random_blocks("q4_0", 512, 1024), torch.randn(3, 1024)
    tiers = [name for name in tokstep.devices() if name.startswith("cpu")]
    made = [Weights(data, "q4_0", device=tier) for tier in tiers]
    expected = tuple(matvec(weights, x) for weights in made)
    try:
        for threads, isa in (1, "reference"), (3, None):
            tokstep.set_num_threads(threads)
            tokstep.set_isa(isa)
            gc.collect()
            require_same(tuple(matvec(weights, x) for weights in made), expected)
    finally:
        tokstep.set_num_threads(None)
        tokstep.set_isa(None)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_uses_its_parents_weights():
    weights, x = Weights(random_blocks("q8_0", 2048, 1024), "q8_0"), torch.randn(4, 1024).numpy()
    expected = matvec(weights, x)

    def check():
        assert numpy.array_equal(matvec(weights, x), expected)

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
