"""Random GGUF blocks, and what they mean according to the gguf package and ggml."""

import ctypes
import functools
import os

import gguf
import numpy
import pytest
import torch

FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# Where each block type keeps its f16 scales. MXFP4 has an exponent in its first byte instead.
SCALES = {
    **dict.fromkeys(["q2_0", "q4_0", "q5_0", "q8_0"], (0,)),
    **dict.fromkeys(["iq1_s", "iq2_xxs", "iq3_xxs", "iq4_nl", "iq4_xs"], (0,)),
    **dict.fromkeys(["q4_1", "q5_1", "q4_k", "q5_k"], (0, 2)),
    "q2_k": (80, 82),
    "q3_k": (108,),
    "q6_k": (208,),
    "tq1_0": (52,),
    "tq2_0": (64,),
    "mxfp4": (),
}
WITH_MINIMUM = {"q4_1", "q5_1", "q2_k", "q4_k", "q5_k"}
Q8_0_BUDGET, MINIMUM_BUDGET, FLOAT_BUDGET = 2e-6, 1e-4, 5e-4  # as in matvec.h
GATES = {
    "silu": torch.nn.functional.silu,
    "gelu_tanh": functools.partial(torch.nn.functional.gelu, approximate="tanh"),
}

both_paths = pytest.mark.parametrize("activation", ["q8_0", "float"])
every_block_type = pytest.mark.parametrize("kind", SCALES)
every_type = pytest.mark.parametrize("kind", [*SCALES, *FLOATS])


def gguf_type(kind):
    return gguf.GGMLQuantizationType[kind.upper()]


def block_of(kind):
    """Its width and its bytes."""
    return (64, 18) if kind == "q2_0" else gguf.GGML_QUANT_SIZES[gguf_type(kind)]


def random_bytes(kind, *shape):
    """Any bit pattern, so some scales are subnormal, infinite or NaN."""
    width, size = block_of(kind)
    return torch.randint(256, (*shape[:-1], shape[-1] // width * size), dtype=torch.uint8).numpy()


def random_blocks(kind, *shape):
    """Random codes, with scales of either sign that lie within a factor of four."""
    if kind in FLOATS:
        return torch.randn(shape).to(FLOATS[kind]).view(torch.uint8).numpy()
    data = random_bytes(kind, *shape)
    blocks = data.reshape(-1, block_of(kind)[1])
    for at in SCALES[kind]:
        scales = (torch.rand(len(blocks), 1) * 3 + 1) / 512 * torch.randn(len(blocks), 1).sign()
        blocks[:, at : at + 2] = scales.half().view(torch.uint8).numpy()
    if kind == "mxfp4":
        blocks[:, 0] = 120 + blocks[:, 0] % 3
    return data


def q2_0_planes(data):
    """Its codes, and its scales as float32."""
    blocks = data.reshape(*data.shape[:-1], -1, 18)
    scales = blocks[..., :2].copy().view("float16")[..., 0].astype("float32")
    return blocks[..., 2:].reshape(*data.shape[:-1], -1), scales


def decode_q2_0(codes, scales):
    """From the format's definition: 64 two-bit codes, lowest bits first; (code - 1) * scale."""
    values = (codes[..., None] >> numpy.array([0, 2, 4, 6], "uint8") & 3).astype("float32") - 1
    return (values.reshape(*scales.shape, 64) * scales[..., None]).reshape(*scales.shape[:-1], -1)


def decode(data, kind):
    """As a float32 tensor, by the gguf package, which lacks only Q2_0."""
    with numpy.errstate(all="ignore"):
        if kind == "q2_0":
            return torch.from_numpy(decode_q2_0(*q2_0_planes(data)))
        return torch.tensor(gguf.dequantize(data, gguf_type(kind)))


@functools.cache
def ggml():
    if "TOKSTEP_GGML" not in os.environ:
        pytest.skip("TOKSTEP_GGML does not name a libggml-base.so")
    return ctypes.CDLL(os.environ["TOKSTEP_GGML"])


def _call_ggml(name, source, target, count):
    function = getattr(ggml(), name.replace("_k", "_K"), None)
    if function is None:
        pytest.skip(f"this ggml has no {name}")
    function(
        *[ctypes.c_void_p(array.ctypes.data) for array in (source, target)], ctypes.c_int64(count)
    )
    return target


def decode_by_ggml(data, kind):
    width, size = block_of(kind)
    values = numpy.empty((*data.shape[:-1], data.shape[-1] // size * width), "float32")
    source = numpy.ascontiguousarray(data)
    return torch.from_numpy(_call_ggml(f"dequantize_row_{kind}", source, values, values.size))


def encode_by_ggml(values, kind):
    width, size = block_of(kind)
    data = numpy.empty((*values.shape[:-1], values.shape[-1] // width * size), "uint8")
    return _call_ggml(
        f"quantize_row_{kind}_ref", numpy.ascontiguousarray(values), data, values.size
    )


def rounded_to_q8_0(x):
    """What the Q8_0 path multiplies, in float64."""
    values = x.cpu().float().numpy()
    return decode(gguf.quantize(values, gguf_type("q8_0")), "q8_0").double()


def require_bits(got, expected):
    """Bit for bit, so with the sign of each zero, but for a NaN's payload."""
    got = torch.as_tensor(got).cpu()
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    bits = torch.int32 if got.dtype == torch.float32 else torch.int16
    right = (got.view(bits) == expected.view(bits)) | (got.isnan() & expected.isnan())
    assert right.all(), f"{(~right).sum()} differ, the first at {(~right).nonzero()[0].tolist()}"


def require_within(got, exact, budget):
    """Each token's error, relative to its norm."""
    assert got.shape == exact.shape
    error = ((got.cpu().double() - exact).norm(dim=-1) / exact.norm(dim=-1)).max().item()
    assert error <= budget
