"""What differs between array libraries: allocation, conversion and streams.

The native module calls back into these, and checks what they return. The base class serves NumPy.
"""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from ._native import ELEMENTS

HOST = -1
Shape = tuple[int, ...]
Allocate = Callable[[Shape, Shape, Any], Any]  # from a shape, its dense strides and a dtype


class Hooks(NamedTuple):
    """What the native module keeps for each type of array."""

    dtypes: tuple[Any, ...]  # of each element; None where the library has none of its own
    allocator: Callable[[Any, int], Allocate]  # for results beside an array, given its GPU
    # Gives a DLPack capsule, or (address, dtype, gpu, shape, strides in bytes).
    describe: Callable[[Any], Any] | None = None
    stream: Callable[[int], int] | None = None
    exchange: object = None  # DLPack's table of C functions, in place of those two
    is_numpy: bool = False
    is_synchronous: bool = False  # its stream is hidden, so calls must finish before they return
    is_traced: bool = False  # calls go to Library.trace


def _from_python(value: Any, name: str, wanted: str) -> Any:
    try:
        array = numpy.asarray(value)
        if wanted == "float32" or array.dtype.kind in "iub":
            return array
        # NumPy takes an empty list for floats, and so too a mix of small and 64-bit integers.
        integers = [operator.index(item) for item in numpy.asarray(value, dtype=object).flat]
    except (TypeError, ValueError, RuntimeError) as error:
        items = "numbers" if wanted == "float32" else "integers"
        raise TypeError(f"{name} must be an array or a rectangular list of {items}") from error
    if not all(-(2**63) <= item < 2**64 for item in integers):
        raise ValueError(f"{name} does not fit in 64 bits")
    return numpy.array([item % 2**64 for item in integers], numpy.uint64).reshape(array.shape)


_FLOATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


def float_name(dtype: Any) -> str:
    """NumPy's name for any library's float dtype, or for a name such as "f16"."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    name = _FLOATS.get(name.lower(), name)
    if name not in _FLOATS.values():
        raise TypeError(f"dtype is {dtype}, but must be float32, float16 or bfloat16")
    return name


@functools.cache
def float_element(dtype: Any) -> int:
    return ELEMENTS.index(float_name(dtype))


class Library:
    module: Any = numpy
    dtypes = tuple(None if name == "bfloat16" else numpy.dtype(name) for name in ELEMENTS)

    def hooks(self, array: Any) -> Hooks:
        return Hooks(self.dtypes, lambda like, gpu: self.empty, is_numpy=True)

    def empty(self, shape: Shape, strides: Shape, dtype: Any) -> Any:
        return self.module.ndarray(shape, dtype)

    def borrowed_dtype(self, name: str) -> Any:
        """One that `dtypes` lacks."""
        try:
            return getattr(importlib.import_module("ml_dtypes"), name)
        except ImportError:
            raise TypeError(f"dtype is {name}, which needs the ml_dtypes package") from None

    def gpu_of(self, array: Any) -> int:
        return HOST

    def is_on_host(self, array: Any) -> bool:
        return self.gpu_of(array) == HOST

    def example_on(self, gpu: int) -> Any:
        """An array on that device, or None if this library cannot have one there."""
        return numpy.empty(0) if gpu == HOST else None

    def download(self, array: Any) -> Any:
        """A copy on the host, with the same dtype."""
        return numpy.asarray(array)

    def to_numpy(self, array: Any) -> Any:
        return numpy.asarray(array)

    def upload(self, array: Any, like: Any) -> Any:
        """Copies a NumPy array to the GPU that `like` is on."""
        raise NotImplementedError

    def kind_of(self, array: Any) -> str:
        """NumPy's letter for the kind of dtype."""
        return "f" if array.dtype.name == "bfloat16" else str(array.dtype.kind)

    def cast(self, array: Any, wanted: str) -> Any:
        """Integers saturate at 32 bits, so that a huge top_k or token stays out of range."""
        if wanted == "int32" and not numpy.can_cast(array.dtype, wanted):
            array = self.module.clip(array, 0 if array.dtype.kind == "u" else -(2**31), 2**31 - 1)
        return self.module.asarray(array, dtype=wanted)

    def convert(self, value: Any, name: str, element: int, like: Any, is_verbatim: bool) -> Any:
        """A setting as an array of the wanted element, on the device of `like`."""
        wanted = ELEMENTS[element]
        source = library_of(value)
        if source is None and is_verbatim:
            raise TypeError(f"{name} must be an array of {wanted}, not {type(value).__name__}")
        if source is None:
            source, value = NUMPY, _from_python(value, name, wanted)
        kind = source.kind_of(value)
        if kind not in ("iuf" if wanted == "float32" else "iu"):
            items = "real numbers" if wanted == "float32" else "integers"
            raise TypeError(f"{name} has dtype {value.dtype}, but must hold {items}")
        if not source.is_on_host(value):
            return source.cast(value, wanted)
        array = source.to_numpy(value)
        array = array.astype(wanted) if is_verbatim else NUMPY.cast(array, wanted)
        return array if self.is_on_host(like) else self.upload(array, like)

    def integers_beside(self, value: Any, name: str, like: Any) -> Any:
        """Python's integers as an array of the kind and device of `like`."""
        return self.convert(value, name, ELEMENTS.index("int32"), like, False)

    def dense(self, array: Any, shape: Shape) -> Any:
        """A row-major copy, broadcast to `shape` once a column's last axis is dropped."""
        if array.ndim > len(shape):
            array = array[..., 0]
        return self.broadcast(array, shape)

    def broadcast(self, array: Any, shape: Shape) -> Any:
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        copy = self.module.empty(shape, native)
        copy[...] = array
        return copy

    def pad(self, logits: Any, width: int) -> Any:
        """A copy whose rows are filled up with -inf."""
        padded = self.module.full((*logits.shape[:-1], width), -numpy.inf, logits.dtype)
        padded[..., : logits.shape[-1]] = logits
        return padded

    def fill_from(self, array: Any, column: int, value: int) -> Any:
        array[..., column:] = value
        return array


NUMPY = Library()


def library_of(value: object) -> Library | None:
    """None for anything but an array. It imports no library that the caller has not."""
    if isinstance(value, numpy.ndarray):
        return NUMPY
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        from ._torch import TORCH

        return TORCH
    if isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())):
        from ._cupy import CUPY

        return CUPY
    if isinstance(value, getattr(sys.modules.get("jax"), "Array", ())):
        from ._jax import JAX

        return JAX
    return None
