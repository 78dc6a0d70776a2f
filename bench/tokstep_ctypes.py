"""The C interface through ctypes, over PyTorch tensors, for the peer benchmark and tests."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p, sizeof
from pathlib import Path
from typing import Any, TypeVar

import torch

TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 30}
TYPE_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
ALL_THREADS = -1
DeviceName = ctypes.c_char * 32
Struct = TypeVar("Struct", bound=ctypes.Structure)
Field = torch.Tensor | float | None


class DeviceOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("max_isa", c_char_p),
        ("threads", c_int64),
        ("parallel_for", c_void_p),
        ("pool", c_void_p),
    )


class DeviceInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", DeviceName),
        ("isa", ctypes.c_char * 32),
        ("model", ctypes.c_char * 128),
        ("memory_bytes", c_int64),
        ("cache_bytes", c_int64),
        ("processors", c_int32),
        ("backend", c_int32),
    )


class Exec(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_void_p),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("flags", c_uint64),
    )


class TopkArgs(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("logits", c_void_p),
        ("rows", c_int64),
        ("vocab", c_int64),
        ("k", c_int64),
        ("type", c_int32),
        ("temperature", c_float),
        ("indices", c_void_p),
        ("probs", c_void_p),
        ("logits_stride", c_int64),
        ("temperatures", c_void_p),
        ("log", c_int32),
        ("renormalize", c_int32),
        ("lse", c_void_p),
        ("values", c_void_p),
        ("row_max", c_void_p),
        ("row_sum", c_void_p),
    )


class SoftmaxArgs(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("input", c_void_p),
        ("output", c_void_p),
        ("rows", c_int64),
        ("width", c_int64),
        ("type", c_int32),
        ("temperature", c_float),
        ("input_stride", c_int64),
        ("output_stride", c_int64),
        ("temperatures", c_void_p),
        ("lengths", c_void_p),
        ("log", c_int32),
        ("reserved", c_int32),
    )


class FloorArgs(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("input", c_void_p), ("output", c_void_p), ("bytes", c_int64))


class TokstepError(Exception):
    """A call that the library refused, with its message."""


def default_library() -> Path:
    """TOKSTEP_LIBRARY, or else the library that `make` builds."""
    built = Path(__file__).resolve().parents[1] / "build" / "libtokstep.so"
    return Path(os.environ.get("TOKSTEP_LIBRARY") or built)


class Library:
    def __init__(self, path: Path) -> None:
        try:
            self.c = ctypes.CDLL(str(path.resolve()))
        except OSError as error:
            raise TokstepError(f"cannot load the library; has `make` run? {error}") from error
        self.c.tks_last_error.restype = c_char_p
        self.c.tks_device_list.restype = c_size_t

    def check(self, status: int) -> None:
        if status:
            raise TokstepError(self.c.tks_last_error().decode())

    def struct(self, kind: type[Struct], name: str, **fields: Field) -> Struct:
        """A struct with the defaults of tks_NAME_init. A tensor stands for its address."""
        unknown = fields.keys() - {field[0] for field in kind._fields_}
        if unknown:
            raise TypeError(f"{kind.__name__} has no field {min(unknown)}")
        made = kind()
        self.c[f"tks_{name}_init"](byref(made), c_size_t(sizeof(made)))
        for field, value in fields.items():
            setattr(made, field, value.data_ptr() if isinstance(value, torch.Tensor) else value)
        return made

    def device_names(self) -> list[str]:
        names = (DeviceName * self.c.tks_device_list(None, c_size_t(0)))()
        self.c.tks_device_list(names, c_size_t(len(names)))
        return [name.value.decode() for name in names]

    def convert(self, source: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        source = source.contiguous()
        result = torch.empty(source.shape, dtype=dtype)
        output = c_void_p(result.data_ptr()), TYPES[dtype]
        given = c_void_p(source.data_ptr()), TYPES[source.dtype]
        self.check(self.c.tks_convert(*output, *given, c_int64(source.numel())))
        return result


class Device:
    """An open device. Each operation returns a call, to run once or many times.

    Matrices are two-dimensional with contiguous rows. Keywords are fields of the argument struct.
    """

    def __init__(self, library: Library, name: str, threads: int = ALL_THREADS) -> None:
        self.library = library
        self.handle = c_void_p()
        options = library.struct(DeviceOptions, "device_options", threads=threads)
        library.check(library.c.tks_device_open(name.encode(), byref(options), byref(self.handle)))
        info = DeviceInfo()
        library.check(
            library.c.tks_device_get_info(self.handle, byref(info), c_size_t(sizeof(info)))
        )
        self.name: str = info.name.decode()
        self.model: str = info.model.decode()
        self.torch = torch.device(self.name if self.name.startswith("cuda") else "cpu")

    def close(self) -> None:
        self.library.c.tks_device_close(self.handle)
        self.handle = c_void_p()

    def topk(self, logits: torch.Tensor, k: int, **fields: Field) -> Callable[[], None]:
        rows, vocab = logits.shape
        shape = {"rows": rows, "vocab": vocab, "k": k, "logits_stride": logits.stride(0)}
        return self._bind(
            TopkArgs, "topk", logits=logits, type=TYPES[logits.dtype], **shape, **fields
        )

    def softmax(self, x: torch.Tensor, out: torch.Tensor, **fields: Field) -> Callable[[], None]:
        rows, width = x.shape
        shape = {"rows": rows, "width": width, "type": TYPES[x.dtype]}
        strides = {"input_stride": x.stride(0), "output_stride": out.stride(0)}
        return self._bind(SoftmaxArgs, "softmax", input=x, output=out, **shape, **strides, **fields)

    def floor(self, x: torch.Tensor, out: torch.Tensor | None = None) -> Callable[[], None]:
        """Reads or copies a contiguous tensor's bytes, rounded down to a multiple of 16."""
        size = x.numel() * x.element_size() // 16 * 16
        return self._bind(FloorArgs, "floor", input=x, output=out, bytes=size)

    def _bind(
        self, kind: type[ctypes.Structure], operation: str, **fields: Field
    ) -> Callable[[], None]:
        library = self.library
        args, needed = library.struct(kind, operation, **fields), c_size_t()
        ask = library.c[f"tks_{operation}_workspace"]
        library.check(ask(self.handle, byref(args), byref(needed)))
        workspace = torch.zeros(needed.value, dtype=torch.uint8, device=self.torch)
        is_cuda = self.torch.type == "cuda"
        context = library.struct(
            Exec,
            "exec",
            device=self.handle.value,
            stream=torch.cuda.current_stream(self.torch).cuda_stream if is_cuda else None,
            workspace=workspace,
            workspace_bytes=needed.value,
        )
        run, pointers = library.c[f"tks_{operation}"], (byref(context), byref(args))

        def call(_kept_alive: Any = (workspace, fields)) -> None:
            library.check(run(*pointers))

        return call
