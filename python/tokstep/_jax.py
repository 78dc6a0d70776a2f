"""JAX's arrays. JAX hides its streams, so a call waits for its inputs and then for its own work.

Results are written into new arrays before anything else can see them.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp

from ._libraries import HOST, Allocate, Hooks, Library, Shape
from ._native import ELEMENTS

# Seeds and offsets have 64 bits, which JAX otherwise drops.
_enable_x64: Any = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]


def _describe(array: Any) -> Any:
    if isinstance(array, jax.core.Tracer):
        raise ValueError("it is being traced; call tokstep outside jax.jit, vmap and grad")
    return array.block_until_ready().__dlpack__()


def _device_of(array: Any) -> Any:
    return next(iter(array.devices()))


def _allocator(like: Any, gpu: int) -> Allocate:
    def allocate(shape: Shape, strides: Shape, dtype: Any) -> Any:
        # A scalar made directly could share its memory with a constant.
        return jnp.zeros(math.prod(shape), dtype, device=_device_of(like)).reshape(shape)

    return allocate


class Jax(Library):
    module = jnp
    dtypes = tuple(jnp.dtype(name) for name in ELEMENTS)

    def hooks(self, array: Any) -> Hooks:
        return Hooks(self.dtypes, _allocator, _describe, lambda gpu: 0, is_synchronous=True)

    def gpu_of(self, array: Any) -> int:
        device = _device_of(array)
        return HOST if device.platform == "cpu" else int(device.local_hardware_id)

    def example_on(self, gpu: int) -> Any:
        if gpu == HOST:
            devices = jax.local_devices(backend="cpu")
        else:
            devices = [d for d in jax.local_devices() if d.platform == "gpu"]
            devices = [d for d in devices if d.local_hardware_id == gpu]
        return jnp.zeros(1, device=devices[0]) if devices else None

    def integers_beside(self, value: Any, name: str, like: Any) -> Any:
        return jax.device_put(super().integers_beside(value, name, like), _device_of(like))

    def upload(self, array: Any, like: Any) -> Any:
        with _enable_x64(True):
            return jax.device_put(array, _device_of(like))

    def cast(self, array: Any, wanted: str) -> Any:
        with _enable_x64(True):
            return super().cast(array, wanted)

    def dense(self, array: Any, shape: Shape) -> Any:
        with _enable_x64(True):
            return super().dense(array, shape)

    def broadcast(self, array: Any, shape: Shape) -> Any:
        return jnp.broadcast_to(array, shape).ravel().reshape(shape)

    def pad(self, logits: Any, width: int) -> Any:
        widths = [(0, 0)] * (logits.ndim - 1) + [(0, width - logits.shape[-1])]
        return jnp.pad(logits, widths, constant_values=-math.inf)

    def fill_from(self, array: Any, column: int, value: int) -> Any:
        return array.at[..., column:].set(value)


JAX = Jax()
