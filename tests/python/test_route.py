"""route: hard cases, and every option against PyTorch in float64."""

import math

import numpy
import pytest
import torch
from exact import best_indices, require_close, require_same
from tokstep import Routing, route

SCORES = {
    "softmax": lambda x: x.softmax(-1),
    "sigmoid": torch.sigmoid,
    "sqrt_softplus": lambda x: torch.nn.functional.softplus(x, threshold=50).sqrt(),
}

every_score = pytest.mark.parametrize("score", SCORES)

# Logits, options, and the right indices and weights.
CASES = {
    "NaN": ([math.nan] * 8, {}, [0, 1], [math.nan] * 2),
    "all tied": ([0] * 384, {}, [*range(6)], [1 / 6] * 6),
    "the bias only ranks": ([0, 0], {"score": "sigmoid", "bias": [0.4, 0]}, [0, 1], [0.5, 0.5]),
    "the bias is f32": ([0, 0], {"score": "sigmoid", "bias": [7, 7.01]}, [1], [1]),
    "underflow": ([-200] * 16, {"score": "sigmoid"}, [0, 1, 2, 3], [1 / 4] * 4),
    "past 256": ([i == 338 for i in range(512)], {"renormalize": True}, [338], [1]),
    "saturated": ([30, 50, 40], {"score": "sigmoid"}, [1, 2], [0.5, 0.5]),
    "masked": ([-math.inf, 1, -math.inf], {}, [1, 0], [1, 0]),
    "a losing group, however low the rest": (
        [0, 0, 1, 0],
        {"score": "sigmoid", "bias": [-3, -3, -2, -9], "groups": 2},
        [2, 3],
        [2 * math.e / (3 * math.e + 1), (math.e + 1) / (3 * math.e + 1)],
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_cases(device, dtype, case):
    logits, options, indices, weights = case
    got = route(torch.tensor(logits, dtype=dtype, device=device), len(indices), **options)
    assert got.indices.tolist() == indices
    require_close("weights", got.weights, torch.tensor(weights, dtype=torch.float64))


@every_score
@pytest.mark.parametrize("renormalize", [False, True])
def test_scores_and_scales(device, dtype, score, renormalize):
    for experts, k in (1, 1), (60, 4), (1024, 32):
        logits, scales = (3 * torch.randn(7, experts)).to(dtype), torch.rand(experts) + 0.5
        indices = best_indices(logits, k)
        exact = SCORES[score](logits.double()).gather(1, indices.long())
        exact = exact / exact.sum(-1, keepdim=True) if renormalize else exact
        for scale, factors in (2.5, 2.5), (scales.to(device), scales[indices]):
            got = route(logits.to(device), k, score=score, renormalize=renormalize, scale=scale)
            require_same(got.indices, indices)
            require_close("weights", got.weights, exact * factors)


@every_score
def test_a_token_has_the_same_bits_alone_and_the_logits_stay(device, score):
    original = 3 * torch.randn(300, 96)
    original[5, 7] = math.nan
    logits, bias = original.to(device, copy=True), (torch.randn(96) / 9).to(device)
    for options in {}, {"bias": bias, "groups": 8, "top_groups": 3, "group_score": "top2_sum"}:
        whole = route(logits, 6, score=score, **options)
        assert whole.weights.isnan().any(-1).nonzero().tolist() == [[5]]
        for part in 0, 5, 299, slice(3, 20):
            alone = route(logits[part], 6, score=score, **options)
            require_same(alone, (whole.weights[part], whole.indices[part]))
    require_same(logits, original)


def test_other_spellings():
    logits, groups = torch.randn(20, 16), {"groups": 4, "top_groups": 2}
    expected = route(logits, 3, score="sqrt_softplus", group_score="top2_sum", **groups)
    assert isinstance(expected, Routing)
    assert expected._fields == ("weights", "indices")
    for score in "sqrt-softplus", "sqrtsoftplus":
        for group_score in "top2", "top2-sum", "sum2":
            require_same(route(logits, 3, score=score, group_score=group_score, **groups), expected)


def test_the_bias_and_scales_in_any_form(place):
    logits, values = torch.randn(9, 8).to(place), torch.randn(8).bfloat16()
    expected = route(logits, 3, bias=values.float().to(place), scale=values.float().to(place))
    strided = values.float().to(place).repeat_interleave(2)[::2]
    for form in values, values.to(place), values.double().numpy(), values.tolist(), strided:
        require_same(route(logits, 3, bias=form, scale=form), expected)
    for two in 2, numpy.float32(2), torch.tensor(2.0):
        require_same(route(logits, 3, scale=two).weights, 2 * route(logits, 3).weights)
