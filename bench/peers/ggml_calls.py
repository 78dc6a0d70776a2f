"""ggml's C functions, from the libraries of llama-cpp-python."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import llama_cpp
import torch

from bench.case import AbsentError


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


@functools.cache
def function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """libllama links ggml, so its handle finds those symbols too."""
    return ctypes.CFUNCTYPE(result, *parameters)((f"ggml_{name}", llama_cpp.llama_cpp._lib))


def call(name: str, *pointers: int) -> Any:
    """For the many functions from pointers to a pointer."""
    return function(name, c_void_p, *[c_void_p] * len(pointers))(*pointers)


def owned(owner: object, pointer: int | None, free: str) -> int:
    """Frees `pointer` when `owner` goes."""
    if not pointer:
        raise MemoryError("ggml could not allocate")
    weakref.finalize(owner, function(free, None, c_void_p), pointer)
    return pointer


def new_context(owner: object, room: int, holds_data: bool = True) -> int:
    settings = _InitParams(room, None, not holds_data)
    return owned(owner, function("init", c_void_p, _InitParams)(settings), "free")


def new_matrix(context: int, type_name: str, rows: int, width: int) -> Any:
    name_of = function("type_name", ctypes.c_char_p, c_int)
    names = [(name_of(number) or b"").lower() for number in range(llama_cpp.GGML_TYPE_COUNT)]
    if type_name.encode() not in names:
        raise AbsentError(f"this version lacks {type_name}")
    create = function("new_tensor_2d", c_void_p, c_void_p, c_int, c_int64, c_int64)
    return create(context, names.index(type_name.encode()), width, rows)


def new_graph(context: int, last: int) -> Any:
    graph = function("new_graph_custom", c_void_p, c_void_p, c_size_t, c_bool)(context, 8, False)
    function("build_forward_expand", None, c_void_p, c_void_p)(graph, last)
    return graph


def view(tensor: int, rows: int, width: int, dtype: torch.dtype) -> torch.Tensor:
    memory = (ctypes.c_char * (rows * width * dtype.itemsize)).from_address(
        call("get_data", tensor)
    )
    return torch.frombuffer(memory, dtype=dtype).view(rows, width)


class Backend:
    """The CPU, with a pool of as many threads as PyTorch has, which lasts from call to call."""

    def __init__(self) -> None:
        threads = torch.get_num_threads()
        settings = ctypes.create_string_buffer(4096)  # more than a ggml_threadpool_params takes
        function("threadpool_params_init", None, c_void_p, c_int)(settings, threads)
        pool = owned(self, call("threadpool_new", ctypes.addressof(settings)), "threadpool_free")
        self._backend = owned(self, call("backend_cpu_init"), "backend_free")
        function("backend_cpu_set_n_threads", None, c_void_p, c_int)(self._backend, threads)
        function("backend_cpu_set_threadpool", None, c_void_p, c_void_p)(self._backend, pool)
        self._compute = function("backend_graph_compute", c_int, c_void_p, c_void_p)
        self.device = call("backend_get_device", self._backend)

    def compute(self, graph: int) -> None:
        if status := self._compute(self._backend, graph):
            raise RuntimeError(f"ggml_backend_graph_compute returned {status}")
