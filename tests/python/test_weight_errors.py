"""A bad call on blocks or weights raises an error that names the cause, and writes nothing."""

import re

import numpy
import pytest
import tokstep
import torch
from tokstep import Weights, dequantize, embed, matvec, quantize, unpack


def octets(x, *shape):
    return x.new_zeros(shape, dtype=torch.uint8)


def q8(x, *shape, **options):
    """Weights of width 64, and by default 3 rows."""
    return Weights(octets(x, *(shape or [3]), 68), "q8_0", **options)


def product(x, **options):
    return matvec(q8(x), x, **options)


def planes(x, scales):
    return Weights(octets(x, 3, 32), "q2_0", scales=scales)


def into_itself(x):
    arena = octets(x, 128, 68)
    return Weights(arena[1:4], "q8_0", memory=arena)


def shifted_residual(x):
    y = x.new_zeros(3, 3)
    return product(x, residual=y[:2], out=y[1:])


# Each call gets x, a float32 [2, 64].
BAD_VALUES = {
    "x: width is 48": lambda x: quantize(x[:, :48], "q8_0"),
    "x: width is 0": lambda x: quantize(x[:, :0], "q8_0"),
    "q4_k": lambda x: quantize(x.repeat(1, 4), "q4_k"),
    "type is 'q9_9', which is unknown": lambda x: quantize(x, "q9_9"),
    "type is 'q8_0\\x00', which is unknown": lambda x: quantize(x, "q8_0\0"),
    "type is 'iq2_s', which is not supported": lambda x: dequantize(octets(x, 82), "iq2_s"),
    "type is 'i32', which is not supported": lambda x: Weights(octets(x, 1, 4), "i32"),
    "out has shape (2, 64), but must have shape (2, 68)": lambda x: quantize(
        x, out=octets(x, 2, 64)
    ),
    "rows of 35 bytes, which is no multiple of q8_0's": lambda x: dequantize(octets(x, 35), "q8_0"),
    "rows of 7 bytes, which is no multiple of f16's": lambda x: dequantize(octets(x, 7), "f16"),
    "rows of 68 bytes, which is no multiple of q4_k's": lambda x: Weights(octets(x, 3, 68), "q4_k"),
    "blocks: width is 0": lambda x: dequantize(octets(x, 0)),
    "blocks has 1 axes": lambda x: Weights(x[0]),
    "blocks has 4 axes": lambda x: Weights(x[None, None]),
    "blocks: rows is 0": lambda x: q8(x, 0),
    "blocks: experts is 0": lambda x: q8(x, 0, 3),
    "blocks: rows is 2147483648": lambda x: Weights(x[:1].expand(2**31, 64)),
    "blocks cannot be read": lambda x: Weights(x.to("meta")),
    'device is "tpu"': lambda x: q8(x, device="tpu"),
    "scales is given, but type is q8_0": lambda x: q8(x, scales=x),
    "scales has shape (2, 64), but must have shape (3, 2)": lambda x: planes(x, x),
    "memory has 100 bytes": lambda x: q8(x, memory=octets(x, 100)),
    "memory must be contiguous": lambda x: q8(x, memory=octets(x, 20000)[::2]),
    "memory is written, but overlaps blocks": into_itself,
    "x has rows of 32 elements, but weights of width 64 take 64": lambda x: product(x[:, :32]),
    "x has rows of 64 bytes of q8_0, but weights of width 64 take 68": lambda x: product(x.byte()),
    'but activation="float" takes floats': lambda x: product(quantize(x), activation="float"),
    "x holds q8_0 blocks, but f32 weights take floats": lambda x: matvec(Weights(x), quantize(x)),
    """activation is 'f16', but must be "q8_0" or "float\"""": lambda x: product(
        x, activation="f16"
    ),
    "activation is 'float\\x00'": lambda x: product(x, activation="float\0"),
    "type is '\\udcff', which is unknown": lambda x: quantize(x, "\udcff"),
    "gate_function is 'relu'": lambda x: product(x, gate=q8(x), gate_function="relu"),
    "gate": lambda x: product(x, gate=q8(x, 4)),
    "gate_bias is given, but gate is not": lambda x: product(x, gate_bias=[0, 0, 0]),
    "bias has shape (2, 3), but must have shape (3,)": lambda x: product(x, bias=x[:, :3]),
    "residual has shape (3,), but must have shape (2, 3)": lambda x: product(x, residual=x[0, :3]),
    "expert is 1": lambda x: product(x, expert=1),
    "expert is -1": lambda x: unpack(q8(x, 2, 3), expert=-1),
    "out is written, but overlaps x": lambda x: product(x, out=x[:, :3]),
    "out is written, but overlaps residual": shifted_residual,
    "first_row is 4": lambda x: unpack(q8(x), 4),
    "first_row is -1": lambda x: unpack(q8(x), -1),
    "rows is 3": lambda x: unpack(q8(x), 1, 3),
    "rows is -1": lambda x: unpack(q8(x), 0, -1),
    "out has shape (2, 64), but must have shape (3, 64)": lambda x: unpack(q8(x), out=x),
    "scale is inf": lambda x: embed(q8(x), [0], scale=1e39),
    "experts": lambda x: embed(q8(x, 2, 3), [0]),
}

