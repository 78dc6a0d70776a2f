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

Spread = Callable[[Any, torch.Tensor], tuple[Any, ...]]


class Parameter(NamedTuple):
    name: str
    is_result: bool
    shape: str | None  # None for a plain value
    dtype: str | None  # None for the first input's, or the `dtype` parameter's
    scalar: str | None  # the kind of plain value that it takes, if any
    letter: str  # the size that this number sets, if any
    written_if: int  # the position of the flag that has it updated, or -1
    is_updated: bool  # whatever the flags
    is_like_first: bool  # a result that has the first input's dtype unless told another
    same_type_as: int  # the position of the array whose dtype it has, or -1


def _slots(spec: Parameter) -> list[str]:
    """The parameter's arguments in the op's schema."""
    name = spec.name.replace(".", "_")
    if spec.is_result:
        return [f"Tensor({name}!) {name}"]
    if spec.is_updated:
        return [f"Tensor({name}!)? {name}"]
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


def _number_of(name: str, weights: Any) -> int:
    if not isinstance(weights, Weights):
        raise TypeError(f"{name} must be a tokstep.Weights")
    return weights._number


def _converter(spec: Parameter) -> Callable[[Any], Any] | None:
    """What gives a plain value a type that a schema has, if it needs one."""
    if spec.scalar == "weights":
        return lambda weights: _number_of(spec.name, weights)
    return float_name if spec.scalar == "dtype" else bool if spec.scalar == "flag" else None


def _as_tensor(value: Any, dtype_name: str | None, first: torch.Tensor) -> torch.Tensor:
    if isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool):
        return torch.full((), value, device=first.device)  # as_tensor would fix its value
    dtype = torch.float32 if dtype_name == "float32" else None
    tensor = torch.as_tensor(value, dtype=dtype, device=first.device)
    return tensor.int() if tensor.numel() == 0 and dtype is None else tensor


def _spreader(spec: Parameter) -> Spread:
    """Gives the slots of a parameter whose value is not None."""
    name, dtype_name, convert = spec.name, spec.dtype, _converter(spec)
    is_seed, is_temperature = spec.scalar == "seed", name == "temperature"
    before, after = (None,) * bool(spec.scalar), (None,) * (spec.written_if >= 0)

    def array(value: Any, first: torch.Tensor) -> tuple[Any, ...]:
        if isinstance(value, torch.Tensor):
            return (*before, value.detach() if value.requires_grad else value, *after)
        return (*before, _as_tensor(value, dtype_name, first), *after)

    def number_or_array(value: Any, first: torch.Tensor) -> tuple[Any, ...]:
        if is_seed and isinstance(value, (*_NUMBERS, list, tuple, range)):
            value = _wrap_seeds(value)
        if is_temperature and _is_changing(value) and value != 1:
            # dynamic=True makes a symbol even of the default, which should cost no kernel.
            value = first.new_ones((), dtype=torch.float32) * value
        return (value, None, *after) if isinstance(value, _NUMBERS) else array(value, first)

    def updated(value: Any, first: torch.Tensor) -> tuple[Any, ...]:
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{name} must be an array to be updated in place")
        return (value,)

    if spec.is_updated:
        return updated
    if spec.shape is not None:
        return number_or_array if spec.scalar else array
    if convert:
        return lambda value, first: (convert(value),)
    return lambda value, first: (value,)


