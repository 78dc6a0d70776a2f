"""What each operation is timed on, and how a result is judged. To add one, write a module that
fits Operation, list it here, and give a function of its name to each peer that has it."""

from __future__ import annotations

from typing import Any, Protocol

from bench.case import Case
from bench.operations import (
    attention,
    compare,
    experts,
    logprobs,
    matvec,
    route,
    sample,
    softmax,
    topk,
)
from bench.verify import Check


class Operation(Protocol):
    CASES: dict[str, list[str]]  # for "cpu" and "cuda"
    COPIES: bool  # whether the floor writes as much as it reads

    def accepts(self, case: Case) -> bool: ...

    def make_inputs(self, case: Case) -> tuple[Any, ...]:
        """The floor reads the whole storage of the first."""

    def verify(self, check: Check, *inputs: Any) -> None: ...


OPERATIONS: dict[str, Operation] = {
    "topk": topk,
    "softmax": softmax,
    "sample": sample,
    "logprobs": logprobs,
    "compare": compare,
    "matvec": matvec,
    "route": route,
    "experts": experts,
    "attention": attention,
}
