"""quantize and dequantize, bit for bit against the gguf package and ggml's own C."""

import math
import re

import gguf
import numpy
import pytest
import tokstep
import torch
from blocks import (
    FLOATS,
    SCALES,
    block_of,
    decode,
    decode_by_ggml,
    encode_by_ggml,
    every_block_type,
    every_type,
    gguf_type,
    random_blocks,
    random_bytes,
    require_bits,
)
from conftest import ROOT
from exact import require_same

MADE = ["q8_0", "q4_0", "tq2_0", "q2_0"]


def test_the_table_of_types():
    assert {kind: block_of(kind) for kind in [*SCALES, *FLOATS]} == tokstep.TYPES


def test_the_codebooks_are_the_gguf_packages():
    text = (ROOT / "src/core/codebooks.h").read_text()
    tables = {
        name: numpy.array([int(number, 0) for number in numbers.split(",")])
        for name, numbers in re.findall(r"tks_(\w+)\[\d+\] = \{(.*?)\}", text, re.DOTALL)
    }
    assert tuple(tables.pop("iq4_levels")) == gguf.quants.IQ4_NL.kvalues
    assert tuple(tables.pop("mxfp4_levels")) == gguf.quants.MXFP4.kvalues
    for name, theirs, bits in ("iq1", "IQ1_S", 2), ("iq2", "IQ2_XXS", 2), ("iq3", "IQ3_XXS", 4):
        codec = getattr(gguf.quants, theirs)
        codec.init_grid()
        codes = tables.pop(f"{name}_entries")[:, None] >> numpy.arange(0, 16, bits) & 2**bits - 1
        values = codes - 1 if name == "iq1" else tables.pop(f"{name}_magnitudes")[codes]
        assert values.tolist() == codec.grid[0, 0].tolist()
    assert not tables


@every_type
def test_dequantize_as_gguf(device, kind):
    data = random_bytes(kind, 67, 2048)
    expected, blocks = decode(data, kind), torch.from_numpy(data).to(device)
    require_bits(tokstep.dequantize(blocks, kind), expected)
    for dtype in torch.float16, torch.bfloat16:
        require_bits(tokstep.dequantize(blocks[:9], kind, dtype=dtype), expected[:9].to(dtype))


@every_block_type
def test_dequantize_as_ggml(device, kind):
    data = random_bytes(kind, 67, 2048)
    expected = decode_by_ggml(data, kind)
    require_bits(tokstep.dequantize(torch.from_numpy(data).to(device), kind), expected)


def hard_values(dtype):
    """Rows of many magnitudes, of exact ties, of zeros, and with equal extremes of either sign."""
    scaled = torch.randn(24, 512) * torch.logspace(-9, 4, 24)[:, None]
    ties = torch.randint(-16, 17, (12, 512)) / 2.0
    ties[:4, ::32], ties[4:8, ::32] = 127, -8
    ties[8:] = ties[8:].clamp(-2, 2)
    sparse = torch.randn(2, 512) * (torch.rand(2, 512) < 0.02)
    return torch.cat([scaled, ties, sparse + 0.0, torch.zeros(1, 512), torch.rand(1, 512)]).to(
        dtype
    )


def quantized(x, kind, device):
    if device.type == "cuda" and kind != "q8_0":
        with pytest.raises(ValueError, match=kind):
            tokstep.quantize(x.to(device), kind)
        pytest.skip("only a CPU makes this type")
    return tokstep.quantize(x.to(device), kind)


@pytest.mark.parametrize("kind", MADE[:3])
def test_quantize_as_gguf(device, dtype, kind):
    x = hard_values(dtype) + 0.0  # for a block of -0, the package's Q4_0 scale is not ggml's
    require_same(quantized(x, kind, device), gguf.quantize(x.float().numpy(), gguf_type(kind)))


@pytest.mark.parametrize("kind", MADE)
def test_quantize_as_ggml(device, dtype, kind):
    x = hard_values(dtype)
    require_same(quantized(x, kind, device), encode_by_ggml(x.float().numpy(), kind))


def test_q2_0_keeps_ternary_weights(device):
    x = torch.randint(-1, 2, (5, 4, 64)) * torch.rand(5, 4, 1).half().float()
    require_same(decode(quantized(x.view(5, -1), "q2_0", device).numpy(), "q2_0"), x.view(5, -1))


def test_q8_0_rounds_ties_away_from_zero(device):
    x = torch.tensor([127, 0.5, 2.5, -0.5] + [0] * 28, device=device)
    assert (
        tokstep.quantize(x, "q8_0").view(torch.int8).tolist() == [0, 0x3C, 127, 1, 3, -1] + [0] * 28
    )


@pytest.mark.parametrize("bad", [math.nan, -math.inf, 1e7])
def test_a_block_out_of_range_is_nan(device, bad):
    x = torch.randn(3, 32).to(device)
    expected = tokstep.quantize(x, "q8_0")
    x[1, 7], expected[1], expected[1, 1] = bad, 0, 0x7E
    require_same(tokstep.quantize(x, "q8_0"), expected)


def test_the_order_of_q2_0s_codes(device):
    block = torch.tensor([0, 0x3C] + [0xE4] * 16, dtype=torch.uint8, device=device)
    assert tokstep.dequantize(block, "q2_0").tolist() == [-1, 0, 1, 2] * 16


@pytest.mark.parametrize("kind", ["q5_0", *FLOATS])
@pytest.mark.parametrize("before, after", [(0, 0), (1, 3), (4, 1), (4, 4)])
def test_bytes_at_any_address_and_stride(place, kind, before, after):
    data = random_blocks(kind, 2, 3, 64)
    padded = torch.from_numpy(numpy.pad(data, [(0, 0), (0, 1), (before, after)])).to(place)
    view = padded[:, :3, before : before + data.shape[-1]]
    require_bits(tokstep.dequantize(view, kind), decode(data, kind))


def test_floats_stand_for_their_bytes(place, dtype):
    x, kind = torch.randn(3, 10).to(dtype), {v: k for k, v in FLOATS.items()}[dtype]
    require_bits(tokstep.dequantize(x.to(place)[:, :7], kind), x[:, :7].float())


@pytest.mark.parametrize(
    "spelling", ["f16", "float16", numpy.float16, numpy.dtype("e"), torch.half]
)
def test_a_dtype_in_any_spelling(spelling):
    assert tokstep.dequantize(numpy.zeros(34, "uint8"), "Q8_0", dtype=spelling).dtype == "float16"


def test_numpy_borrows_its_bfloat16():
    bfloat16, data = pytest.importorskip("ml_dtypes").bfloat16, random_blocks("q4_0", 2, 32)
    got = tokstep.dequantize(data, "q4_0", dtype="bf16")
    assert got.dtype == bfloat16
    require_same(got.astype("float32"), decode(data, "q4_0").bfloat16().float())
