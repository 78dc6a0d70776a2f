"""PyTorch's tensors."""

from __future__ import annotations

import math
from typing import Any

import torch

from ._libraries import HOST, Allocate, Hooks, Library, Shape
from ._native import ELEMENTS
from ._transfer import is_being_compiled

# The allocators that Inductor's generated code calls. They skip argument parsing and dispatch,
# which are most of torch.empty's time. DLPack's allocator is no substitute: record_stream and CUDA
# graph trees do not recognise its tensors.
_C: Any = torch._C
_guards = getattr(getattr(_C, "_dynamo", None), "guards", None)
_empty_on_cpu = getattr(_guards, "_empty_strided_cpu", None)
_empty_on_current_gpu = getattr(_guards, "_empty_strided_cuda", None)


def _describe(tensor: torch.Tensor) -> tuple[int, Any, int, Shape, Shape]:
    """For versions without DLPack's exchange table."""
    if tensor.device.type not in ("cpu", "cuda") or (tensor.is_cuda and torch.version.hip):
        raise ValueError("it is neither on the CPU nor on a CUDA device")
    size = tensor.element_size()
    strides = tuple([stride * size for stride in tensor.stride()])
    gpu = tensor.get_device() if tensor.is_cuda else HOST
    return tensor.data_ptr(), tensor.dtype, gpu, tensor.shape, strides


def _refuse(tensor: torch.Tensor) -> None:
    raise ValueError(f"a {type(tensor).__name__} has no memory of its own")


def _stream(gpu: int) -> int:
    return int(torch.cuda.current_stream(gpu).cuda_stream)


def _allocator(like: torch.Tensor, gpu: int) -> Allocate:
    quick: Allocate | None = _empty_on_cpu
    if gpu != HOST:
        quick = _empty_on_current_gpu if gpu == _C._cuda_getDevice() else None
    return quick or _plain_allocator(like.device)


def _plain_allocator(device: torch.device) -> Allocate:
    return lambda shape, strides, dtype: torch.empty(shape, dtype=dtype, device=device)


class Torch(Library):
    dtypes = tuple(getattr(torch, name, None) for name in ELEMENTS)

    def hooks(self, array: Any) -> Hooks:
        kind = type(array)
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return Hooks(
                self.dtypes, _allocator, _refuse, is_traced=hasattr(torch.library, "register_fake")
            )
        exchange = getattr(kind, "__dlpack_c_exchange_api__", None)
        return Hooks(self.dtypes, _allocator, _describe, _stream, exchange)

    def trace(self, name: str, arguments: tuple[Any, ...]) -> Any:
        from .torch_ops import TRACED

        return TRACED[name](*arguments)

    def gpu_of(self, array: Any) -> int:
        return int(array.get_device()) if array.is_cuda else HOST

    def example_on(self, gpu: int) -> Any:
        if gpu != HOST and not torch.cuda.is_available():
            return None
        return torch.empty(0, device="cpu" if gpu == HOST else f"cuda:{gpu}")

    def download(self, array: Any) -> Any:
        return array.detach().cpu()

    def integers_beside(self, value: Any, name: str, like: Any) -> Any:
        if not is_being_compiled():
            value = super().integers_beside(value, name, like)
        return torch.as_tensor(value, device=like.device)

    def to_numpy(self, array: Any) -> Any:
        array = array.detach()
        return (array.float() if array.is_floating_point() else array).numpy()

    def upload(self, array: Any, like: Any) -> Any:
        source = torch.from_numpy(array.copy())
        if array.ndim == 0:  # a fill, unlike a copy from the host, can be captured
            return torch.full((), array.item(), dtype=source.dtype, device=like.device)
        return source.to(like.device)

    def kind_of(self, array: Any) -> str:
        is_other = array.is_complex() or array.dtype == torch.bool
        return "O" if is_other else "f" if array.is_floating_point() else "i"

    def cast(self, array: Any, wanted: str) -> Any:
        if wanted == "int32" and array.element_size() >= 4:
            # Unlike the unsigned types, float64 can be clamped, and it holds every int32.
            array = (array if array.is_signed() else array.double()).clamp(-(2**31), 2**31 - 1)
        return array.detach().to(getattr(torch, wanted))

    def broadcast(self, array: Any, shape: Shape) -> Any:
        return array.detach().expand(shape).clone(memory_format=torch.contiguous_format)

    def pad(self, logits: Any, width: int) -> Any:
        filler = logits.new_full((*logits.shape[:-1], width - logits.shape[-1]), -math.inf)
        return torch.cat([logits.detach(), filler], -1)


TORCH = Torch()
