"""Caches of each kind and type, and attention over them by PyTorch in float64."""

import math
from typing import NamedTuple

import pytest
import tokstep
import torch
from exact import budget

FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
every_type = pytest.mark.parametrize("kind", [*FLOATS, "q8_0"])


def stored(x, kind):
    return tokstep.quantize(x, kind) if kind == "q8_0" else x.to(FLOATS[kind])


def random_cache(device, kind, batch, slots, kv_heads, key_dim, value_dim=None):
    dims = key_dim, value_dim or key_dim
    return [stored(torch.randn(batch, slots, kv_heads, dim), kind).to(device) for dim in dims]


def widened(cache):
    """A Q8_0 block is an f16 scale and 32 signed codes."""
    cache = cache.cpu()
    if cache.dtype != torch.uint8:
        return cache.double()
    blocks = cache.unflatten(-1, (-1, 34))
    scales = blocks[..., :2].contiguous().view(torch.float16)
    return (blocks[..., 2:].view(torch.int8) * scales.double()).flatten(-2)


def nan_like(cache, *shape):
    """Bytes of 255 are NaN in every type."""
    row = cache.shape[-1] * cache.element_size()
    full = (*shape, cache.shape[-2], row)
    return torch.full(full, 255, dtype=torch.uint8, device=cache.device).view(cache.dtype)


def poisoned(cache, lengths):
    """With NaN in the unused slots."""
    result = nan_like(cache, *cache.shape[:2])
    for row, length in enumerate(lengths):
        result[row, :length] = cache[row, :length]
    return result


def as_pages(k, v, page_slots):
    """The same positions on shuffled pages, with a few to spare, and the table that finds them."""
    batch, width = len(k), math.ceil(k.shape[1] / page_slots)
    table = torch.randperm(batch * width + 3)[3:].view(batch, width).to(k.device)
    pools = []
    for cache in k, v:
        padded = nan_like(cache, batch, width * page_slots)
        padded[:, : cache.shape[1]] = cache
        pools.append(nan_like(cache, batch * width + 3, page_slots))
        pools[-1][table] = padded.unflatten(1, (width, page_slots))
    return *pools, table.int()


def as_ring(cache, lengths, capacity):
    ring = nan_like(cache, len(cache), capacity)
    for row, length in enumerate(lengths):
        positions = torch.arange(max(length - capacity, 0), length, device=cache.device)
        ring[row, positions % capacity] = cache[row, positions]
    return ring


class Exact(NamedTuple):
    out: torch.Tensor
    lse: torch.Tensor
    scores: torch.Tensor
    out_budget: torch.Tensor
    reach: torch.Tensor  # the header's r, by which large scores widen the budgets


def exact_attention(
    q, k, v, lengths=None, *, scale=None, window=0, softcap=0, sinks=None, causal=True
):
    """For q of [batch, tokens, heads, dim], and a dense cache without NaN."""
    batch, tokens, heads, dim = q.shape
    q = q.cpu().double().transpose(1, 2)
    k, v = (widened(x).repeat_interleave(heads // x.shape[2], 2).transpose(1, 2) for x in (k, v))
    slots, scale = torch.arange(k.shape[2]), dim**-0.5 if scale is None else scale
    ends = torch.tensor([len(slots)] * batch if lengths is None else lengths).view(-1, 1, 1, 1)
    ends = ends - causal * torch.arange(tokens).flip(0)[:, None]
    is_seen = (slots < ends) & (slots >= ends - (window or len(slots)))
    plain = scale * q @ k.mT
    scores = softcap * (plain / softcap).tanh() if softcap else plain
    scores = scores.masked_fill(~is_seen, -math.inf)

    # PyTorch has neither a cap nor sinks. The mask adds the one, and a key of 0 gets the other.
    sinks = torch.full((heads,), -math.inf) if sinks is None else sinks.cpu()
    sinks = sinks.double().view(-1, 1, 1).expand(batch, heads, tokens, 1)
    padded = (torch.nn.functional.pad(x, (0, 0, 0, 1)) for x in (k, v))
    mask = torch.cat([scores - plain, sinks], -1)
    out = torch.nn.functional.scaled_dot_product_attention(q, *padded, mask, scale=scale)
    out = out.where(is_seen.any(-1, keepdim=True), 0)
    lse = torch.cat([scores, sinks], -1).logsumexp(-1)

    reach = (abs(scale) * (q.abs() @ k.abs().mT * is_seen).amax(-1) / 8).clamp(min=1)
    probs = (scores - lse[..., None]).exp().nan_to_num()
    probs = probs.maximum(1e-6 * probs.amax(-1, keepdim=True)) * is_seen
    out_budget = 1e-5 * reach[..., None] * (probs @ v.abs())
    return Exact(*(x.transpose(1, 2) for x in (out, lse, scores, out_budget, reach)))


def require_within(name, got, exact, allowed):
    assert got.shape == exact.shape
    wide = got.cpu().double()
    if got.dtype != torch.float32:
        allowed = allowed + budget(exact, got.dtype, False)
    is_right = (wide == exact) | (exact.isfinite() & ((wide - exact).abs() <= allowed))
    if not is_right.all():
        at = tuple((~is_right).nonzero()[0].tolist())
        raise AssertionError(f"{name}{list(at)} is {wide[at].item()}, not {exact[at].item()}")


def require_attention(got, exact, steps=1):
    """Within the header's budgets, of which a result of several operations may use one each."""
    require_within("out", got[0], exact.out, steps * exact.out_budget)
    require_within("lse", got[1], exact.lse, steps * 1e-5 * exact.reach.maximum(exact.lse.abs()))
