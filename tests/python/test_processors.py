"""sample against transformers' logits processors, token for token."""

import math

import pytest
import tokstep
import torch
from draws import bitmask, uniform
from exact import remembered, require_close

processors = pytest.importorskip("transformers.generation.logits_process")

FILTERS = [
    {},
    {"temperature": 0.7},
    {"top_k": 50},
    {"top_k": 3000, "temperature": 1.6},
    {"top_p": 0.9},
    {"top_p": 0.995, "temperature": 1.4},
    {"min_p": 0.02, "temperature": 1.2},
    {"temperature": 0.8, "top_k": 200, "top_p": 0.85, "min_p": 0.01},
    {"temperature": 1.8, "top_k": 200, "top_p": 0.85, "min_p": 0.01, "temperature_last": True},
]


@remembered
def filtered(scores, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, temperature_last=False):
    """Log-probabilities, and the order in which tokens share the unit interval."""
    order = scores.sort(dim=-1, descending=True, stable=True).indices
    # transformers keeps all ties, so they are broken first, far below the error budget.
    scores = scores.double() - 1e-12 * order.argsort(-1).double()
    steps = [processors.TopKLogitsWarper(top_k)] if top_k else []
    steps += [processors.TopPLogitsWarper(top_p)] if top_p < 1 else []
    steps += [processors.MinPLogitsWarper(min_p)] if min_p else []
    if not steps:
        order = torch.arange(scores.shape[1]).expand_as(order)
    scale = processors.TemperatureLogitsWarper(temperature)
    for step in [*steps, scale] if temperature_last else [scale, *steps]:
        scores = step(None, scores)
    return scores.log_softmax(-1), order


def check(device, logits, adjusted, filters, **adjustments):
    logs, order = filtered(adjusted, **filters)
    upper = torch.empty_like(logs).scatter_(1, order, logs.exp().gather(1, order).cumsum(-1))
    raw_logs, there = logits.double().log_softmax(-1), logits.to(device)
    for offset in range(3):
        options = {"seed": 11, "offset": offset, **filters, **adjustments}
        got = tokstep.sample(there, filtered_logprobs=True, **options)
        raw = tokstep.sample(there, **options)
        assert got.valid.all()
        assert torch.equal(raw.tokens, got.tokens)
        at = torch.arange(len(logits)), got.tokens.cpu().long()
        u = torch.tensor([uniform(11, offset, row) for row in range(len(logits))], dtype=logs.dtype)
        # The budget is 1e-6 in u, and as much again in p.
        assert ((upper[at] - logs[at].exp() - 2e-6 <= u) & (u <= upper[at] + 2e-6)).all()
        require_close("filtered logprobs", got.logprobs, logs[at], log=True)
        require_close("raw logprobs", raw.logprobs, raw_logs[at], log=True)


@pytest.mark.parametrize("filters", FILTERS, ids=str)
def test_filters(device, dtype, filters):
    logits = (2.5 * torch.randn(6, 5003)).to(dtype)
    check(device, logits, logits.float(), filters)


@pytest.mark.parametrize("filters", FILTERS, ids=str)
def test_filters_on_real_logits(device, gpt2_logits, filters):
    check(device, gpt2_logits[:4], gpt2_logits[:4], filters)


@pytest.mark.parametrize("filters", [FILTERS[0], FILTERS[4], *FILTERS[-2:]], ids=str)
@pytest.mark.parametrize("real", [False, True], ids=["random", "gpt2"])
def test_bias_penalties_and_mask(device, gpt2_logits, real, filters):
    logits = gpt2_logits[:3] if real else 3 * torch.randn(3, 4001)
    best = logits.topk(40).indices
    history, prompt = best.gather(1, torch.randint(40, (3, 60))), 25
    bias = {int(best[0, 0]): -3.0, int(best[1, 5]): 2.5, 17: 9.0, int(best[2, 1]): -math.inf}
    allowed = torch.rand(logits.shape) < 0.7

    sequences = {(token,): value for token, value in bias.items()}
    scores = processors.SequenceBiasLogitsProcessor(sequences)(history, logits)
    scores = processors.RepetitionPenaltyLogitsProcessor(1.0625)(history, scores)
    # transformers has no such penalties; these are OpenAI's.
    counts = torch.zeros_like(scores).scatter_add_(1, history[:, prompt:], torch.ones(3, 35))
    scores = scores - (0.25 * counts + 0.5 * (counts > 0))
    scores = processors.PrefixConstrainedLogitsProcessor(
        lambda row, _: allowed[row].nonzero()[:, 0].tolist(), 1
    )(history, scores)
    check(
        device,
        logits,
        scores,
        filters,
        bias=bias,
        mask=bitmask(allowed).to(device),
        history=history.to(device),
        prompt_lengths=prompt,
        repetition_penalty=1.0625,
        frequency_penalty=0.25,
        presence_penalty=0.5,
    )
