"""Copies between the host and a caller's arrays, for the classes that keep state."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _belongs_to(array: object, library: str, class_name: str) -> bool:
    """Imports nothing: whoever holds an array has imported its library."""
    return library in sys.modules and isinstance(array, getattr(sys.modules[library], class_name))


def is_torch(array: object) -> bool:
    return _belongs_to(array, "torch", "Tensor")


def is_cupy(array: object) -> bool:
    return _belongs_to(array, "cupy", "ndarray")


def module_of(array: object) -> Any:
    """For an array of NumPy's or CuPy's."""
    return sys.modules["cupy"] if is_cupy(array) else np


def to_host(values: Any) -> NDArray[Any]:
    """An array of any kind, a list or a number, as NumPy's. Waits for the device."""
    if is_torch(values):
        values = values.detach().cpu()
        values = (values.double() if values.is_floating_point() else values).numpy()
    elif is_cupy(values):
        values = values.get()
    return np.asarray(values)


def copy_beside(host: NDArray[Any], like: Any) -> Any:
    """A dense copy of the same kind, and on the same device, as `like`."""
    dense = np.array(host, order="C")
    if is_torch(like):
        torch = sys.modules["torch"]
        with torch.inference_mode(False):  # or it could be updated only in inference mode
            return torch.from_numpy(dense).to(like.device)
    if is_cupy(like):
        with like.device:
            return sys.modules["cupy"].asarray(dense)
    if _belongs_to(like, "jax", "Array"):
        return sys.modules["jax"].device_put(dense, like.device)
    return dense


def padding_beside(shape: tuple[int, ...], like: Any) -> Any:
    """An array of -1, made on the device so that the host does not wait."""
    if is_torch(like):
        with sys.modules["torch"].inference_mode(False):
            return like.new_full(shape, -1)
    return module_of(like).full(shape, -1, like.dtype)


def is_being_compiled() -> bool:
    compiler: Any = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_compiling") and bool(compiler.is_compiling())  # PyTorch 2.3


def is_being_recorded(array: Any) -> bool:
    """Whether work on `array` goes into a graph, whose replays no Python code will see."""
    if is_torch(array):
        cuda = sys.modules["torch"].cuda
        return is_being_compiled() or bool(array.is_cuda and cuda.is_current_stream_capturing())
    return is_cupy(array) and bool(sys.modules["cupy"].cuda.get_current_stream().is_capturing())