def _block_sizes(first: torch.Tensor, inner: str, type_name: str) -> dict[str, Any]:
    width, size = _BLOCKS.get(type_name.lower(), (1, 1))  # the op refuses any other
    if inner == "w":
        return {"b": (first.shape[-1] // width * size,)}
    return {"w": (first.shape[-1] * first.element_size() // size * width,)}


def _cache_sizes(cache: Any, letters: str) -> dict[str, Any]:
    """Its slots and its head size, which are all that results take from it."""
    if not isinstance(cache, torch.Tensor):
        raise TypeError("a cache must be a tensor to be compiled")
    width, size = _BLOCKS["q8_0"] if cache.dtype == torch.uint8 else (1, 1)
    return {letters[1]: cache.shape[1:2], letters[3]: (cache.shape[-1] // size * width,)}


def _step_sizes(values: Sequence[Any]) -> dict[str, Any]:
    lengths, _, tokens, rows = values[:4]
    return {"n": lengths.shape[:1], "r": (lengths.shape[0] * tokens if rows is None else rows,)}


def _sizer(inputs: Sequence[Parameter]) -> Callable[[Sequence[Any]], dict[str, Any]]:
    """Gives a call's sizes by letter, and its batch's shape under *."""
    pattern = inputs[0].shape
    if pattern == "n":
        return _step_sizes
    outer, inner = (pattern or "*").split("*")
    numbers = tuple((at, spec.letter) for at, spec in enumerate(inputs) if spec.letter)
    weights = tuple(at for at, spec in enumerate(inputs) if spec.scalar == "weights")
    types = tuple(at for at, spec in enumerate(inputs) if spec.name == "type")
    shapes = (spec.shape or "" for spec in inputs)
    caches = tuple((at, letters) for at, letters in enumerate(shapes) if letters.startswith("psg"))

    def sizes_of(values: Sequence[Any]) -> dict[str, Any]:
        shape = values[0].shape
        sizes = {"*": shape[len(outer) : len(shape) - len(inner)] if pattern else ()}
        if inner:
            sizes[inner[-1]] = shape[-1:]
        if len(inner) > 1:
            sizes[inner[0]] = shape[-2:-1]
        for at, letters in caches:
            if values[at] is not None:
                sizes.update(_cache_sizes(values[at], letters))
        for at, letter in numbers:
            sizes[letter] = (values[at],)
        for at in weights:  # the last give the result's rows
            if values[at] is not None:
                sizes["r"], sizes["w"] = values[at].shape[-2:-1], values[at].shape[-1:]
        for at in types:
            sizes.update(_block_sizes(values[0], inner, values[at]))
        return sizes

    return sizes_of


def _allocator(result: Parameter, inputs: Sequence[Parameter]) -> Callable[..., torch.Tensor]:
    """A result with no dtype of its own has `dtype`, or else that of the arrays that share it."""
    letters, own = result.shape or "", getattr(torch, result.dtype or "", None)
    named = tuple(at for at, spec in enumerate(inputs) if spec.scalar == "dtype")
    sharing = tuple(at for at, spec in enumerate(inputs) if spec.shape and not spec.dtype)
    is_f32_by_default = bool(named) and not result.is_like_first

    def shared_dtype(values: Sequence[Any]) -> Any:
        if named and values[named[0]] is not None:
            return getattr(torch, float_name(values[named[0]]))
        for at in sharing:
            if values[at] is not None:
                return values[at].dtype
        return torch.float32 if is_f32_by_default else values[0].dtype

    def allocate(values: Sequence[Any], sizes: dict[str, Any]) -> Any:
        shape = [size for letter in letters for size in sizes[letter]]
        if result.same_type_as >= 0:
            return values[result.same_type_as].new_empty(shape)
        return values[0].new_empty(shape, dtype=shared_dtype(values) if own is None else own)

    return allocate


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
        direct(*values, slots[start] if len(results) == 1 else slots[start:])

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
    # The compiler is slow to interpret Python, so all that the table decides is decided here.
    count, sizes_of = len(results), _sizer(inputs)
    allocators = tuple(_allocator(spec, inputs) for spec in results)
    integers = tuple(at for at, spec in enumerate(inputs) if spec.letter or spec.scalar == "seed")
    steps = tuple((_spreader(spec), len(_slots(spec)), spec.written_if) for spec in inputs)

    def traced(*arguments: Any) -> Any:
        values, out = list(arguments[:-1]), arguments[-1]  # PyTorch 2.11 traces *values as a tuple
        first = values[0]
        if not isinstance(first, torch.Tensor):
            raise TypeError(f"{inputs[0].name} must be a tensor to be compiled")
        for at in integers:
            values[at] = _as_number(inputs[at], values[at])
        slots: list[Any] = []
        for at, (spread, width, written_if) in enumerate(steps):
            value = values[at]
            if written_if >= 0 and values[written_if]:
                if not isinstance(value, torch.Tensor):
                    raise TypeError(f"{inputs[at].name} must be an array to be updated in place")
                slots += (None,) * (width - 1) + (value,)
            else:
                slots += (None,) * width if value is None else spread(value, first)
        if not count:
            return op(*slots)
        given = [None] * count if out is None else [out] if count == 1 else out
        if len(given) != count:
            raise ValueError(f"out has {len(given)} entries, but must have {count}")
        sizes = sizes_of(values)
        made = [
            allocate(values, sizes) if given[at] is None else given[at]
            for at, allocate in enumerate(allocators)
        ]
        op(*slots, *made)
        return made[0] if count == 1 else result_type(*made)

    return traced


def _name_result_types() -> None:
    """torch.export.save refuses a named tuple that has no registered name."""
    if hasattr(_pytree, "_register_namedtuple"):
        for kind in set(RESULTS.values()) - {tuple} - set(_pytree.SUPPORTED_NODES):
            _pytree._register_namedtuple(kind, serialized_type_name=f"tokstep.{kind.__name__}")


_name_result_types()
TRACED = {name: _traceable(name) for name in RESULTS}
