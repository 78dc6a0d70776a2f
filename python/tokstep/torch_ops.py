"""Every operation as a PyTorch custom op, for torch.compile and torch.export.

Importing this module registers them, which loading an exported program needs.

The ops are made from the native module's tables. Each writes into tensors that the traced code
allocates or the caller gave, so one form serves with and without `out`, and its fake does nothing.
A parameter becomes up to three arguments, of which one is used: a number, a tensor that is read,
and a tensor that is updated. Weights go by their number, which holds only in this process.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import torch
from torch.fx.experimental import symbolic_shapes
from torch.utils import _pytree

from . import _native
from ._libraries import float_name
from ._results import RESULTS
from ._weights import BY_NUMBER, TYPES, Weights

__all__: list[str] = []

_SCHEMA_TYPES = {
    "float": "float",
    "integer": "SymInt",
    "seed": "SymInt",
    "flag": "bool",
    "name": "str",
    "dtype": "str",
    "weights": "SymInt",
}
_BLOCKS = {name: tuple(block) for name, block in TYPES.items()}
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)
_LIBRARY = torch.library.Library("tokstep", "DEF")  # type: ignore[no-untyped-call]


class Parameter(NamedTuple):
    name: str
    is_result: bool
    shape: str | None  # None for a plain value
    dtype: str | None  # None for the first input's, or the `dtype` parameter's
    scalar: str | None  # the kind of plain value that it takes, if any
    letter: str  # the size that this number sets, if any
    written_if: int  # the position of the flag that has it updated, or -1


def _slots(spec: Parameter) -> list[str]:
    """The parameter's arguments in the op's schema."""
    name = spec.name.replace(".", "_")
    if spec.is_result:
        return [f"Tensor({name}!) {name}"]
    slots = [f"{_SCHEMA_TYPES[spec.scalar]}? {name}_number"] if spec.scalar else []
    if spec.shape is not None:
        slots.append(f"Tensor? {name}")
    if spec.written_if >= 0:
        slots.append(f"Tensor({name}!)? {name}_updated")
    return slots


def _wrap_seeds(value: Any) -> Any:
    if isinstance(value, (list, tuple, range)):
        return [_wrap_seeds(item) for item in value]
    return value - 2**64 if value >= 2**63 else value


def _as_number(spec: Parameter, value: Any) -> Any:
    """NumPy's integers as Python's. torch.compile presents them as arrays without axes."""
    if not isinstance(value, (numpy.ndarray, numpy.integer)) or value.ndim:
        return value
    if spec.scalar == "seed":
        return torch.as_tensor(value, device="cpu")  # where a lone seed is read as a number
    if spec.letter and not torch.as_tensor(value).is_floating_point():
        return torch.as_tensor(value).tolist()  # operator.index and int cannot be traced
    return value


def _is_changing(value: Any) -> bool:
    """Whether the compiler has made a float a symbol. An op's float would fix it again."""
    return (
        isinstance(value, float)
        and hasattr(symbolic_shapes, "has_static_value")
        and not symbolic_shapes.has_static_value(value)
    )


def _plain(spec: Parameter, value: Any) -> Any:
    """A value that is no array, in a type that a schema has."""
    if spec.scalar == "weights" and value is not None:
        if not isinstance(value, Weights):
            raise TypeError(f"{spec.name} must be a tokstep.Weights")
        return value._number
    if spec.scalar == "dtype" and value is not None:
        return float_name(value)
    return bool(value) if spec.scalar == "flag" else value


def _spread(spec: Parameter, value: Any, is_updated: bool, first: torch.Tensor) -> list[Any]:
    """The values of the parameter's slots."""
    number = tensor = None
    if spec.scalar == "seed" and isinstance(value, (*_NUMBERS, list, tuple, range)):
        value = _wrap_seeds(value)
    if isinstance(value, torch.Tensor) and spec.shape is not None:
        tensor = value if is_updated or not value.requires_grad else value.detach()
    elif is_updated:
        raise TypeError(f"{spec.name} must be an array to be updated in place")
    elif spec.name == "temperature" and _is_changing(value) and value != 1:
        # dynamic=True makes a symbol even of the default, which should cost no kernel.
        tensor = first.new_ones((), dtype=torch.float32) * value
    elif spec.scalar and (not spec.shape or isinstance(value, _NUMBERS)):
        number = _plain(spec, value)
    elif isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool):
        tensor = torch.full((), value, device=first.device)  # as_tensor would fix its value
    elif value is not None:
        dtype = torch.float32 if spec.dtype == "float32" else None
        tensor = torch.as_tensor(value, dtype=dtype, device=first.device)
        if tensor.numel() == 0 and dtype is None:
            tensor = tensor.int()
    slots = [number] if spec.scalar else []
    if spec.written_if >= 0:
        return [*slots, None, tensor] if is_updated else [*slots, tensor, None]
    return slots if spec.shape is None else [*slots, tensor]


