"""A case, as its name describes it, and what a contender offers for it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tokstep
import torch

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_NAME = re.compile(r"(\w+)/([1-9]\d*)x([1-9]\d*)((?:/[a-z][\w.-]*)+)")
_ATTENTION = re.compile(r"attention/b(\d+)/([\w-]+)/(\d+)/(\w+)")
_OPTION = re.compile(r"([a-z]+)(\d+(?:\.\d+)?)?")
WITH_WEIGHTS = ("matvec", "experts")


@dataclass(frozen=True)
class Case:
    """Named as in `tokstep bench`: sample/64x151936/k50-p0.9-t0.8/f32.

    In attention/b32/h32-kv8-d128/4096/f16, the batch counts as rows and the span as the width.
    """

    name: str
    operation: str
    rows: int
    width: int
    options: dict[str, float]
    type: str  # of the logits, the weights or the cache
    device: torch.device

    @staticmethod
    def parse(name: str, device: torch.device) -> Case | None:
        match = _NAME.fullmatch(_ATTENTION.sub(r"attention/\1x\3/\2/\4", name))
        if not match:
            return None
        operation, rows, width, rest = match.groups()
        *listed, type_name = rest[1:].split("/")
        if operation == "route" and type_name not in TYPES:
            listed, type_name = [*listed, type_name], "f32"
        if type_name not in (tokstep.TYPES if operation in WITH_WEIGHTS else TYPES):
            return None
        options = {}
        for part in (part for parts in listed for part in parts.split("-")):
            option = _OPTION.fullmatch(part)
            if not option or not (option[2] or operation == "route"):  # which alone has plain words
                return None
            options[option[1]] = float(option[2] or 1)
        return Case(name, operation, int(rows), int(width), options, type_name, device)

    @property
    def dtype(self) -> torch.dtype:
        """Only a float type has one."""
        return TYPES[self.type]

    @property
    def tokens(self) -> int:
        return int(self.options.get("m", 1))

    @property
    def k(self) -> int:
        return int(self.options.get("k", 0))

    @property
    def top_p(self) -> float:
        return self.options.get("p", 1.0)

    @property
    def temperature(self) -> float:
        return self.options.get("t", 1.0)

    def random_logits(self, *leading: int) -> torch.Tensor:
        """3 times a standard normal."""
        shape = (*leading, self.rows, self.width)
        return torch.empty(shape, dtype=self.dtype, device=self.device).normal_(std=3)


def _unchanged(results: Any) -> Any:
    return results


def _as_given(*inputs: Any) -> tuple[Any, ...]:
    return inputs


@dataclass(frozen=True)
class Method:
    """One contender's way to do a case."""

    run: Callable[..., Any]  # takes what `prepare` returns; this alone is timed
    note: str = ""  # how its work differs from tokstep's
    read: Callable[[Any], Any] = _unchanged  # turns what `run` returns into what `verify` takes
    prepare: Callable[..., tuple[Any, ...]] = _as_given  # from the inputs: packs weights, say


class AbsentError(Exception):
    """A peer cannot run here, and why."""
