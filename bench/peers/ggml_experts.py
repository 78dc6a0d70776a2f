"""Routing and the expert layer, as the graphs that llama.cpp builds for them."""

from __future__ import annotations

import ctypes
import functools
import math
from ctypes import c_float, c_int, c_int64, c_size_t
from typing import Any

import torch

from bench.case import AbsentError, Case, Method
from bench.operations.experts import Layer
from bench.operations.route import Router
from bench.peers import ggml_calls as ggml

SPARE_BYTES = 1 << 20  # for a context's own structures


class _Graph:
    """Nodes in a context that has room for so many floats."""

    def __init__(self, floats: int) -> None:
        self.context = ggml.new_context(self, 4 * floats + SPARE_BYTES)
        self.node = functools.partial(ggml.node, self.context)

    def reshape(self, tensor: int, *lengths: int) -> Any:
        """The innermost length comes first."""
        return self.node(f"reshape_{len(lengths)}d", tensor, *map(c_int64, lengths))

    def array(self, values: torch.Tensor) -> Any:
        tensor = ggml.new_matrix(self.context, "f32", *values.shape)
        ggml.view(tensor, len(values), values.shape[1], values.dtype).copy_(values)
        return tensor


class _Routing(_Graph):
    def __init__(self, case: Case, logits: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__(16 * case.rows * case.width)
        router, node, tokens = Router.of(case), self.node, case.rows
        scores = node("sigmoid" if router.is_sigmoid else "soft_max", self.array(logits))
        keys = scores if bias is None else node("add", scores, self.array(bias[None]))
        if router.groups > 1:
            keys = self._keep_best_groups(case, router, keys)
        chosen = node("argsort_top_k", keys, c_int(case.k))
        weights = node("get_rows", self.reshape(scores, 1, case.width, tokens), chosen)
        weights = self.reshape(weights, case.k, tokens)
        weights = node("div", weights, node("sum_rows", weights))
        self._backend, self._graph = ggml.Backend(), ggml.new_graph(self.context, weights)
        self._weights = ggml.view(weights, tokens, case.k, torch.float32)
        self._indices = ggml.view(chosen, tokens, case.width, torch.int32)[:, : case.k]

    def _keep_best_groups(self, case: Case, router: Router, keys: int) -> Any:
        node, size, outer = self.node, case.width // router.groups, (router.groups, case.rows)
        grouped = self.reshape(keys, size, *outer)
        leaders = node("argsort_top_k", grouped, c_int(router.summed))
        values = node("get_rows", self.reshape(grouped, 1, size, *outer), leaders)
        values = node("sum_rows", self.reshape(values, router.summed, *outer))
        winners = node("argsort_top_k", self.reshape(values, *outer), c_int(router.top_groups))
        masks = node("fill", grouped, c_float(-math.inf))
        kept = node("set_rows", masks, node("get_rows", grouped, winners), winners)
        return self.reshape(kept, case.width, case.rows)

    def run(self) -> tuple[torch.Tensor, torch.Tensor]:
        self._backend.compute(self._graph)
        return self._weights, self._indices


def route(case: Case) -> Method:
    if case.type != "f32":
        raise AbsentError("takes only f32 logits")
    return Method(_Routing.run, prepare=lambda *inputs: (_Routing(case, *inputs),))


class _Experts(_Graph):
    """Three stacks in buffers of the given type, and one graph for every call's indices."""

    def __init__(self, case: Case, backend: ggml.Backend, buffer_type: int) -> None:
        tokens, k, width, hidden = case.rows, case.k, case.width, int(case.options["ff"])
        super().__init__(4 * tokens * (k + 1) * (width + hidden))
        node, count = self.node, int(case.options["e"])
        gate, up, down = self._stacks = [
            ggml.new_weights(self, buffer_type, case.type, *shape, count)
            for shape in ((hidden, width), (hidden, width), (width, hidden))
        ]
        ids = ggml.new_matrix(self.context, "i32", tokens, k)
        x = self._x = ggml.new_matrix(self.context, "f32", 1, width, tokens)
        self._weights = ggml.new_matrix(self.context, "f32", k, 1, tokens)
        gates, ups = node("mul_mat_id", gate, x, ids), node("mul_mat_id", up, x, ids)
        outputs = node("mul_mat_id", down, node("swiglu_split", gates, ups), ids)
        terms = node("mul", outputs, self._weights)
        shape = c_int64(width), c_int64(tokens), c_size_t(4 * k * width)
        slots = [node("view_2d", terms, *shape, c_size_t(4 * slot * width)) for slot in range(k)]
        y = functools.reduce(functools.partial(node, "add"), slots)

        self.is_supported = backend.supports(gates) and backend.supports(outputs)
        self._loaded: Layer | None = None
        self._backend, self._graph = backend, ggml.new_graph(self.context, y)
        self._ids = ggml.call("get_data", ids)
        self._y = ggml.view(y, tokens, width, torch.float32)

    def prepare(self, _: torch.Tensor, layer: Layer, indices: torch.Tensor) -> tuple[bytes]:
        if layer is not self._loaded:
            for stack, blocks in zip(self._stacks, layer.stacks, strict=True):
                ggml.store(stack, blocks)
            for tensor, values in (self._x, layer.x), (self._weights, layer.weights):
                ggml.view(tensor, len(values), values.shape[1], torch.float32).copy_(values)
            self._loaded = layer
        return (indices.numpy().tobytes(),)

    def run(self, indices: bytes) -> torch.Tensor:
        ctypes.memmove(self._ids, indices, len(indices))
        self._backend.compute(self._graph)
        return self._y


def experts(case: Case) -> list[Method]:
    backend = ggml.Backend()
    graphs = ((_Experts(case, backend, kind), way) for kind, way in backend.buffer_types())
    return [
        Method(graph.run, way and f"fastest with {way}", prepare=graph.prepare)
        for graph, way in graphs
        if graph.is_supported
    ]
