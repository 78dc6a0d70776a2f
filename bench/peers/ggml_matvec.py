"""ggml's matrix product on the CPU, in each layout that ggml has for the weights."""

from __future__ import annotations

import dataclasses
import functools

import torch

from bench.case import Case, Method
from bench.operations.matvec import fits_tq2_0
from bench.peers import ggml_calls as ggml


class _Product:
    """One matrix in a buffer of the given type, and the graph that multiplies it."""

    def __init__(self, case: Case, backend: ggml.Backend, buffer_type: int) -> None:
        self._weights = ggml.new_weights(self, buffer_type, case.type, case.rows, case.width)
        room = 4 * case.tokens * (case.rows + case.width) + ggml.SPARE_BYTES
        context = ggml.new_context(self, room)
        x = ggml.new_matrix(context, "f32", case.tokens, case.width)
        y = ggml.call("mul_mat", context, self._weights, x)
        self._x = ggml.view(x, case.tokens, case.width, torch.float32)
        self._y = ggml.view(y, case.tokens, case.rows, torch.float32)
        self._backend, self._graph = backend, ggml.new_graph(context, y)
        self.is_supported = backend.supports(y)

    def load(self, blocks: torch.Tensor, x: torch.Tensor) -> None:
        ggml.store(self._weights, blocks)
        self._x.copy_(x)

    def run(self) -> _Product:
        self._backend.compute(self._graph)
        return self

    def result(self) -> torch.Tensor:
        return self._y.clone()


def _as_tq2_0(blocks: torch.Tensor) -> torch.Tensor:
    """Q2_0 puts four neighbours in a byte. TQ2_0 puts weights 32 apart, and its scale last."""
    fours = blocks.view(-1, 4, 18)
    source = fours[..., 2:].reshape(-1, 2, 4, 8, 1)
    codes = (source >> torch.tensor([0, 2, 4, 6], dtype=torch.uint8) & 3).flatten(3)
    packed = codes[:, :, 0] | codes[:, :, 1] << 2 | codes[:, :, 2] << 4 | codes[:, :, 3] << 6
    return torch.cat([packed.flatten(1), fours[:, 0, :2]], 1)


def _methods(case: Case, backend: ggml.Backend, is_converted: bool = False) -> list[Method]:
    def prepare(buffer_type: int, blocks: torch.Tensor, x: torch.Tensor) -> tuple[_Product]:
        product = _Product(case, backend, buffer_type)
        product.load(_as_tq2_0(blocks) if is_converted else blocks, x)
        return (product,)

    methods = []
    for buffer_type, way in backend.buffer_types():
        if _Product(case, backend, buffer_type).is_supported:
            ways = [way] * bool(way) + ["the weights as TQ2_0"] * is_converted
            note = f"fastest with {' and '.join(ways)}" if ways else ""
            prepare_here = functools.partial(prepare, buffer_type)
            methods.append(Method(_Product.run, note, _Product.result, prepare_here))
    return methods


def matvec(case: Case) -> list[Method]:
    backend = ggml.Backend()
    methods = _methods(case, backend)
    if fits_tq2_0(case):  # ggml's Q2_0 is scalar on x86
        methods += _methods(dataclasses.replace(case, type="tq2_0"), backend, is_converted=True)
    return methods