BAD_TYPES = {
    "x has dtype torch.float64": lambda x: quantize(x.double()),
    'type must be a name such as "q8_0", not int': lambda x: quantize(x, 8),
    'type must be a name such as "q8_0", not NoneType': lambda x: Weights(octets(x, 1, 34)),
    "blocks must be a NumPy, PyTorch, CuPy or JAX array, not bytes": lambda x: Weights(b"", "q8_0"),
    "blocks has dtype torch.int8": lambda x: Weights(x.char(), "q8_0"),
    "blocks has dtype float32, which does not hold q8_0": lambda x: Weights(x, "q8_0"),
    "blocks has dtype float32, which does not hold f16": lambda x: dequantize(x, "f16"),
    "scales has dtype torch.int32": lambda x: planes(x, x.int()),
    "memory has dtype torch.float32": lambda x: q8(x, memory=x),
    "weights must be a tokstep.Weights, not Tensor": lambda x: matvec(x, x),
    "weights must be a tokstep.Weights, not NoneType": lambda x: unpack(None, like=x),
    "gate must be a tokstep.Weights": lambda x: product(x, gate=x),
    "x must be a NumPy, PyTorch, CuPy or JAX array, not Weights": lambda x: matvec(x, q8(x)),
    "activation must be": lambda x: product(x, activation=None),
    "dtype is torch.int32": lambda x: product(x, dtype=torch.int32),
    "dtype is []": lambda x: product(x, dtype=[]),
    "residual has dtype torch.float32, but must be float16": lambda x: product(
        x, residual=x[:, :3], dtype="f16"
    ),
    "out has dtype torch.float16, but must be float32": lambda x: product(
        x, residual=x[:, :3], out=x[:, :3].half()
    ),
    "ids has dtype torch.float32": lambda x: embed(q8(x), x),
    "ids must be an array or a rectangular list of integers": lambda x: embed(q8(x), [0.5]),
    "first_row must be an integer": lambda x: unpack(q8(x), "0"),
    "out must be an array, not list": lambda x: unpack(q8(x), out=[x]),
    "like must be an array": lambda x: unpack(q8(x), like=torch),
}


@pytest.mark.parametrize("message", [*BAD_VALUES, *BAD_TYPES])
def test_refusals(place, message):
    x = torch.ones(2, 64, device=place)
    error, call = (ValueError, BAD_VALUES) if message in BAD_VALUES else (TypeError, BAD_TYPES)
    with pytest.raises(error, match=re.escape(message)):
        call[message](x)
    assert (x == 1).all()


def test_read_only_memory():
    with pytest.raises(ValueError, match="memory must be contiguous and writable"):
        q8(torch.zeros(1), memory=numpy.frombuffer(bytes(10000), "uint8"))


def test_a_device_that_is_absent():
    with pytest.raises(ValueError, match=f"cuda:{len(tokstep.devices())}"):
        q8(torch.zeros(1), device=f"cuda:{len(tokstep.devices())}")


def test_another_device(gpu):
    x = torch.ones(2, 64)
    with pytest.raises(ValueError, match="x is on the CPU, but weights is on cuda:0"):
        matvec(q8(x, device=gpu), x)
    with pytest.raises(ValueError, match="x is on cuda:0, but gate is on the CPU"):
        product(x.to(gpu), gate=q8(x))
    with pytest.raises(ValueError, match="memory is on the CPU, but device is on cuda:0"):
        q8(x, device=gpu, memory=octets(x, 10000))
