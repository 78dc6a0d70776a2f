"""Attention, its stages and its merge against PyTorch in float64, and in any batch."""

import itertools
import math

import pytest
import tokstep
import torch
from caches import (
    every_type,
    exact_attention,
    poisoned,
    random_cache,
    require_attention,
    require_within,
    stored,
)
from exact import require_same
from tokstep import attention, attention_apply, attention_merge, attention_scores

SINKS = torch.tensor([0.5, -math.inf, 9, -3, 0, 2])
OPTIONS = {
    "plain": {},
    "scale": {"scale": -0.7},
    "no scale": {"scale": 0},
    "window": {"window": 37},
    "softcap": {"softcap": 1.5},
    "sinks": {"sinks": SINKS},
    "not causal": {"causal": False},
    "all": {"scale": 0.4, "window": 130, "softcap": 5.0, "sinks": SINKS, "causal": False},
}
LENGTHS = [300, 0, 2, 129]


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_options(device, options):
    q, (k, v) = torch.randn(4, 3, 6, 32).to(device), random_cache(device, "f16", 4, 300, 2, 32)
    got = attention(q, poisoned(k, LENGTHS), poisoned(v, LENGTHS), LENGTHS, **options)
    assert isinstance(got, tokstep.Attention)
    require_attention(got, exact_attention(q, k, v, LENGTHS, **options))


@every_type
def test_types(device, kind, dtype):
    q, cache = torch.randn(2, 2, 4, 64).to(device, dtype), random_cache(device, kind, 2, 150, 2, 64)
    exact = exact_attention(q, *cache)
    got, wide = attention(q, *cache), attention(q, *cache, dtype="f32")
    assert (got.out.dtype, got.lse.dtype, wide.out.dtype) == (dtype, torch.float32, torch.float32)
    require_attention(wide, exact)
    require_same(got, (wide.out.to(dtype), wide.lse))


@pytest.mark.parametrize(
    ("tokens", "heads", "kv_heads", "key_dim", "value_dim", "slots"),
    [
        (1, 4, 1, 256, 256, 1100),
        (1, 32, 8, 128, 128, 70),
        (16, 7, 1, 80, 80, 200),
        (2, 3, 3, 96, 8, 65),
        (1, 20, 1, 576, 512, 40),
        (1, 2, 1, 8, 24, 40000),
        (5, 1, 1, 8, 8, 1),
    ],
)
def test_shapes(device, tokens, heads, kv_heads, key_dim, value_dim, slots):
    q = torch.randn(1, tokens, heads, key_dim).to(device)
    cache = random_cache(device, "f16", 1, slots, kv_heads, key_dim, value_dim)
    require_attention(attention(q, *cache), exact_attention(q, *cache))


def test_q8_0_is_ggufs(device):
    gguf = pytest.importorskip("gguf")
    q8_0, floats = gguf.GGMLQuantizationType.Q8_0, torch.randn(2, 1, 90, 2, 64)
    blocks = gguf.quantize(floats.numpy(), q8_0)
    k, v = torch.zeros(blocks.shape, dtype=torch.uint8, device=device)
    tokstep.kv_append(k, v, *floats.to(device), [range(90)])
    require_same((k, v), tuple(blocks))
    q = torch.randn(1, 2, 4, 64).to(device)
    exact = exact_attention(q, *torch.tensor(gguf.dequantize(blocks, q8_0)))
    require_attention(attention(q, k, v), exact)


@every_type
def test_a_token_has_the_bits_that_it_gets_alone(device, kind):
    counts, lengths, options = [3, 0, 1, 16], [300, 7, 1, 140], {"window": 135, "softcap": 8.0}
    offsets = [0, *itertools.accumulate(counts)]
    q, (k, v) = torch.randn(20, 4, 32).to(device), random_cache(device, kind, 4, 300, 2, 32)
    got = attention(q, k, v, lengths, query_offsets=offsets, **options)
    for at, (first, end) in enumerate(itertools.pairwise(offsets)):
        for row in range(first, end):
            length = lengths[at] - (end - 1 - row)
            cache = k[at, None, :length], v[at, None, :length]
            require_same(
                attention(q[row, None], *cache, **options), tuple(x[row, None] for x in got)
            )


def test_rows_of_no_sequence_are_not_written(device):
    q, cache = torch.randn(6, 2, 8).to(device), random_cache(device, "f16", 2, 9, 1, 8)
    out = torch.full_like(q, 7), torch.full_like(q[..., 0], 7)
    attention(q, *cache, query_offsets=[0, 3, 5], max_tokens=2, out=out)
    require_same(
        tuple(x[3:5] for x in out), tuple(x[1] for x in attention(q[1:5].view(2, 2, 2, 8), *cache))
    )
    assert all((x[[0, 1, 2, 5]] == 7).all() for x in out)


