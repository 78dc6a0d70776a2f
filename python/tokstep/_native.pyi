from collections.abc import Callable
from typing import Any

ELEMENTS: tuple[str, ...]  # the dtypes that C knows; elsewhere an element is an index into this
MAX_K: int
TYPES: dict[str, tuple[int, int]]  # those of weights: a block's width and bytes
VERSION: str

def bind(name: str, results: type[tuple[Any, ...]], /) -> Callable[..., Any]:
    """A function of an operation's parameters, in its table's order, and then `out`."""

def parameters(
    name: str, /
) -> list[tuple[str, bool, str | None, str | None, str | None, str, int, bool, bool, int]]:
    """An operation's table, in the form of `torch_ops.Parameter`."""

def devices() -> list[str]: ...
def device_info(gpu: int, /) -> tuple[str, str, str, int, int, int]:
    """The fields of `DeviceInfo`; -1 is the CPU."""

def cpu_info(name: str, threads: int, /) -> tuple[str, str, str, int, int, int]:
    """The same for the device that `set_cpu` would choose."""

def floor(x: Any, out: Any = None, /) -> None:
    """Reads a contiguous array, or copies it to `out`, with the benchmarks' plain kernel."""

def open_gguf(
    path: bytes, /
) -> tuple[
    object,
    list[tuple[bytes, str | None, int, tuple[int, ...], int, int]],
    list[tuple[bytes, int, int, int, int]],
]:
    """Gives what keeps the file open, its tensors and its keys. Each ends in an address and bytes.

    Before those come a tensor's name, type's name and number, and shape; or a key's name, type, and
    count, which is -1 for a single value.
    """

def pack(
    blocks: Any, type: str | None, scales: Any, gpu: int, tier: str | None, memory: Any, /
) -> tuple[object, str, int, int]:
    """Gives packed weights, their type, width and bytes. A tier names a CPU's instruction set."""

def memory_needed(blocks: Any, type: str | None, scales: Any, gpu: int, tier: str | None, /) -> int:
    """The bytes of `memory` that `pack` needs."""

def set_cpu(name: str, threads: int, /) -> None:
    """Takes the C library's name for a CPU device, and -1 for all threads."""
