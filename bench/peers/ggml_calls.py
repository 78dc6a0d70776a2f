"""ggml's C functions, from the libggml-cpu that TOKSTEP_GGML_CPU names, or llama-cpp-python's."""

from __future__ import annotations

import ctypes
import functools
import itertools
import logging
import os
import weakref
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

import torch

from bench.case import AbsentError

SPARE_BYTES = 1 << 13  # for the structures of a context with a few tensors
MAX_NODES = 128
SURE_TYPES = 40  # up to MXFP4. ggml does not export its count, and aborts past it.


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Library(NamedTuple):
    handle: ctypes.CDLL  # finds the symbols of the libraries that it links too
    origin: str
    type_count: int


@functools.cache
def library() -> Library:
    if path := os.environ.get("TOKSTEP_GGML_CPU"):
        try:
            handle = ctypes.CDLL(path)
        except OSError as error:
            raise AbsentError(f"TOKSTEP_GGML_CPU cannot be loaded: {error}") from error
        if not hasattr(handle, "ggml_backend_cpu_init"):
            raise AbsentError(f"TOKSTEP_GGML_CPU is {path}, which lacks ggml's CPU back end")
        return Library(handle, os.path.basename(path), SURE_TYPES)
    import llama_cpp

    origin = f"llama-cpp-python {llama_cpp.__version__}"
    return Library(llama_cpp.llama_cpp._lib, origin, llama_cpp.GGML_TYPE_COUNT)


@functools.cache
def function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    return ctypes.CFUNCTYPE(result, *parameters)((f"ggml_{name}", library().handle))


def call(name: str, *pointers: int) -> Any:
    """For the many functions from pointers to a pointer."""
    return function(name, c_void_p, *[c_void_p] * len(pointers))(*pointers)


def node(context: int, name: str, *arguments: Any) -> Any:
    """Plain integers are tensors. Numbers come as ctypes values."""
    types: list[Any] = [c_void_p if isinstance(each, int) else type(each) for each in arguments]
    return function(name, c_void_p, c_void_p, *types)(context, *arguments)


def owned(owner: object, pointer: int | None, free: str) -> int:
    """Frees `pointer` when `owner` goes."""
    if not pointer:
        raise MemoryError("ggml could not allocate")
    weakref.finalize(owner, function(free, None, c_void_p), pointer)
    return pointer


def new_context(owner: object, room: int, holds_data: bool = True) -> int:
    settings = _InitParams(room, None, not holds_data)
    return owned(owner, function("init", c_void_p, _InitParams)(settings), "free")


def new_matrix(context: int, type_name: str, rows: int, width: int, count: int = 1) -> Any:
    name_of = function("type_name", c_char_p, c_int)
    names = [(name_of(number) or b"").lower() for number in range(library().type_count)]
    if type_name.encode() not in names:
        raise AbsentError(f"{library().origin} is not known to have {type_name}")
    number = c_int(names.index(type_name.encode()))
    return node(context, "new_tensor_3d", number, *map(c_int64, (width, rows, count)))


def new_weights(owner: object, buffer_type: int, type_name: str, *shape: int) -> Any:
    """As new_matrix, but in a buffer of its own, which `store` fills."""
    context = new_context(owner, SPARE_BYTES, holds_data=False)
    weights = new_matrix(context, type_name, *shape)
    buffer = call("backend_alloc_ctx_tensors_from_buft", context, buffer_type)
    owned(owner, buffer, "backend_buffer_free")
    return weights


def store(weights: int, blocks: torch.Tensor) -> None:
    logging.getLogger("llama-cpp-python").setLevel(logging.WARNING)  # or each repacking is told
    set_bytes = function("backend_tensor_set", None, c_void_p, c_void_p, c_size_t, c_size_t)
    set_bytes(weights, blocks.data_ptr(), 0, blocks.nbytes)


def new_graph(context: int, last: int) -> Any:
    graph = node(context, "new_graph_custom", c_size_t(MAX_NODES), c_bool(False))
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
        self._device = call("backend_get_device", self._backend)

    def supports(self, operation: int) -> bool:
        ask = function("backend_dev_supports_op", c_bool, c_void_p, c_void_p)
        return bool(ask(self._device, operation))

    def buffer_types(self) -> list[tuple[int, str]]:
        """The plain one, and with words for each, those that repack weights."""
        find = function("backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
        address = find(
            call("backend_dev_backend_reg", self._device), b"ggml_backend_dev_get_extra_bufts"
        )
        listed = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address)(self._device)
        name_of = function("backend_buft_name", c_char_p, c_void_p)
        extra = [
            (t, f"its {name_of(t).decode()} buffer") for t in itertools.takewhile(bool, listed)
        ]
        return [(call("backend_cpu_buffer_type"), ""), *extra]

    def compute(self, graph: int) -> None:
        if status := self._compute(self._backend, graph):
            raise RuntimeError(f"ggml_backend_graph_compute returned {status}")
