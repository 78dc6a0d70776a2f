"""Microseconds per call.

On a GPU: the median over replays of a CUDA graph of back-to-back calls, whose inputs rotate through
at least 200 MB. On a CPU: contenders take turns; the median of each one's turns. Weights and KV
caches rotate there too, through several times the processor's cache.
"""

from __future__ import annotations

import itertools
import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import tokstep
import torch

Inputs = tuple[Any, ...]
Run = Callable[..., Any]

ROTATION_BYTES = 200 << 20
ROTATION_CACHES = 4
MAX_SLOTS = 4096
MIN_GRAPH_CALLS = 20
MIN_SAMPLES, GOOD_SAMPLES, GOOD_SECONDS, MAX_SECONDS = 3, 11, 0.06, 0.5

TURNS = 5
TURN_SECONDS = 0.03
# Where a peer brings its own OpenMP, the other pool's threads spin for a while after their turn.
SETTLE_SECONDS = 0.02


class Timing(NamedTuple):
    us: float
    graph: bool = False


class Calls(NamedTuple):
    run: Run
    slots: list[Inputs]  # its arguments, which take turns


def rotation(make_inputs: Callable[[], Inputs], is_cold: bool) -> list[Inputs]:
    first = make_inputs()
    cache_bytes = 0 if first[0].is_cuda else tokstep.device_info("cpu").cache_bytes
    total = max(ROTATION_BYTES, ROTATION_CACHES * cache_bytes)
    count = min(math.ceil(total / first[0].untyped_storage().nbytes()), MAX_SLOTS) if is_cold else 1
    return [first, *(make_inputs() for _ in range(count - 1))]


def time_all(contenders: Sequence[Calls], device: torch.device) -> list[Timing]:
    if device.type == "cuda":
        return [_time_on_gpu(*calls) for calls in contenders]
    turns: list[list[float]] = [[] for _ in contenders]
    cycles = [itertools.cycle(calls.slots) for calls in contenders]
    for _ in range(TURNS):
        for (run, _), slots, medians in zip(contenders, cycles, turns, strict=True):
            settling = _call_times(run, slots, SETTLE_SECONDS)
            is_slow = settling[0] > 10 * TURN_SECONDS * 1e6
            times = settling if is_slow else _call_times(run, slots, TURN_SECONDS)
            medians.append(statistics.median(times))
    return [Timing(statistics.median(medians)) for medians in turns]


def _call_times(run: Run, slots: Iterator[Inputs], seconds: float) -> list[float]:
    """The microseconds of each call in a run of at least one."""
    times: list[float] = []
    before = start = time.perf_counter()
    while not times or before - start < seconds:
        run(*next(slots))
        after = time.perf_counter()
        times.append((after - before) * 1e6)
        before = after
    return times


def _time_on_gpu(run: Run, slots: list[Inputs]) -> Timing:
    """The current stream must not be the default one."""
    calls = len(slots) * math.ceil(MIN_GRAPH_CALLS / len(slots))
    results: list[Any] = [None] * len(slots)  # held, so that the outputs rotate as well

    def queue_calls() -> None:
        for call in range(calls):
            slot = call % len(slots)
            results[slot] = None
            results[slot] = run(*slots[slot])

    graph = _capture(queue_calls) if _never_waits(run, slots[0]) else None
    replay = graph.replay if graph else queue_calls
    replay()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    samples: list[float] = []
    while not _is_enough(samples):
        start.record()
        replay()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / 1e3)
    return Timing(statistics.median(samples) / calls * 1e6, graph is not None)


def _is_enough(samples: list[float]) -> bool:
    if len(samples) >= GOOD_SAMPLES:
        return sum(samples) >= GOOD_SECONDS
    return len(samples) >= MIN_SAMPLES and sum(samples) >= MAX_SECONDS


def _never_waits(run: Run, inputs: Inputs) -> bool:
    """Asked first, since a capture that fails can leave PyTorch's generator unusable."""
    run(*inputs)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        run(*inputs)
    except RuntimeError:
        return False
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return True


def _capture(queue_calls: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            queue_calls()
    except RuntimeError:
        return None
    return graph
