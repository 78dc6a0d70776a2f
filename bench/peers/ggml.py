"""ggml's CPU operations and llama.cpp's sampler chain, from the libraries of llama-cpp-python.

Install that from source, as pip does by default, so that ggml is built for this processor.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from ctypes import c_int
from typing import Any

import numpy as np
import torch

from bench.case import AbsentError, Case, Method
from bench.peers import ggml_calls as ggml
from bench.peers.ggml_attention import attention as attention
from bench.peers.ggml_experts import experts as experts
from bench.peers.ggml_experts import route as route
from bench.peers.ggml_matvec import matvec as matvec

F32 = 0
CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


def version(device: torch.device) -> str:
    if device.type != "cpu":
        raise AbsentError("this benchmark drives only its CPU back end")
    own = ggml.function("version", ctypes.c_char_p)().decode()
    return f"{own} ({ggml.library().origin})"


class _Graph:
    """soft_max, then top_k if the case has a k. Both take only f32."""

    def __init__(self, case: Case) -> None:
        room = 12 * case.rows * case.width + 4 * case.rows * case.k + (1 << 20)
        context = ggml.new_context(self, room)
        self._backend = ggml.Backend()
        node = functools.partial(ggml.node, context)
        last = ggml.new_matrix(context, case.type, case.rows, case.width)
        self._input = ggml.view(last, case.rows, case.width, case.dtype)
        if case.dtype != torch.float32:
            last = node("cast", last, c_int(F32))
        last = node("soft_max", last)
        self.probs = ggml.view(last, case.rows, case.width, torch.float32)
        if case.k:
            last = node("top_k", last, c_int(case.k))
            self.indices = ggml.view(last, case.rows, case.k, torch.int32)

        self._graph = ggml.new_graph(context, last)
        self._loaded: torch.Tensor | None = None

    def run(self, x: torch.Tensor) -> _Graph:
        if x is not self._loaded:  # so the copy is not timed
            self._input.copy_(x)
            self._loaded = x
        self._backend.compute(self._graph)
        return self


def topk(case: Case) -> Method:
    return Method(
        _Graph(case).run,
        "indices alone, in no promised order",
        read=lambda graph: (graph.probs.gather(1, graph.indices.long()), graph.indices),
    )


def softmax(case: Case) -> Method:
    note = "" if case.dtype == torch.float32 else "converts to f32, and writes f32"
    return Method(_Graph(case).run, note, read=lambda graph: graph.probs)


def sample(case: Case) -> Method:
    """Top-k goes first, as in llama.cpp, which is faster and gives the same distribution."""
    import llama_cpp

    chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
    for link in (
        llama_cpp.llama_sampler_init_top_k(case.k),
        llama_cpp.llama_sampler_init_temp(case.temperature),
        llama_cpp.llama_sampler_init_top_p(case.top_p, 1),
        llama_cpp.llama_sampler_init_dist(0),
    ):
        llama_cpp.llama_sampler_chain_add(chain, link)
    ids, candidates = np.arange(case.width, dtype=np.int32), np.zeros(case.width, CANDIDATE)
    pointer = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
    tokens = np.zeros(case.rows, np.int64)

    def draw(logits: torch.Tensor) -> Any:
        for row, values in enumerate(logits.float().numpy()):
            candidates["id"], candidates["logit"] = ids, values
            listed = llama_cpp.llama_token_data_array(pointer, case.width, -1, False)
            llama_cpp.llama_sampler_apply(chain, ctypes.byref(listed))
            tokens[row] = candidates["id"][listed.selected]
        return tokens

    weakref.finalize(draw, llama_cpp.llama_sampler_free, chain)
    note = "llama.cpp's sampler chain, on one thread; NumPy fills its list of candidates"
    return Method(draw, note, read=torch.from_numpy)
