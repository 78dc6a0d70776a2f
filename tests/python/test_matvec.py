"""matvec against float64 products of the gguf package's weights and activations."""

import functools
import math

import numpy
import pytest
import tokstep
import torch
from blocks import (
    FLOAT_BUDGET,
    FLOATS,
    GATES,
    MINIMUM_BUDGET,
    Q8_0_BUDGET,
    WITH_MINIMUM,
    block_of,
    both_paths,
    decode,
    decode_q2_0,
    every_block_type,
    every_type,
    q2_0_planes,
    random_blocks,
    require_within,
    rounded_to_q8_0,
)
from exact import require_same
from tokstep import Weights, matvec


def example(kind, device, *shape):
    """Weights, and their values."""
    data = random_blocks(kind, *shape)
    return Weights(data, kind, device=device), decode(data, kind).double()


def odd_width(kind):
    """Whole blocks, but no multiple of a wider tile."""
    width = block_of(kind)[0]
    return (700 // width + 1) * width + (width if width == 32 else 0)


@every_block_type
def test_the_q8_0_path(device, kind):
    weights, exact = example(kind, device, 83, odd_width(kind))
    x = torch.randn(19, odd_width(kind))
    require_within(matvec(weights, x.to(device)), rounded_to_q8_0(x) @ exact.T, Q8_0_BUDGET)
    x = x[:3] + 1
    budget = MINIMUM_BUDGET if kind in WITH_MINIMUM else Q8_0_BUDGET
    require_within(matvec(weights, x.to(device)), rounded_to_q8_0(x) @ exact.T, budget)


@every_type
def test_the_float_path_at_any_magnitude(device, kind):
    weights, exact = example(kind, device, 83, odd_width(kind))
    x = torch.randn(19, odd_width(kind)) * torch.logspace(-25, 25, 19)[:, None]
    got = matvec(weights, x.to(device), activation="float")
    require_within(got, x.double() @ exact.T, FLOAT_BUDGET)
    if kind in FLOATS:
        require_same(matvec(weights, x.to(device)), got)


@every_block_type
def test_neither_path_is_quietly_the_other(device, kind):
    weights, x = example(kind, device, 256, 512)[0], torch.randn(512).to(device)
    kept = matvec(weights, x, activation="float")
    assert 0.002 < (matvec(weights, x) - kept).norm() / kept.norm() < 0.01


def test_two_bits_from_blocks_and_from_planes(device):
    data, x = random_blocks("q2_0", 64, 2560), torch.randn(2560)
    codes, scales = q2_0_planes(data)
    fine = scales * (1 + torch.rand(scales.shape).numpy())  # more digits than f16 has
    for weights, exact in [
        (Weights(data, "q2_0", device=device), decode_q2_0(codes, scales)),
        (Weights(codes, "q2_0", device=device, scales=fine), decode_q2_0(codes, fine)),
    ]:
        exact = torch.from_numpy(exact).double()
        require_within(matvec(weights, x.to(device)), exact @ rounded_to_q8_0(x), Q8_0_BUDGET)
        got = matvec(weights, x.to(device), activation="float")
        require_within(got, exact @ x.double(), FLOAT_BUDGET)


@every_type
@both_paths
def test_a_token_has_the_same_bits_in_any_batch(device, kind, activation):
    weights = example(kind, device, 35, odd_width(kind))[0]
    x = torch.randn(33, odd_width(kind)).to(device)
    together = matvec(weights, x, activation=activation)
    for start, count in (0, 1), (32, 1), (5, 2), (1, 7), (3, 9), (17, 16):
        part = slice(start, start + count)
        require_same(matvec(weights, x[part], activation=activation), together[part])


def test_activations_quantized_ahead(device, dtype):
    weights, x = example("q4_k", device, 40, 512)[0], torch.randn(2, 3, 512).to(device, dtype)
    require_same(matvec(weights, tokstep.quantize(x, "q8_0")), matvec(weights, x))


@both_paths
def test_only_the_result_is_rounded(device, dtype, activation):
    weights, x = example("q5_0", device, 40, 96)[0], torch.randn(3, 96).to(device, dtype)
    residual, bias = torch.randn(3, 40).to(device, dtype), torch.randn(40).to(device)
    product = functools.partial(matvec, weights, activation=activation, bias=bias)
    require_same(product(x, dtype=dtype), product(x.float()).to(dtype))
    expected = product(x, residual=residual.float()).to(dtype)
    require_same(product(x, residual=residual), expected)
    assert product(x, residual=residual, out=residual) is residual
    require_same(residual, expected)


@both_paths
@pytest.mark.parametrize("function", [None, *GATES])
def test_bias_gate_and_residual_as_pytorch(device, activation, function):
    (up, exact_up), (gate, exact_gate) = (example("q4_0", device, 3, 70, 320) for _ in range(2))
    x, residual, biases = torch.randn(5, 320) * 3, torch.randn(5, 70), torch.randn(2, 70)
    seen = rounded_to_q8_0(x) if activation == "q8_0" else x.double()
    exact = seen @ exact_up[2].T + biases[0]
    options = {"bias": biases[0].to(device), "residual": residual.to(device), "expert": 2}
    if function:
        exact *= GATES[function](seen @ exact_gate[2].T + biases[1])
        options |= {"gate": gate, "gate_bias": biases[1].tolist(), "gate_function": function}
    got = matvec(up, x.to(device), activation=activation, **options)
    budget = Q8_0_BUDGET if activation == "q8_0" else FLOAT_BUDGET
    require_within(got, exact + residual, budget * (2 if function else 1))  # two products


@pytest.mark.parametrize("function", GATES)
def test_gate_functions_over_their_range(device, function):
    """Weights of zero leave the biases alone to be the products."""
    g = torch.cat([torch.linspace(-30, 30, 601), torch.tensor([-1e30, -200, 1e-20, 200, 1e30])])
    zeros = Weights(numpy.zeros((len(g), 34), "uint8"), "q8_0", device=device)
    options = {"gate": zeros, "gate_function": function, "gate_bias": g, "bias": g * 0 + 1}
    got = matvec(zeros, torch.ones(32, device=device), **options).cpu().double()
    torch.testing.assert_close(got, GATES[function](g.double()), rtol=2e-6, atol=5e-7)


@both_paths
@pytest.mark.parametrize("kind", ["q2_0", "q4_k", "f16"])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_token_spoils_only_itself(device, kind, activation, bad):
    weights, x = example(kind, device, 20, 256)[0], torch.randn(3, 256).to(device)
    expected = matvec(weights, x, activation=activation)
    x[1, 200], expected[1] = bad, math.nan
    require_same(matvec(weights, x, activation=activation), expected)


ONE = [0x00, 0x3C]
WORKED = {
    "a subnormal scale": ("q8_0", [1, 0] + [127] * 32, 127, 127 * 127 * 32 * 2.0**-24),
    "no sum passes through f16": ("q4_1", [0, 0, *ONE] + [0] * 16, 4064, 130048),
    "no 16-bit sum saturates": ("iq4_nl", ONE + [0xFF] * 16, 127, 459232),
}


@both_paths
@pytest.mark.parametrize("kind, block, value, answer", WORKED.values(), ids=WORKED)
def test_worked_cases(device, activation, kind, block, value, answer):
    weights = Weights(numpy.array([block], "uint8"), kind, device=device)
    x = torch.full((32,), float(value), device=device)
    assert matvec(weights, x, activation=activation).tolist() == [answer]


def test_more_rows_than_16_bits_count(device):
    ones = numpy.broadcast_to(numpy.array((ONE + [0xAA] * 16) * 5, "uint8"), (65537, 90))
    y = torch.full((65539,), -1.0, device=device)
    matvec(Weights(ones, "q2_0", device=device), y.new_full((320,), 127), out=y[1:-1])
    assert y.tolist() == [-1] + [40640] * 65537 + [-1]


def test_names_in_upper_case(place):
    weights = Weights(random_blocks("q4_k", 5, 256), "Q4_K", place)
    x = torch.randn(2, 256, device=place)
    for options in {"activation": "Q8_0"}, {"activation": "FLOAT"}, {"dtype": "BF16"}:
        lower = {keyword: name.lower() for keyword, name in options.items()}
        require_same(matvec(weights, x, **options), matvec(weights, x, **lower))
