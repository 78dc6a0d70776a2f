"""CuPy's arrays. CuPy works on its current device, so each step first moves to the array's."""

from __future__ import annotations

import operator
from typing import Any

import cupy

from ._libraries import HOST, Allocate, Hooks, Library, Shape
from ._native import ELEMENTS

_describe = operator.attrgetter("data.ptr", "dtype", "data.device_id", "shape", "strides")


def _stream(gpu: int) -> int:
    handle: int = cupy.cuda.get_current_stream(gpu).ptr
    return handle


def _refuse_in_capture(like: Any, problem: str) -> None:
    """A temporary would go back to CuPy's pool while the graph still used it."""
    with like.device:
        if cupy.cuda.get_current_stream().is_capturing():
            raise ValueError(f"{problem}, which is not possible while CuPy captures a graph")


class CuPy(Library):
    module = cupy

    def hooks(self, array: Any) -> Hooks:
        return Hooks(self.dtypes, self.allocator, _describe, _stream)

    def allocator(self, like: Any, gpu: int) -> Allocate:
        def on_another_gpu(shape: Shape, strides: Shape, dtype: Any) -> Any:
            with cupy.cuda.Device(gpu):
                return self.empty(shape, strides, dtype)

        return self.empty if gpu == cupy.cuda.runtime.getDevice() else on_another_gpu

    def gpu_of(self, array: Any) -> int:
        return int(array.device.id)

    def example_on(self, gpu: int) -> Any:
        return None if gpu == HOST else self.allocator(None, gpu)((0,), (1,), "float32")

    def download(self, array: Any) -> Any:
        return array.get()

    def upload(self, array: Any, like: Any) -> Any:
        with like.device:
            if array.ndim == 0:  # a fill is quicker than a copy from the host
                return cupy.full((), array.item(), array.dtype)
            return cupy.asarray(array)

    def convert(self, value: Any, name: str, element: int, like: Any, is_verbatim: bool) -> Any:
        _refuse_in_capture(like, f"{name} must be converted to {ELEMENTS[element]} on the GPU")
        return super().convert(value, name, element, like, is_verbatim)

    def cast(self, array: Any, wanted: str) -> Any:
        with array.device:
            return super().cast(array, wanted)

    def broadcast(self, array: Any, shape: Shape) -> Any:
        _refuse_in_capture(array, f"an array of shape {array.shape} needs a dense copy")
        with array.device:
            return super().broadcast(array, shape)

    def pad(self, logits: Any, width: int) -> Any:
        _refuse_in_capture(logits, "logits narrower than k must be padded")
        with logits.device:
            return super().pad(logits, width)

    def fill_from(self, array: Any, column: int, value: int) -> Any:
        with array.device:
            return super().fill_from(array, column, value)


CUPY = CuPy()
