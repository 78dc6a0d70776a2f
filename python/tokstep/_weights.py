"""Weights, packed for one device."""

from __future__ import annotations

import itertools
import os
import weakref
from types import MappingProxyType
from typing import Any, NamedTuple

from . import _native
from ._devices import device_info, parse_device
from ._functions import Array
from ._libraries import HOST, NUMPY, Shape, library_of


class Block(NamedTuple):
    width: int  # weights
    nbytes: int


TYPES = MappingProxyType({name: Block(*sizes) for name, sizes in _native.TYPES.items()})

# Compiled code names weights by number. A random start keeps a program that another process saved
# from finding other weights under the same one.
_numbers = itertools.count(int.from_bytes(os.urandom(7), "little"))
BY_NUMBER: weakref.WeakValueDictionary[int, Weights] = weakref.WeakValueDictionary()


def _place(device: object, *arrays: Any) -> tuple[int, str | None]:
    """The GPU, or HOST and a CPU's full name. With no device, that of the first array."""
    gpus = [library.gpu_of(array) for array in arrays if (library := library_of(array))]
    gpu, tier = ((*gpus, HOST)[0], None) if device is None else parse_device(device)
    return gpu, tier or (device_info().name if gpu == HOST else None)


def _within_reach(array: Any, gpu: int) -> Any:
    """Packing reads the host's memory and the device's, but no other GPU's."""
    library = library_of(array)
    if library is None or library.gpu_of(array) in (HOST, gpu):
        return array
    return library.download(array)


def _as_float32(scales: Any) -> Any:
    library = library_of(scales)
    return library.cast(scales, "float32") if library and library.kind_of(scales) == "f" else scales


class Weights:
    """A matrix, or a stack of experts' matrices, rearranged without loss for a device's kernels.

    It is immutable, and needs nothing of `blocks` once it exists.

    Args:
        blocks: uint8 [rows, bytes] or [experts, rows, bytes], as in GGUF; or floats.
        type: a key of `TYPES`. Floats need none.
        device: "cpu", "cuda", "cuda:N" or an entry of `devices()`. By default, where `memory` or
            else `blocks` is.
        scales: [..., rows, width / 64], for "q2_0" from separate planes. `blocks` is then
            [..., rows, width / 4] bytes of codes alone.
        memory: a uint8 array on the device to pack into, of `memory_needed` bytes. The weights keep
            it alive, and nothing else may write to it.
    """

    __slots__ = (
        "__weakref__",
        "_device",
        "_like",
        "_nbytes",
        "_number",
        "_packed",
        "_shape",
        "_type",
    )

    def __init__(
        self,
        blocks: Array,
        type: str | None = None,
        device: object = None,
        *,
        scales: Array | None = None,
        memory: Array | None = None,
    ) -> None:
        gpu, tier = _place(device, memory, blocks)
        # Named here, since torch.compile may make the number symbolic, and cannot format that.
        self._device = "cpu" if gpu == HOST else f"cuda:{gpu}"
        source = _within_reach(blocks, gpu)
        scales = _within_reach(_as_float32(scales), gpu)
        self._packed, self._type, width, self._nbytes = _native.pack(
            source, type, scales, gpu, tier, memory
        )
        self._shape: Shape = (*blocks.shape[:-1], width)
        # Tells the library of results that no array argument does.
        self._like = None
        for library in library_of(blocks), library_of(memory), NUMPY:
            if library and self._like is None:
                self._like = library.example_on(gpu)
        self._number = next(_numbers)
        BY_NUMBER[self._number] = self

    @staticmethod
    def memory_needed(
        blocks: Array,
        type: str | None = None,
        device: object = None,
        *,
        scales: Array | None = None,
    ) -> int:
        """The bytes of `memory` that these arguments need, at any address."""
        return _native.memory_needed(blocks, type, _as_float32(scales), *_place(device, blocks))

    @property
    def shape(self) -> Shape:
        """(rows, width), or (experts, rows, width)."""
        return self._shape

    @property
    def type(self) -> str:
        return self._type

    @property
    def nbytes(self) -> int:
        """Of the packed form."""
        return self._nbytes

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return self._device

    def __repr__(self) -> str:
        return f"Weights(shape={self.shape}, type={self.type!r}, device={self.device!r})"

    def __copy__(self) -> Weights:
        return self

    def __deepcopy__(self, memo: object) -> Weights:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("Weights cannot be pickled, as the packed form is private; save the blocks")
