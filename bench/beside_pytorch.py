#!/usr/bin/env python3
"""Times tokstep's CPU kernels beside PyTorch and beside a plain read or copy, in one run.

Both get the same input and preallocated outputs. For top-k, PyTorch runs softmax and then topk in
the input's type. The three take turns; a figure is the median of its turns' medians.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import oracle
import torch
from tokstep_ctypes import TYPE_NAMES, Device, Library, TokstepError, default_library

TURNS = 5
TURN_SECONDS = 0.03
# Where PyTorch brings its own OpenMP, the other pool's threads spin for a while after their turn.
SETTLE_SECONDS = 0.02


class Case(NamedTuple):
    rows: int
    width: int
    dtype: torch.dtype
    k: int | None = None  # softmax, without one

    @property
    def name(self) -> str:
        shape, kind = f"{self.rows}x{self.width}", TYPE_NAMES[self.dtype]
        return f"topk/{shape}/k{self.k}/{kind}" if self.k else f"softmax/{shape}/{kind}"


CASES = (
    Case(1, 151936, torch.float32, 50),
    Case(32, 128256, torch.bfloat16, 50),
    Case(512, 50257, torch.float32, 256),
    Case(256, 151936, torch.float32, 50),
    Case(16, 128256, torch.float32, 2048),
    Case(4096, 128, torch.float32, 8),
    Case(16384, 8, torch.float32),
    Case(4096, 64, torch.float32),
    Case(4096, 128, torch.bfloat16),
    Case(256, 1024, torch.float32),
    Case(4, 8288, torch.float32),
    Case(1, 151936, torch.float32),
    Case(32, 151936, torch.float32),
    Case(32768, 1024, torch.float32),
    Case(256, 131072, torch.float32),
    Case(1, 1 << 25, torch.float32),
    Case(4096, 4096, torch.bfloat16),
    Case(256, 50257, torch.bfloat16),
    Case(256, 32768, torch.float16),
)


class Contenders(NamedTuple):
    tokstep: Callable[[], object]
    pytorch: Callable[[], object]
    floor: Callable[[], object]


def sample_rows(x: torch.Tensor) -> torch.Tensor:
    """Up to 16 rows to verify, from the first to the last."""
    return x[torch.linspace(0, len(x) - 1, min(len(x), 16)).round().long()]


def verified_topk(device: Device, logits: torch.Tensor, k: int) -> Contenders:
    indices = torch.full((len(logits), k), -1, dtype=torch.int32)
    probs = torch.full((len(logits), k), torch.nan)
    ours = device.topk(logits, k, indices=indices, probs=probs)
    ours()
    sample = sample_rows(logits).double()
    best = oracle.best_indices(sample, k)
    if not torch.equal(sample_rows(indices), best):
        raise AssertionError("the indices are not those of a stable sort")
    oracle.require_close("probs", sample_rows(probs), sample.softmax(-1).gather(1, best.long()))

    softmax = torch.empty_like(logits)
    selected = torch.empty_like(probs, dtype=logits.dtype), indices.long()
    return Contenders(
        ours,
        lambda: torch.topk(torch.softmax(logits, -1, out=softmax), k, out=selected),
        device.floor(logits),
    )


def verified_softmax(device: Device, x: torch.Tensor) -> Contenders:
    out = torch.full_like(x, torch.nan)
    ours = device.softmax(x, out)
    ours()
    oracle.require_close("output", sample_rows(out), sample_rows(x).double().softmax(-1))
    return Contenders(ours, lambda: torch.softmax(x, -1, out=out), device.floor(x, out))


def call_times(call: Callable[[], object], seconds: float) -> list[float]:
    """The microseconds of each call in a run of at least one."""
    times: list[float] = []
    before = start = time.perf_counter()
    while not times or before - start < seconds:
        call()
        after = time.perf_counter()
        times.append((after - before) * 1e6)
        before = after
    return times


def race(calls: Sequence[Callable[[], object]]) -> list[float]:
    turns: list[list[float]] = [[] for _ in calls]
    for _ in range(TURNS):
        for call, medians in zip(calls, turns, strict=True):
            call_times(call, SETTLE_SECONDS)
            medians.append(statistics.median(call_times(call, TURN_SECONDS)))
    return [statistics.median(medians) for medians in turns]


def report(device: Device, case: Case, as_json: bool) -> None:
    x = torch.randn(case.rows, case.width).mul_(3).to(case.dtype)
    try:
        contenders = verified_topk(device, x, case.k) if case.k else verified_softmax(device, x)
    except AssertionError as error:
        sys.exit(f"{case.name} is wrong on {device.name}: {error}")
    us, pytorch_us, floor_us = race(contenders)
    if as_json:
        where = {"case": case.name, "device": device.name, "threads": torch.get_num_threads()}
        times = {"us": us, "pytorch_us": pytorch_us, "floor_us": floor_us}
        line = json.dumps(where | {key: round(value, 2) for key, value in times.items()})
    else:
        moved = x.numel() * x.element_size() * (1 if case.k else 2)
        line = (
            f"| `{case.name}` | {us:.1f} | {pytorch_us:.1f} | {pytorch_us / us:.2f} "
            f"| {moved / us / 1e3:.1f} | {floor_us:.1f} | {floor_us / us:.0%} |"
        )
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases that begin with one of these")
    parser.add_argument("--library", type=Path, default=default_library(), metavar="PATH")
    parser.add_argument("--threads", type=int, default=2, help="for both (default: 2)")
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cpu:ISA")
    parser.add_argument("--json", action="store_true", help="one object a line")
    options = parser.parse_args()
    if options.device.partition(":")[0] != "cpu":
        parser.error(f"--device is {options.device}, but must be cpu or cpu:ISA")
    if options.threads < 1:
        parser.error(f"--threads is {options.threads}, but must be at least 1")
    for name in options.names:
        if not any(case.name.startswith(name) for case in CASES):
            parser.error(f"no case begins with {name}")
    try:
        device = Device(Library(options.library), options.device, options.threads)
    except TokstepError as error:
        parser.error(str(error))

    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    if not options.json:
        peer = f"PyTorch {torch.__version__} ({torch.backends.cpu.get_cpu_capability()})"
        print(f"{device.name} beside {peer} on {device.model}; threads: {options.threads}\n")
        print("| Case | tokstep, µs | PyTorch, µs | Speed-up | GB/s | Floor, µs | Of the floor |")
        print("|---|--:|--:|--:|--:|--:|--:|")
    for case in CASES:
        if case.name.startswith(tuple(options.names) or ""):
            report(device, case, options.json)
    device.close()


if __name__ == "__main__":
    main()
