"""Runs one case: verifies each contender, then times those that passed, and the floor."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import torch
from tokstep._native import floor

from bench import timing
from bench.case import WITH_WEIGHTS, AbsentError, Case, Method
from bench.operations import OPERATIONS
from bench.peers import why_absent
from bench.verify import Check, WrongError


def race(case: Case, contenders: dict[str, ModuleType]) -> dict[str, Any]:
    """A case's record. A contender that lacks the operation is not in it."""
    operation = OPERATIONS[case.operation]
    torch.manual_seed(0)
    # Logits have just been written when they are read, but weights and KV caches outgrow any cache.
    rotates_logits = case.device.type == "cuda" and case.operation != "route"
    is_cold = rotates_logits or case.operation in (*WITH_WEIGHTS, "attention")
    slots = timing.rotation(functools.partial(operation.make_inputs, case), is_cold)
    entries: dict[str, dict[str, Any]] = {}
    verified: list[tuple[str, str, timing.Calls]] = []
    for name, module in contenders.items():
        if not hasattr(module, case.operation):
            continue
        try:
            offered: Method | list[Method] = getattr(module, case.operation)(case)
            verified += [
                (name, method.note, _verified(case, method, slots, strict=name == "tokstep"))
                for method in (offered if isinstance(offered, list) else [offered])
            ]
        except AbsentError as error:
            entries[name] = {"absent": str(error)}
        except ImportError as error:
            entries[name] = {"absent": why_absent(error)}
        except WrongError as error:
            entries[name] = {"error": f"wrong: {error}"}
        except Exception as error:  # one peer's failure should not cost the whole run
            entries[name] = {"error": f"{type(error).__name__}: {error}"}

    everyone = [_floor(slots, operation.COPIES), *(calls for _, _, calls in verified)]
    floor_time, *times = timing.time_all(everyone, case.device)
    for (name, note, _), time in zip(verified, times, strict=True):
        if name not in entries or time.us < entries[name]["us"]:
            entries[name] = {"us": round(time.us, 2), "graph": time.graph, "note": note}
    return {"case": case.name, "floor_us": round(floor_time.us, 2), "contenders": entries}


def _verified(case: Case, method: Method, slots: list[timing.Inputs], strict: bool) -> timing.Calls:
    prepared = [method.prepare(*inputs) for inputs in slots]
    check = Check(case, lambda: method.read(method.run(*prepared[-1])), strict)
    OPERATIONS[case.operation].verify(check, *slots[-1])
    return timing.Calls(method.run, prepared)


def _floor(slots: list[timing.Inputs], copies: bool) -> timing.Calls:
    """Reads the whole storage of a slot's first input, or copies it, in steps of 16 bytes."""
    arguments: list[timing.Inputs] = []
    for first, *_ in slots:
        size = first.untyped_storage().nbytes() // 16 * 16
        whole = first.as_strided((size // first.itemsize,), (1,))
        arguments.append((whole, torch.empty_like(whole) if copies else None))
    return timing.Calls(floor, arguments)
