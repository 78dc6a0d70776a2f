"""GGUF files, over the library's reader, which has checked every count and offset."""

from __future__ import annotations

import functools
import math
import os
import struct
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from . import _native
from ._weights import TYPES, Weights

_STRING, _ARRAY = 8, 9
_FORMATS = "BbHhIif?..Qqd"  # struct's, by the number of a type of metadata
_LENGTH, _ARRAY_HEADER = struct.Struct("<Q"), struct.Struct("<IQ")
_PLAIN = {f"{kind}{8 * size}": f"<{kind}{size}" for kind in "fi" for size in (1, 2, 4, 8)}


class GGUFTensor(NamedTuple):
    type: str  # "q4_k", "f32"; "type 99" if unknown
    shape: tuple[int, ...]  # in NumPy's order: the width is last
    # Read-only, in the file's mapping. Elements of that shape if NumPy has the type, and otherwise
    # uint8 [..., bytes]; flat for an unknown type.
    blocks: NDArray[Any]


class _Mapped:
    """Bytes of a file, which stays open while any array of them lives."""

    def __init__(self, file: object, address: int, size: int) -> None:
        self._file = file
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, True),
        }


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _values(data: bytes, at: int, kind: int, count: int) -> tuple[list[Any], int]:
    """Decodes `count` values, and gives the place after them."""
    if kind not in (_STRING, _ARRAY):
        numbers = struct.Struct(f"<{count}{_FORMATS[kind]}")
        return list(numbers.unpack_from(data, at)), at + numbers.size
    values: list[Any] = []
    for _ in range(count):
        if kind == _STRING:
            start = at + _LENGTH.size
            at = start + _LENGTH.unpack_from(data, at)[0]
            values.append(_text(data[start:at]))
        else:
            inner, at = _values(data, at + _ARRAY_HEADER.size, *_ARRAY_HEADER.unpack_from(data, at))
            values.append(inner)
    return values, at


class GGUF:
    """A model file, mapped into memory. Any shard of a split model opens them all.

    The files must not change while this, or any tensor's `blocks`, is alive.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # raises the OSError that is expected
        self.path = os.fspath(path)
        self._file, tensors, self._keys = _native.open_gguf(os.fsencode(path))
        self.tensors: dict[str, GGUFTensor] = {}
        for name, type_name, number, reversed_shape, address, size in tensors:
            shape, blocks = reversed_shape[::-1], self._bytes(address, size)
            if type_name in _PLAIN:
                blocks = blocks.view(_PLAIN[type_name]).reshape(shape)
            elif type_name:
                blocks = blocks.reshape(*shape[:-1], size // max(math.prod(shape[:-1]), 1))
            self.tensors[_text(name)] = GGUFTensor(type_name or f"type {number}", shape, blocks)

    def _bytes(self, address: int, size: int) -> NDArray[Any]:
        return numpy.asarray(_Mapped(self._file, address, size)) if size else numpy.empty(0, "u1")

    @functools.cached_property
    def metadata(self) -> dict[str, Any]:
        """Numbers, strings and lists of them. Bytes that are not UTF-8 become lone surrogates."""
        found = {}
        for name, kind, count, address, size in self._keys:
            values, _ = _values(self._bytes(address, size).tobytes(), 0, kind, abs(count))
            found[_text(name)] = values[0] if count < 0 else values
        return found

    def weights(self, name: str, device: object = "cpu", *, memory: Any = None) -> Weights:
        """Packs the tensor of that name."""
        if name not in self.tensors:
            raise ValueError(f"{self.path} has no tensor named {name!r}")
        type_name, shape, blocks = self.tensors[name]
        if type_name not in TYPES:
            raise ValueError(f"{name!r} is {type_name}, which is not supported; see tokstep.TYPES")
        if len(shape) not in (2, 3):
            raise ValueError(f"{name!r} has shape {shape}, so it is no matrix or stack of matrices")
        return Weights(blocks, type_name, device, memory=memory)

    def __repr__(self) -> str:
        return f"GGUF({self.path!r})"
