"""ggml's flash attention on the CPU, as llama.cpp decodes with it."""

from __future__ import annotations

import functools
import math
from ctypes import c_float, c_int, c_int64
from typing import Any

import torch

from bench.case import TYPES, Case, Method
from bench.peers import ggml_calls as ggml

SPAN_STEP = 256  # llama.cpp rounds the span up to this, and masks the rest


class _Attention:
    def __init__(self, case: Case, backend: ggml.Backend, cache: torch.Tensor, q: torch.Tensor):
        batch, heads, dim = q.shape
        span = math.ceil(case.width / SPAN_STEP) * SPAN_STEP
        cache = torch.nn.functional.pad(cache, (0, 0, 0, 0, 0, span - case.width))
        mask = torch.zeros(batch, 1, 1, span)
        mask[..., case.width :] = -math.inf
        room = cache.nbytes + mask.nbytes + 8 * q.numel() + 2 * ggml.SPARE_BYTES
        self._context = ggml.new_context(self, room)
        node = functools.partial(ggml.node, self._context)

        inputs = self._tensor(q[:, None], "f32"), *(self._tensor(x, case.type) for x in cache)
        heads_first = (node("permute", x, *map(c_int, (0, 2, 1, 3))) for x in inputs)
        scale_and_biases = map(c_float, (dim**-0.5, 0, 0))
        out = node("flash_attn_ext", *heads_first, self._tensor(mask, "f16"), *scale_and_biases)
        self._out = ggml.view(out, batch * heads, dim, torch.float32).view(q.shape)
        self._backend, self._graph = backend, ggml.new_graph(self._context, out)

    def _tensor(self, values: torch.Tensor, type_name: str) -> Any:
        tensor = ggml.new_matrix(self._context, type_name, 1, values.numel())
        ggml.view(tensor, 1, values.numel(), TYPES[type_name]).view(values.shape).copy_(values)
        return ggml.node(self._context, "reshape_4d", tensor, *map(c_int64, values.shape[::-1]))

    def run(self) -> _Attention:
        self._backend.compute(self._graph)
        return self

    def result(self) -> torch.Tensor:
        return self._out.clone()


def attention(case: Case) -> Method:
    backend = ggml.Backend()
    return Method(
        _Attention.run,
        read=_Attention.result,
        prepare=lambda cache, q: (_Attention(case, backend, cache, q),),
    )
