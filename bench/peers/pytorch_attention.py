"""PyTorch's ways to attend, over a cache that has its heads first, as in transformers."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from bench.case import Case, Method
from bench.operations.attention import make_inputs

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

GPU_KERNELS = {
    "FlashAttention": SDPBackend.FLASH_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "the memory-efficient kernel": SDPBackend.EFFICIENT_ATTENTION,
}


def _heads_first(cache: Tensor, q: Tensor) -> tuple[Tensor, ...]:
    return q, *cache.transpose(2, 3).contiguous()


def _grouped(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=True)


def _folded(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return scaled_dot_product_attention(torch.unflatten(q, 1, (k.shape[1], -1)), k, v)


def _by_products(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scaled = torch.unflatten(q, 1, (k.shape[1], -1)) * q.shape[-1] ** -0.5
    probs: Tensor = (scaled @ k.mT).softmax(-1)
    return probs @ v


def _with_kernel(kernel: SDPBackend, attend: Attend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(kernel):
        return attend(q, k, v)


def _runs(attend: Attend, inputs: tuple[Tensor, ...]) -> bool:
    """Each kernel takes only some shapes and types."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            attend(*inputs)
        except RuntimeError:
            return False
    return True


def attention(case: Case) -> list[Method]:
    ways: dict[str, Attend] = {"enable_gqa": _grouped, "each group as a run of queries": _folded}
    if case.device.type == "cuda":
        forced: dict[str, Attend] = {
            f"{name} and {way}": functools.partial(_with_kernel, kernel, attend)
            for name, kernel in GPU_KERNELS.items()
            for way, attend in ways.items()
        }
        inputs = _heads_first(*make_inputs(case))
        ways = {way: attend for way, attend in forced.items() if _runs(attend, inputs)}
    ways["two products and a softmax"] = _by_products
    return [
        Method(attend, f"fastest with {way}", lambda out: out.flatten(1, 2), _heads_first)
        for way, attend in ways.items()
    ]