@every_type
@pytest.mark.parametrize("causal", [True, False])
def test_stages(device, kind, causal):
    q, (k, v) = torch.randn(4, 3, 6, 32).to(device), random_cache(device, kind, 4, 300, 2, 32, 64)
    seen, scaling = {"window": 200, "causal": causal}, {"scale": 0.2, "softcap": 9.0}
    exact = exact_attention(q, k, v, LENGTHS, **seen, **scaling)
    k, v = poisoned(k, LENGTHS), poisoned(v, LENGTHS)
    scores = attention_scores(q, k, LENGTHS, **seen, **scaling)
    require_within("scores", scores, exact.scores, 1e-5 * exact.reach[..., None])
    probs = tokstep.softmax(scores).masked_fill(scores == -math.inf, math.nan)
    out = attention_apply(probs, v, LENGTHS, **seen)
    require_within("out", out, exact.out, 3 * exact.out_budget)

    seen["query_offsets"] = range(0, 13, 3)
    require_same(
        attention_scores(q.flatten(0, 1), k, LENGTHS, **seen, **scaling), scores.flatten(0, 1)
    )
    flat = attention_apply(probs.flatten(0, 1), v, LENGTHS, dtype=torch.bfloat16, **seen)
    require_same(flat, out.flatten(0, 1).bfloat16())


def test_a_shared_prefix_merges_with_each_sequences_own(device):
    q, lengths = torch.randn(3, 2, 6, 32).to(device), [40, 2, 17]
    prefix = [x.expand(3, -1, -1, -1) for x in random_cache(device, "f16", 1, 150, 2, 32)]
    own = random_cache(device, "f16", 3, 40, 2, 32)
    parts = attention(q, *prefix, causal=False, sinks=SINKS), attention(q, *own, lengths)
    outs, lses = map(torch.stack, zip(*parts, strict=True))
    whole = (torch.cat(pair, 1) for pair in zip(prefix, own, strict=True))
    exact = exact_attention(q, *whole, [150 + n for n in lengths], sinks=SINKS)
    require_attention(attention_merge(outs, lses), exact, steps=2)
    narrow, wide = attention_merge(outs.half(), lses), attention_merge(outs.half().float(), lses)
    require_same(narrow, (wide.out.half(), wide.lse))


def mean_of(device, values, *arguments, **options):
    """A query of zero gets the mean of the values that it sees."""
    v = torch.tensor(values).half().view(1, -1, 1, 1).repeat(1, 1, 1, 8).to(device)
    out, lse = attention(torch.zeros(1, 1, 8, device=device), v, v, *arguments, **options)
    return out.unique().tolist(), pytest.approx(lse.item())


def test_means(device):
    assert mean_of(device, [1, 3, math.nan, math.nan], 2) == ([2], math.log(2))
    assert mean_of(device, [math.nan], 0) == ([0], -math.inf)
    assert mean_of(device, [1, 2, 4], window=2) == ([3], math.log(2))
    assert mean_of(device, [100] * 1024) == ([100], math.log(1024))


def test_empty_parts_merge_to_an_empty_one(device):
    outs = torch.full((2, 8), math.nan, device=device)
    out, lse = attention_merge(outs, torch.full((2,), -math.inf, device=device))
    assert (out.tolist(), lse.tolist()) == ([0] * 8, -math.inf)


@every_type
def test_neighbouring_heads_share_a_kv_head(device, kind):
    v = stored(127 * 2 ** torch.arange(4.0)[:, None].repeat(1, 4, 1, 32), kind).to(device)
    out = attention(torch.zeros(1, 28, 32, device=device), v, v).out
    assert (out[0] / 127).tolist() == [[2 ** (head // 7)] * 32 for head in range(28)]


def test_a_page_past_2_to_the_32_elements(device):
    try:  # only one page is touched
        pool = torch.empty(2**17 + 2, 2**12, 1, 8, dtype=torch.float16, device=device)
    except RuntimeError:
        pytest.skip("this needs 8 GiB of addresses")
    page, sevens = len(pool) - 1, torch.full((1, 1, 8), 7.0, device=device)
    tokstep.kv_append(pool, None, sevens, None, [page * 2**12])
    require_same(pool[page, :1], sevens.half())
    require_same(attention(sevens * 0, pool, pool, 1, page_table=[[page]]).out, sevens)
