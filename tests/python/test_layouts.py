"""Shapes and strides: every layout gives the bits of a dense matrix, and stays in its bounds."""

import math
import random
import tracemalloc

import numpy
import pytest
import tokstep
import torch
from calls import as_out, bound_call, every_call, every_weight_call, fields
from exact import require_same


def as_matrix(call, x, ids):
    """The result for the same rows in one dense matrix."""
    flat = call(x.reshape(-1, x.shape[-1]).clone(), ids.reshape(-1).clone())
    return tuple(one.reshape((*x.shape[:-1], *one.shape[1:])) for one in fields(flat))


@every_call
@pytest.mark.parametrize("batch", [(), (1,), (2, 3), (2, 1, 2, 3), (0,), (2, 0, 3)], ids=str)
def test_leading_axes(place, call, batch):
    x, ids = torch.randn(*batch, 20).to(place), torch.randint(20, batch).to(place)
    got = fields(call(x, ids))
    require_same(got, as_matrix(call, x, ids))
    assert all(one.device == x.device and one.is_contiguous() for one in got)


VIEWS = {
    "all but the last step": lambda x: x[:, :-1],
    "the last step": lambda x: x[:, -1],
    "every other": lambda x: x[::2, ::2],
    "swapped": lambda x: x.transpose(0, 1),
    "broadcast": lambda x: x[:1].expand(x.shape),
}


@every_call
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("columns", [slice(1, 30), slice(None, None, 2)], ids=["unit", "strided"])
def test_views(place, call, view, columns):
    x = view(torch.randn(4, 5, 40).to(place))[..., columns]
    ids = view(torch.randint(20, (4, 5)).to(place))
    require_same(fields(call(x, ids)), as_matrix(call, x, ids))