def _sizes(inputs: Sequence[Parameter], values: Sequence[Any]) -> dict[str, Any]:
    """By letter, and the batch's shape under *."""
    first, pattern = values[0], inputs[0].shape
    outer, inner = (pattern or "*").split("*")
    sizes = {"*": first.shape[len(outer) : first.ndim - len(inner)] if pattern else ()}
    if inner:
        sizes[inner[-1]] = first.shape[-1:]
    for position, spec in enumerate(inputs):
        value = values[position]
        if spec.letter:
            sizes[spec.letter] = (value,)
        elif spec.scalar == "weights" and value is not None:  # the last give the result's rows
            sizes["r"], sizes["w"] = value.shape[-2:-1], value.shape[-1:]
        elif spec.name == "type":
            width, size = _BLOCKS.get(value.lower(), (1, 1))  # the op refuses any other
            if inner == "w":
                sizes["b"] = (first.shape[-1] // width * size,)
            else:
                sizes["w"] = (first.shape[-1] * first.element_size() // size * width,)
    return sizes


def _shared_dtype(inputs: Sequence[Parameter], values: Sequence[Any]) -> Any:
    """That of the arrays whose parameters name none."""
    dtype = values[0].dtype
    for position, spec in enumerate(inputs):
        value = values[position]
        if spec.scalar == "dtype" and value is not None:
            return getattr(torch, float_name(value))
        if spec.scalar == "dtype":
            dtype = torch.float32
        elif spec.shape and not spec.dtype and value is not None:
            dtype = value.dtype
    return dtype


def _allocate(result: Parameter, inputs: Sequence[Parameter], values: Sequence[Any]) -> Any:
    sizes = _sizes(inputs, values)
    shape = [size for letter in result.shape or "" for size in sizes[letter]]
    dtype = getattr(torch, result.dtype) if result.dtype else _shared_dtype(inputs, values)
    return values[0].new_empty(shape, dtype=dtype)


def _weights_numbered(number: int) -> Weights:
    weights = BY_NUMBER.get(number)
    if weights is None:
        raise ValueError("weights that were traced no longer exist, or are another process's")
    return weights


def _register(name: str, inputs: Sequence[Parameter], results: Sequence[Parameter]) -> Any:
    direct = _native.bind(name, tuple)
    counts = [len(_slots(spec)) for spec in inputs]

    def run(*slots: Any) -> None:
        values, start = [], 0
        for spec, count in zip(inputs, counts, strict=True):
            used = [slot for slot in slots[start : start + count] if slot is not None]
            if used and spec.scalar == "weights":
                used = [_weights_numbered(used[0])]
            values.append(used[0] if used else None)
            start += count
        direct(*values, slots[start:] if len(results) > 1 else slots[start])

    schema = ", ".join(slot for spec in (*inputs, *results) for slot in _slots(spec))
    torch.library.define(f"tokstep::{name}", f"({schema}) -> ()", lib=_LIBRARY)
    torch.library.impl(f"tokstep::{name}", "default", run, lib=_LIBRARY)
    torch.library.register_fake(f"tokstep::{name}", lambda *slots: None, lib=_LIBRARY)
    return getattr(torch.ops.tokstep, name).default


def _traceable(name: str) -> Callable[..., Any]:
    table = [Parameter(*entry) for entry in _native.parameters(name)]
    inputs = tuple(spec for spec in table if not spec.is_result)
    results = tuple(spec for spec in table if spec.is_result)
    op, result_type = _register(name, inputs, results), RESULTS[name]

    def traced(*arguments: Any) -> Any:
        values = [_as_number(spec, arguments[at]) for at, spec in enumerate(inputs)]
        first, out = values[0], arguments[-1]
        if not isinstance(first, torch.Tensor):
            raise TypeError(f"{inputs[0].name} must be a tensor to be compiled")
        slots = []
        for position, spec in enumerate(inputs):
            is_updated = spec.written_if >= 0 and bool(values[spec.written_if])
            slots += _spread(spec, values[position], is_updated, first)
        given = [None] * len(results) if out is None else [out] if len(results) == 1 else out
        if len(given) != len(results):
            raise ValueError(f"out has {len(given)} entries, but must have {len(results)}")
        made = [
            _allocate(spec, inputs, values) if given[position] is None else given[position]
            for position, spec in enumerate(results)
        ]
        op(*slots, *made)
        return made[0] if len(results) == 1 else result_type(*made)

    return traced


def _name_result_types() -> None:
    """torch.export.save refuses a named tuple that has no registered name."""
    if hasattr(_pytree, "_register_namedtuple"):
        for kind in set(RESULTS.values()) - {tuple} - set(_pytree.SUPPORTED_NODES):
            _pytree._register_namedtuple(kind, serialized_type_name=f"tokstep.{kind.__name__}")


_name_result_types()
TRACED = {name: _traceable(name) for name in RESULTS}
