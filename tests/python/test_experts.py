"""combine and experts, against float64 sums and products of the gguf package's weights."""

import math

import pytest
import torch
from blocks import (
    FLOAT_BUDGET,
    GATES,
    block_of,
    both_paths,
    decode,
    every_type,
    random_blocks,
    require_within,
)
from exact import budget, require_same
from tokstep import Weights, combine, experts, matvec, quantize, route

EXPERTS, K, ROWS = 6, 3, 40


class Layer:
    """Random blocks for the gate, up and down stacks, and tokens that are routed to them."""

    def __init__(self, device, kinds=("q4_0",) * 3, tokens=5, width=64):
        shapes = (width, 2 * width), (width, 2 * width), (ROWS, width)
        self.device, self.x = device, torch.randn(tokens, 2 * width).to(device)
        self.blocks = [
            (random_blocks(kind, EXPERTS, *shape), kind)
            for kind, shape in zip(kinds, shapes, strict=True)
        ]
        self.stacks = self.pack(slice(None))
        self.weights, self.indices = route(torch.randn(tokens, EXPERTS).to(device), K)

    def pack(self, part):
        return [Weights(data[part], kind, device=self.device) for data, kind in self.blocks]

    def __call__(self, tokens=slice(None), **options):
        arrays = (one[tokens] for one in (self.x, self.weights, self.indices))
        return experts(*self.stacks, *arrays, **options)

    def outputs(self, activation="q8_0"):
        """Each slot's, from matvec."""
        gate, up, down = self.stacks
        outputs = self.x.new_empty(len(self.x), K, ROWS)
        for x, ids, slots in zip(self.x, self.indices.tolist(), outputs, strict=True):
            for expert, slot in zip(ids, slots, strict=True):
                options = {"expert": expert, "activation": activation}
                matvec(down, matvec(up, x, gate=gate, **options), out=slot, **options)
        return outputs

    def exact(self, function):
        gate, up, down = (decode(*pair).double()[self.indices.cpu()] for pair in self.blocks)
        x = self.x.cpu().double()[:, None, :, None]
        outputs = (down @ (function(gate @ x) * (up @ x)))[..., 0]
        return (outputs * self.weights.cpu()[..., None]).sum(1)


def test_combine(device, dtype):
    outputs, shared, residual = (torch.randn(9, *k, 77).to(dtype) for k in ([K], [], []))
    weights, gate = torch.randn(9, K), (4 * torch.randn(9)).to(dtype)
    slots = [*(outputs.double() * weights[..., None]).unbind(1)]
    opened = gate.double().sigmoid()[:, None] * shared
    for options, terms in [
        ({}, slots),
        ({"dtype": dtype, "shared": shared}, [*slots, shared]),
        ({"shared": shared, "shared_gate": gate[:, None]}, [*slots, opened]),
        ({"shared": shared, "shared_gate": gate, "residual": residual}, [*slots, opened, residual]),
    ]:
        moved = {key: one if key == "dtype" else one.to(device) for key, one in options.items()}
        got = combine(outputs.to(device), weights.to(device), **moved).cpu()
        assert got.dtype == (dtype if {"dtype", "residual"} & {*options} else torch.float32)
        rounding = 0 if got.dtype == torch.float32 else budget(sum(terms), got.dtype, log=False)
        assert ((got - sum(terms)).abs() <= 3e-6 * sum(map(abs, terms)) + rounding).all()


@pytest.mark.parametrize("id_type", [torch.int32, torch.int64, torch.int16])
def test_combine_counts_only_the_experts_at_hand(device, id_type):
    indices = torch.tensor([-1, 3, 4, 5, 6], dtype=id_type, device=device)
    outputs = torch.tensor([[math.nan], [1], [2], [4], [8]], device=device)
    weights = [math.inf, 1, 1, 1, 1]
    assert combine(outputs, weights, indices=indices).item() == 15
    assert combine(outputs, weights, indices=indices, first_expert=4).item() == 14
    assert combine(outputs, weights, indices=indices, first_expert=4, experts=2).item() == 6


def test_combine_reads_slots_at_any_stride(place):
    by_slot, weights = torch.randn(K, 2, 4, 30).to(place), torch.randn(2, 4, K).to(place)
    outputs = by_slot.permute(1, 2, 0, 3)
    for view in (
        outputs,
        outputs[..., 3:20],
        outputs[..., ::2],
        outputs[:, :, :1].expand_as(outputs),
    ):
        require_same(combine(view, weights), combine(view.contiguous(), weights))


@pytest.mark.parametrize("name", GATES)
@pytest.mark.parametrize("kinds", [("q4_0", "q4_0", "q8_0"), ("q5_0", "bf16", "mxfp4")], ids=str)
def test_swiglu_and_geglu(device, name, kinds):
    layer = Layer(device, kinds)
    exact = layer.exact(GATES[name])
    require_within(layer(gate_function=name, activation="float"), exact, 3 * FLOAT_BUDGET)
    require_within(layer(gate_function=name), exact, 0.03)  # Q8_0 moves each product by about 0.5%


@every_type
def test_the_bits_of_matvec_and_combine(device, kind):
    layer = Layer(device, [kind] * 3, tokens=2, width=max(block_of(kind)[0], 32))
    for path in "q8_0", "float":
        require_same(layer(activation=path), combine(layer.outputs(path), layer.weights))


@both_paths
def test_a_token_has_the_same_bits_alone(device, activation):
    layer = Layer(device, tokens=530, width=32)  # more than a pass
    whole = layer(activation=activation)
    for part in 0, 511, 529, slice(3, 5), slice(500, 520):
        require_same(layer(part, activation=activation), whole[part])


def test_partial_stacks_add_up(device):
    layer = Layer(device, tokens=20)
    arrays = layer.x, layer.weights, layer.indices
    parts = [
        experts(*layer.pack(slice(first, end)), *arrays, first_expert=first)
        for first, end in [(0, 1), (1, 4), (4, 6)]
    ]
    assert all(part.any() for part in parts)
    require_within(sum(parts), layer().cpu().double(), 1e-6)


def test_ids_outside_the_stack_add_nothing(device):
    layer = Layer(device)
    expected = experts(*layer.stacks, layer.x, layer.weights[:, :2], layer.indices[:, :2])
    layer.indices, layer.weights[:, 2] = layer.indices.long(), math.nan
    layer.indices[:, 2] = torch.tensor([-1, EXPERTS, 2**32, -(2**63), 2**31 - 1])
    require_same(layer(), expected)


def test_the_shared_expert_and_the_residual_in_place(device, dtype):
    layer = Layer(device)
    shared, residual = torch.randn(2, 5, ROWS).to(device, dtype)
    options = {"shared": shared, "shared_gate": layer.x[:, 0], "residual": residual}
    expected = combine(layer.outputs(), layer.weights, **options)
    assert layer(**options, out=residual) is residual
    require_same(residual, expected)


def test_arguments_in_other_forms(place):
    layer = Layer(place)
    x, weights, indices = layer.x, layer.weights.bfloat16(), layer.indices
    expected = experts(*layer.stacks, x, weights.float(), indices)
    require_same(experts(*layer.stacks, quantize(x), weights, indices.long()), expected)
    require_same(experts(*layer.stacks, x, weights.tolist(), indices.tolist()), expected)
    assert experts(*layer.stacks, x[:0], weights[:0], indices[:0]).shape == (0, ROWS)
    none = x.new_empty(0, K, ROWS)
    assert combine(none, weights[:0], indices=indices[:0], first_expert=2).shape == (0, ROWS)
