"""Which devices there are, and how the CPU is used. An array's own place decides where it runs."""

from __future__ import annotations

import operator
import re
from typing import NamedTuple

from . import _native

_ALL_THREADS = -1
_cpu = "cpu"
_threads = _ALL_THREADS


class DeviceInfo(NamedTuple):
    name: str  # as in `devices()`
    isa: str  # the code that runs: "avx512", "compute_90"
    model: str
    processors: int  # threads in use on a CPU, multiprocessors on a GPU
    memory_bytes: int
    cache_bytes: int  # the last level; 0 if unknown


def devices() -> list[str]:
    """The devices that this package can use here, best first: ["cuda:0", "cpu:avx2", ...]."""
    return [name for name in _native.devices() if not name.startswith("vulkan")]


def parse_device(device: object) -> tuple[int, str | None]:
    """The GPU or -1, and the device's name if it is a CPU's instruction set."""
    if re.fullmatch(r"vulkan(:.*)?", str(device)):
        raise ValueError(
            f'device is "{device}", but no array library holds Vulkan memory; '
            "use cpu or cuda, or Vulkan from C"
        )
    # JAX and PyTorch number their CPU devices, which are all the host.
    match = re.fullmatch(r"cpu(?::[0-9]+|(:.*))?|cuda(?::([0-9]{1,4}))?", str(device))
    if not match:
        raise ValueError(f'device is "{device}", but must be cpu, cpu:ISA, cuda or cuda:N')
    return -1 if match[0].startswith("cpu") else int(match[2] or 0), match[0] if match[1] else None


def device_info(device: object = "cpu") -> DeviceInfo:
    """Describes what runs the arrays on "cpu", "cuda" or "cuda:N", or an entry of `devices()`.

    A torch.device will do.
    """
    gpu, tier = parse_device(device)
    return DeviceInfo(*(_native.cpu_info(tier, _threads) if tier else _native.device_info(gpu)))


def get_num_threads() -> int:
    """The most threads that one call on the CPU uses."""
    return device_info().processors


def set_num_threads(threads: int | None) -> None:
    """Sets that for the process. None restores OpenMP's default. A forked child always uses 1."""
    global _threads
    count = _ALL_THREADS if threads is None else operator.index(threads)
    if threads is not None and not 1 <= count <= 1024:
        raise ValueError(f"threads is {count}, but must be from 1 to 1024")
    _native.set_cpu(_cpu, count)
    _threads = count


def set_isa(isa: str | None) -> None:
    """Runs the CPU on "avx512", "avx2", "neon" or "reference". None is the best allowed.

    TOKSTEP_ISA caps that.
    """
    global _cpu
    name = "cpu" if isa is None else f"cpu:{isa}"
    _native.set_cpu(name, _threads)
    _cpu = name