def scatter(array, rng, unit_last):
    """The same values with random axis order, gaps and directions, and the buffer around them."""
    axes = list(range(array.ndim - unit_last))
    steps = [rng.choice([1, 1, 2, -1]) for _ in axes] + [1] * unit_last
    if rng.random() < 0.3:
        rng.shuffle(axes)
    axes += [array.ndim - 1] * unit_last
    spans = [size * abs(step) for size, step in zip(array.shape, steps, strict=True)]
    buffer = numpy.ones([spans[axis] + rng.choice([0, 0, 3]) for axis in axes], array.dtype)
    view = buffer.transpose(numpy.argsort(axes))[tuple(slice(span) for span in spans)]
    view = view[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view, buffer


def check_random_layouts(call, width):
    rng = random.Random(1)
    for _ in range(150):
        batch = [rng.randint(1, 3) for _ in range(rng.randint(1, 4))]
        x, ids = torch.randn(*batch, width), torch.randint(11, batch)
        expected = as_matrix(call, x, ids)
        blanks = [numpy.zeros_like(one.numpy()) for one in expected]
        placed = [scatter(one, rng, one.ndim > len(batch)) for one in blanks]
        out = [view for view, _ in placed]
        inputs = scatter(x.numpy(), rng, rng.random() < 0.8)[0], scatter(ids.numpy(), rng, False)[0]
        got = fields(call(*inputs, out=as_out(out)))
        assert all(one is given for one, given in zip(got, out, strict=True))
        require_same(tuple(one.copy() for one in got), expected)
        for view, buffer in placed:
            view[...] = 1
            assert (buffer == 1).all()


@every_call
def test_random_layouts_of_inputs_and_results(call):
    check_random_layouts(call, 11)


@every_weight_call
def test_random_layouts_with_weights(name):
    check_random_layouts(bound_call(name, "cpu"), 64)


@every_weight_call
def test_leading_axes_and_views_with_weights(place, name):
    call = bound_call(name, place)
    x, ids = torch.randn(4, 5, 70).to(place)[..., 1:65], torch.randint(40, (4, 5)).to(place)
    for view in *VIEWS.values(), lambda x: x[1, 2], lambda x: x[:, :0]:
        require_same(fields(call(view(x), view(ids))), as_matrix(call, view(x), view(ids)))


def test_sampling_state_in_random_layouts():
    rng = random.Random(2)
    for _ in range(100):
        batch = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        dense = {
            "offset": torch.randint(99, batch),
            "history_lengths": torch.randint(9, batch).int(),
            "top_p": torch.rand(batch),
            "history": torch.randint(40, (*batch, 5)),
            "mask": torch.randint(2**31 - 1, (*batch, 2)).int(),
            "tokens": torch.randint(40, (*batch, 3)).int(),
            "values": torch.randn(*batch, 3),
            "logits": torch.randn(*batch, 40),
        }
        spread = {k: scatter(v.numpy(), rng, v.ndim > len(batch))[0] for k, v in dense.items()}
        results = []
        for arrays in dense, spread:
            bias = arrays.pop("tokens"), arrays.pop("values")
            options = {"seed": 1, "presence_penalty": 2, "advance": True, "append": True}
            results.append(tokstep.sample(bias=bias, **arrays, **options))
        require_same(*results)
        require_same(tuple(one.copy() for one in spread.values()), tuple(dense.values()))


def test_an_input_with_a_unit_last_stride_is_not_copied():
    logits, ids = numpy.zeros((3, 5001, 8), "float32")[::-1, :-1], numpy.zeros((3, 5001), "int64")
    out = tokstep.logprobs(logits, ids[:, 1:])

    def peak(targets):
        tracemalloc.start()
        tokstep.logprobs(logits, targets, out=out)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(ids[:, 1:]) < 5000 < peak(ids[:, :0:-1])


def test_results_may_interleave_with_inputs(place):
    ids = torch.randint(50, (3, 8), dtype=torch.int32).to(place)
    logits = torch.randn(3, 100).to(place)
    options = {"seed": 1, "history": ids[:, :6], "repetition_penalty": 2.0}
    expected = tokstep.sample(logits, **options).tokens
    tokstep.sample(logits, out=(ids[:, 6], None, None), **options)
    assert torch.equal(ids[:, 6], expected)
    tokstep.softmax(logits[:, :50], out=logits[:, 50:])
    assert torch.equal(logits[:, 50:], tokstep.softmax(logits[:, :50]))


SETTINGS = {
    "list": lambda t: t.tolist(),
    "numpy": lambda t: t.cpu().double().numpy(),
    "host tensor": lambda t: t.cpu(),
    "bfloat16": lambda t: t.bfloat16(),
    "uint8": lambda t: t.to(torch.uint8),
    "int64": lambda t: t.long(),
    "column": lambda t: t[..., None],
    "broadcast": lambda t: t[:, :1],
    "strided": lambda t: t.t().contiguous().t(),
    "requires grad": lambda t: t.double().requires_grad_(),
}


@pytest.mark.parametrize("form", SETTINGS.values(), ids=SETTINGS)
def test_per_row_settings_in_any_form(place, form):
    x = torch.randn(2, 3, 30).to(place)
    each = torch.tensor([[2.0] * 3, [5.0] * 3], device=place)
    expected = torch.stack([tokstep.softmax(x[i], temperature=t) for i, t in enumerate([2, 5])])
    require_same(tokstep.softmax(x, temperature=form(each)), expected)


def test_scalars_in_any_form(place):
    x = torch.randn(40, 30).to(place)
    expected = tokstep.sample(x, seed=3, top_k=3, temperature=3.0)
    for three in numpy.int16(3), numpy.array(3), torch.tensor(3):
        require_same(tokstep.sample(x, seed=three, top_k=three, temperature=three), expected)
    three = torch.tensor(3, device=place)
    require_same(tokstep.sample(x, seed=3, top_k=three, temperature=three), expected)


def test_seeds_are_never_broadcast(place):
    x, seeds = torch.zeros(2, 3, 1000, device=place), torch.arange(6, device=place).view(2, 3)
    for shared in seeds[0], seeds[:, :1], seeds[0, :1], [5]:
        with pytest.raises(ValueError, match=r"^seed has .* exactly one seed per row.* integer"):
            tokstep.sample(x, seed=shared)
    expected = tokstep.sample(x, seed=seeds).tokens
    assert torch.equal(tokstep.sample(x, seed=seeds[..., None]).tokens, expected)
    assert torch.equal(tokstep.sample(x[:1], seed=seeds[0]).tokens, expected[:1])


def test_wide_integers_do_not_wrap(place):
    x = torch.zeros(2, 30, device=place)
    for lengths in [2**32 + 1, -(2**32) + 1], torch.tensor([2**32 + 1, -(2**32) + 1], device=place):
        got = tokstep.softmax(x, lengths=lengths).sum(-1)
        assert got.tolist() == pytest.approx([1, 0])
        assert tokstep.softmax(x, lengths=lengths)[0, 29] > 0


def test_arrays_that_c_cannot_read_in_place():
    x = torch.randn(3, 10).numpy()
    misaligned = numpy.zeros(x.nbytes + 1, "uint8")[1:].view("float32").reshape(x.shape)
    records = numpy.zeros(3, [("logits", "float32", 10), ("tag", "uint8")])
    misaligned[...] = records["logits"] = x
    for odd in misaligned, records["logits"], x.astype(">f4"), numpy.asfortranarray(x):
        require_same(tokstep.topk(odd, 2), tokstep.topk(x, 2))


def test_more_than_2_to_the_31_elements_apart(tmp_path):
    rows = numpy.memmap(tmp_path / "sparse", "float16", "w+", shape=(2, 2**31 + 8))[:, :4]
    rows[1, 2] = math.e
    assert tokstep.topk(rows, 1).indices.tolist() == [[0], [2]]
