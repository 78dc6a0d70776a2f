"""A bad call of route, combine or experts names the cause, and writes nothing."""

import re

import pytest
import torch
from tokstep import Weights, combine, experts, quantize, route


def q8(x, count=4, rows=32, width=64):
    return Weights(x.new_zeros(count, rows, width // 32 * 34, dtype=torch.uint8), "q8_0")


def layer(like, **changes):
    """Four experts of width 32, and three slots."""
    stacks = {"gate": q8(like), "up": q8(like), "down": q8(like, 4, 64, 32)}
    slots = {"weights": like[:, :3], "indices": like[:, :3].int()}
    return experts(**{**stacks, "x": like, **slots, **changes})


def total(x, **changes):
    """Four slots of width 16."""
    return combine(**{"outputs": x.view(2, 4, 16), "weights": x[:, :4], **changes})


# Each call gets x, a float32 [2, 64].
BAD_VALUES = {
    "k is 9, but only 8 of the 64 experts are eligible": lambda x: route(x, 9, groups=8),
    "k is 5, but experts is only 4": lambda x: route(x[:, :4], 5),
    "k is 33": lambda x: route(x, 33),
    "k is 0": lambda x: route(x, 0),
    "groups is 5, which does not divide the 64 experts": lambda x: route(x, 2, groups=5),
    "top_groups is 3": lambda x: route(x, 2, groups=2, top_groups=3),
    "so each has one expert": lambda x: route(x, 1, groups=64, group_score="top2"),
    "logits: experts is 1088": lambda x: route(x.repeat(1, 17), 2),
    """score is 'top2', but must be "softmax" or""": lambda x: route(x, 2, score="top2"),
    "group_score is 'sum'": lambda x: route(x, 2, group_score="sum"),
    "bias has shape (2, 64), but must have shape (64,)": lambda x: route(x, 2, bias=x),
    "scale has shape (2,), but must have shape (64,)": lambda x: route(x, 2, scale=[1, 2]),
    "scale is inf": lambda x: route(x, 2, scale=1e39),
    "out.weights is written, but overlaps logits": lambda x: route(x, 2, out=(x[:, :2], None)),
    "outputs has 1 axes, but needs at least 2": lambda x: total(x, outputs=x[0]),
    "outputs: k is 64": lambda x: combine(x[..., None], x),
    "outputs: width is 0": lambda x: total(x, outputs=x.new_zeros(2, 4, 0)),
    "weights has shape (4,), but must have shape (2, 4)": lambda x: total(x, weights=x[0, :4]),
    "first_expert is given, but indices is not": lambda x: total(x, first_expert=2),
    "experts is given, but indices is not": lambda x: total(x, experts=2),
    "experts is 0": lambda x: total(x, indices=x[:, :4].int(), experts=0),
    "shared has shape (2, 64), but must have shape (2, 16)": lambda x: total(x, shared=x),
    "shared_gate is given, but shared is not": lambda x: total(x, shared_gate=x[:, 0]),
    "out is written, but overlaps outputs": lambda x: total(x, out=x[:, 16:32]),
    "x has rows of 32 elements, but weights of width 64": lambda x: layer(x, x=x[:, :32]),
    "gate is 4 x 32 x 64, but up is 3 x 32 x 64": lambda x: layer(x, up=q8(x, 3)),
    "down has 4 experts of width 64, but up has": lambda x: layer(x, down=q8(x)),
    "indices has shape (2, 2), but must have shape (2, 3)": lambda x: layer(
        x, indices=[[0, 1]] * 2
    ),
    "weights: k is 64": lambda x: layer(x, weights=x, indices=x.int()),
    "first_expert is -1": lambda x: layer(x, first_expert=-1),
    "shared_gate has shape (2, 2), but must": lambda x: layer(x, shared=x, shared_gate=x[:, :2]),
    "shared_gate is given": lambda x: layer(x, shared_gate=x[:, 0]),
    "x holds q8_0 blocks, but f32 weights take floats": lambda x: layer(
        x, x=quantize(x), up=Weights(x.new_zeros(4, 32, 64))
    ),
    "out is written, but overlaps x": lambda x: layer(x, residual=x, out=x),
    "out is written, but overlaps shared": lambda x: layer(x, shared=(y := x * 2), out=y),
}

BAD_TYPES = {
    "logits has dtype torch.int32": lambda x: route(x.int(), 2),
    "groups must be an integer, not float": lambda x: route(x, 2, groups=2.0),
    "bias has dtype torch.bool": lambda x: route(x, 2, bias=x[0].bool()),
    "scale must be a number, not NoneType": lambda x: route(x, 2, scale=None),
    "outputs has dtype torch.float64": lambda x: total(x.double()),
    "indices has dtype torch.float32, but must hold integers": lambda x: layer(x, indices=x[:, :3]),
    "indices must be an array": lambda x: layer(x, indices=None),
    "down must be a tokstep.Weights, not Tensor": lambda x: layer(x, down=x),
    "residual has dtype torch.float32, but must be float16": lambda x: layer(
        x, residual=x, dtype="f16"
    ),
}


@pytest.mark.parametrize("message", [*BAD_VALUES, *BAD_TYPES])
def test_refusals(place, message):
    x = torch.ones(2, 64, device=place)
    error, call = (ValueError, BAD_VALUES) if message in BAD_VALUES else (TypeError, BAD_TYPES)
    with pytest.raises(error, match=re.escape(message)):
        call[message](x)
    assert (x == 1).all()
