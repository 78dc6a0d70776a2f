"""The eager peer's formulas under torch.compile, for one static shape."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from bench.case import Case, Method
from bench.operations import OPERATIONS
from bench.operations.route import Router
from bench.peers import pytorch

MAX_COMPILERS = 8


def version(device: torch.device) -> str:
    return str(torch.__version__)


def _compiled(formula: Callable[..., Any]) -> Method:
    torch.compiler.reset()  # or a few shapes would use up its allowance of recompilations
    return Method(torch.compile(formula, fullgraph=True, dynamic=False))


def topk(case: Case) -> Method:
    k = case.k
    return _compiled(lambda logits: pytorch.softmax_then_topk(logits, k))


def softmax(case: Case) -> Method:
    return _compiled(lambda x: x.softmax(-1))


def sample(case: Case) -> Method:
    settings = case.k, case.top_p, case.temperature
    return _compiled(lambda logits: pytorch.draw(logits, *settings))


def logprobs(case: Case) -> Method:
    return _compiled(pytorch.score)


def compare(case: Case) -> Method:
    return _compiled(pytorch.divergence)


def route(case: Case) -> Method:
    router = Router.of(case)
    return _compiled(lambda logits, bias: pytorch.choose(router, logits, bias))


def _compile(case: Case, threads: int) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    torch.set_num_threads(threads)
    with contextlib.suppress(Exception):  # the timed run meets the same error, and reports it
        globals()[case.operation](case).run(*OPERATIONS[case.operation].make_inputs(case))


def prepare(cases: Sequence[Case]) -> None:
    """Fills PyTorch's cache on disk from several processes, before anything is timed."""
    cases = [case for case in cases if case.operation in globals()]
    workers = min(len(cases), (os.cpu_count() or 1) // 2, MAX_COMPILERS)
    if workers > 1:
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_compile, cases, [torch.get_num_threads()] * len(cases)))
