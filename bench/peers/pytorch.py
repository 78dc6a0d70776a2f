"""Eager PyTorch, as a careful user would write each operation."""

from __future__ import annotations

import functools

import torch

from bench.case import AbsentError, Case, Method
from bench.operations.matvec import as_floats
from bench.operations.route import Router
from bench.peers.pytorch_attention import attention as attention

Tensor = torch.Tensor


def version(device: torch.device) -> str:
    cpu = f" ({torch.backends.cpu.get_cpu_capability()})" if device.type == "cpu" else ""
    return f"{torch.__version__}{cpu}"


def softmax_then_topk(logits: Tensor, k: int) -> tuple[Tensor, ...]:
    return tuple(logits.softmax(-1).topk(k))


def _winners(probs: Tensor) -> Tensor:
    """A race of exponentials, which is multinomial's method without its checks."""
    return (probs / torch.empty_like(probs).exponential_()).argmax(-1, keepdim=True)


def draw(logits: Tensor, k: int, top_p: float, temperature: float) -> Tensor:
    """Top-k goes first, so that nothing else sees the whole row."""
    if not k and top_p == 1:
        return _winners((logits.float() / temperature).softmax(-1))[:, 0]
    values, indices = logits.topk(k) if k else logits.sort(descending=True)
    probs = (values.float() / temperature).softmax(-1)
    if top_p < 1:
        probs = probs.masked_fill(probs.cumsum(-1) - probs >= top_p, 0)
    return indices.gather(1, _winners(probs))[:, 0]


def score(logits: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    targets = targets[:, None]
    logs, own = logits.log_softmax(-1, dtype=torch.float32), logits.gather(1, targets)
    is_earlier = torch.arange(logits.shape[1], device=logits.device) < targets
    rank = torch.where(is_earlier, logits >= own, logits > own).sum(-1) + 1
    return logs.gather(1, targets)[:, 0], rank, -(logs.exp() * logs).sum(-1)


def divergence(base: Tensor, other: Tensor) -> tuple[Tensor, ...]:
    p, q = base.log_softmax(-1, dtype=torch.float32), other.log_softmax(-1, dtype=torch.float32)
    return (p.exp() * (p - q)).sum(-1), base.argmax(-1) == other.argmax(-1)


def choose(router: Router, logits: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    """A plain softmax ranks as its logits do, so only the chosen go through it."""
    if not router.is_sigmoid and bias is None and router.groups == 1:
        best, indices = logits.topk(router.k)
        return best.softmax(-1, dtype=torch.float32), indices
    scores = router.scores(logits.float())
    indices = router.keys(scores, bias).topk(router.k).indices
    weights = scores.gather(1, indices)
    return weights / weights.sum(-1, keepdim=True), indices


def topk(case: Case) -> Method:
    k = case.k
    if case.device.type != "cpu":
        return Method(functools.partial(softmax_then_topk, k=k))
    into = softmax(case).run
    shape = (case.rows, k)
    out = torch.empty(shape, dtype=case.dtype), torch.empty(shape, dtype=torch.int64)
    return Method(lambda logits: torch.topk(into(logits), k, out=out))


def softmax(case: Case) -> Method:
    if case.device.type != "cpu":
        return Method(lambda x: x.softmax(-1))
    out = torch.empty(case.rows, case.width, dtype=case.dtype)
    return Method(lambda x: torch.softmax(x, -1, out=out))


def sample(case: Case) -> Method:
    return Method(functools.partial(draw, k=case.k, top_p=case.top_p, temperature=case.temperature))


def logprobs(case: Case) -> Method:
    return Method(score)


def compare(case: Case) -> Method:
    return Method(divergence)


def matvec(case: Case) -> Method:
    if case.device.type == "cpu":
        raise AbsentError("timed only on a GPU")
    dtype = torch.bfloat16 if case.type == "bf16" else torch.float16

    def expand(blocks: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        return x.to(dtype), as_floats(case, blocks).to(dtype)

    note = "weights, activations and results are 16-bit floats"
    return Method(torch.nn.functional.linear, note, prepare=expand)


def route(case: Case) -> Method:
    return Method(functools.partial(choose, Router.of(case)))
