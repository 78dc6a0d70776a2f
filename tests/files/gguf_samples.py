"""Makes the bytes of GGUF files, from the format's definition and the standard library alone."""

import math
import struct
from collections import namedtuple

F32, Q8_1, Q8_0, Q2_0 = 0, 9, 8, 42
BLOCKS = {F32: (1, 4), Q8_1: (32, 36), Q8_0: (32, 34), Q2_0: (64, 18)}

# In the order of their numbers, with struct's codes.
VALUE_CODES = {
    "u8": "B",
    "i8": "b",
    "u16": "H",
    "i16": "h",
    "u32": "I",
    "i32": "i",
    "f32": "f",
    "bool": "?",
    "string": None,
    "array": None,
    "u64": "Q",
    "i64": "q",
    "f64": "d",
}

EXTREMES = {
    **{f"u{bits}": [2**bits - 1, 0, 1] for bits in (8, 16, 32, 64)},
    **{f"i{bits}": [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, -1] for bits in (8, 16, 32, 64)},
    "f32": [-1.5, 500000.0, 0.0],
    "f64": [1 / 3, 1e300, 5e-324],
    "bool": [True, False],
    "string": ["é\n😀", "", "a\0b"],
}

# A value is its type and what it holds: a list for an array, and values in turn for nested ones.
EVERY_VALUE = {
    **{name: (name, values[0]) for name, values in EXTREMES.items()},
    **{f"{name}s": (name, values) for name, values in EXTREMES.items()},
    "nested": ("array", [("u8", [1, 2]), ("array", [("string", ["x"])])]),
    "none": ("string", []),
}

Tensor = namedtuple("Tensor", "name shape type data offset")


def tensor(name, shape, type_id=F32, data=None, offset=None):
    if data is None:
        width, size = BLOCKS[type_id]
        data = bytes(math.prod(shape) // width * size)
    return Tensor(name, shape, type_id, data, offset)


def text(string, order="<"):
    data = string.encode() if isinstance(string, str) else string
    return struct.pack(f"{order}Q", len(data)) + data


def type_number(name, order):
    return struct.pack(f"{order}I", list(VALUE_CODES).index(name))


def content(name, value, order):
    if isinstance(value, list):
        start = type_number(name, order) + struct.pack(f"{order}Q", len(value))
        return start + b"".join(content(name, item, order) for item in value)
    if name == "array":
        return content(*value, order)
    return text(value, order) if name == "string" else struct.pack(order + VALUE_CODES[name], value)


def start(tensors, keys, version=3, order="<"):
    return b"GGUF" + struct.pack(f"{order}IQQ", version, tensors, keys)


def padded(data, alignment):
    return data + bytes(-len(data) % alignment)


def gguf(keys=None, tensors=(), *, version=3, alignment=32, order="<"):
    """Pads to `alignment`, whatever the keys say."""
    header, data = start(len(tensors), len(keys or {}), version, order), b""
    for key, (name, value) in (keys or {}).items():
        header += text(key, order) + type_number("array" if type(value) is list else name, order)
        header += content(name, value, order)
    for one in tensors:
        offset = len(data) if one.offset is None else one.offset
        dims = len(one.shape)
        header += text(one.name, order)
        header += struct.pack(f"{order}I{dims}QIQ", dims, *one.shape, one.type, offset)
        data += padded(one.data, alignment)
    return padded(header, alignment) + data


def shard_keys(number, count, tensors):
    return {
        "split.no": ("u16", number),
        "split.count": ("u16", count),
        "split.tensors.count": ("i32", tensors),
    }
