"""Every kind and layout of cache gives the same bits, and is read and written in place."""

import tracemalloc

import numpy
import pytest
import torch
from caches import as_pages, as_ring, every_type, nan_like, poisoned, random_cache, stored
from exact import require_same
from tokstep import attention, attention_apply, attention_merge, attention_scores, kv_append

LENGTHS = [280, 5, 131]


@every_type
@pytest.mark.parametrize("page_slots", [1, 16, 50])
def test_pages(device, kind, page_slots):
    q = torch.randn(3, 2, 4, 32).to(device)
    k, v = (poisoned(x, LENGTHS) for x in random_cache(device, kind, 3, 280, 2, 32))
    *pools, table = as_pages(k, v, page_slots)
    table[1, 5:] = -1
    require_same(attention(q, *pools, LENGTHS, page_table=table), attention(q, k, v, LENGTHS))


@every_type
@pytest.mark.parametrize("capacity", [72, 96])
def test_rings(device, kind, capacity):
    q, cache = torch.randn(3, 3, 4, 32).to(device), random_cache(device, kind, 3, 280, 2, 32)
    expected = attention(q, *cache, LENGTHS, window=70)
    rings = [as_ring(x, LENGTHS, capacity) for x in cache]
    require_same(attention(q, *rings, LENGTHS, window=70, ring=True), expected)
    *pools, table = as_pages(*rings, 8)
    require_same(attention(q, *pools, LENGTHS, window=70, ring=True, page_table=table), expected)


def reordered(x, *order):
    """The same array, with its axes in this order in memory."""
    return x.permute(order).contiguous().permute(numpy.argsort(order).tolist())


LAYOUTS = {
    "heads first": lambda k, v: [reordered(x, 0, 2, 1, 3) for x in (k, v)],
    "slots first": lambda k, v: [reordered(k, 1, 0, 2, 3), v.clone()],
    "one array": lambda k, v: torch.stack([k, v], 2).unbind(2),
    "one row": lambda k, v: torch.cat([k[..., :2], k, v], -1)[..., 2:].chunk(2, -1),
}


@every_type
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(place, kind, layout):
    q, new = torch.randn(3, 4, 32).to(place), torch.randn(2, 3, 20, 2, 32)
    dense = [stored(x, kind).to(place) for x in new]
    k, v = layout(*(nan_like(x, 3, 20) for x in dense))
    kv_append(k, v, *new.to(place), torch.arange(60).view(3, 20))
    require_same((k, v), tuple(dense))
    require_same(attention(q, k, v), attention(q, *dense))
    scores = attention_scores(q, k)
    require_same(scores, attention_scores(q, dense[0]))
    require_same(attention_apply(scores, v), attention_apply(scores, dense[1]))


def test_values_within_the_keys(place):
    q, new = torch.randn(1, 4, 64).to(place), torch.randn(1, 9, 1, 64).to(place)
    latent = torch.zeros_like(new)
    kv_append(latent, None, new, None, [range(9)])
    require_same(attention(q, latent, latent[..., :32]), attention(q, new, new[..., :32].clone()))


def test_a_cache_is_not_copied():
    q, memory = torch.randn(2, 4, 32).numpy(), torch.randn(2, 2, 2, 2000, 32).numpy()
    memory.flags.writeable = False
    k, v = memory.swapaxes(2, 3)[:, ::-1, ::-2]
    expected = attention(q, k.copy(), v.copy())
    tracemalloc.start()
    got = attention(q, k, v)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    require_same(got, expected)
    assert peak < k.nbytes / 20


def test_other_arguments_have_any_layout(place):
    q, cache = torch.randn(3, 2, 4, 32).to(place), random_cache(place, "f16", 3, 32, 2, 32)
    *pools, table = as_pages(*cache, 8)
    sinks, lengths = torch.randn(4).bfloat16().to(place), torch.full((3,), 30, device=place)
    expected = attention(q, *cache, lengths.int(), sinks=sinks.float())
    queries = reordered(q, 0, 2, 1, 3), reordered(q, 3, 2, 1, 0), torch.cat([q, q], 2)[:, :, :4]
    tables = table.long(), reordered(table, 1, 0), table.repeat(1, 2)[:, :4]
    for given, pages, length in zip(queries, tables, [30, lengths, lengths[0]], strict=True):
        require_same(attention(given, *pools, length, sinks=sinks, page_table=pages), expected)
    require_same(
        attention(q[:1], *pools, 30, sinks=sinks, page_table=table[:1]).out, expected.out[:1]
    )


def test_out(place):
    q, cache = torch.randn(3, 2, 4, 32).to(place), random_cache(place, "f16", 3, 32, 2, 32)
    expected = attention(q, *cache, dtype=torch.float16)
    room, lse_room = q.new_zeros(4, 3, 2, 40).half(), q.new_zeros(3, 2, 5)
    out = room.permute(1, 2, 0, 3)[..., 1:33], lse_room[..., 1:]
    got = attention(q, *cache, out=out)
    assert got.out is out[0]
    require_same(out, expected)
    assert not any(x.any() for x in (room[..., 0], room[..., 33:], lse_room[..., 0]))
    assert attention(q, *cache, out=got) is got

    scores = reordered(q.new_zeros(3, 2, 4, 32), 2, 0, 1, 3)
    require_same(attention_scores(q, cache[0], out=scores), attention_scores(q, cache[0]))
    applied = attention_apply(scores.contiguous(), cache[1], dtype="f16")
    require_same(attention_apply(scores, cache[1], out=out[0]), applied)

    outs, lses = torch.randn(5, 3, 2, 4, 32).to(place), torch.randn(5, 3, 2, 4).to(place)
    attention_merge(reordered(outs, 1, 2, 3, 0, 4), reordered(lses, 1, 2, 3, 0), out=out)
    require_same(out, attention_merge(outs, lses, dtype="f16"))


@every_type
def test_append_writes_only_its_slots(device, kind, dtype):
    k, v = random_cache(device, kind, 3, 4, 2, 32, 64)
    new_k, new_v = torch.randn(2, 2, 3, 96).to(dtype).transpose(1, 2).split([32, 64], -1)
    slots, expected = torch.tensor([[7, -1, 0], [12, 11, 2**32 + 1]]), []
    is_written = (slots >= 0) & (slots < 12)
    for cache, new in (k, new_k), (v, new_v):
        expected.append(cache.cpu().clone())
        expected[-1].flatten(0, 1)[slots[is_written]] = stored(new[is_written], kind)
    assert kv_append(k, v, new_k.to(device), new_v.to(device), slots.to(device)) is None
    require_same((k, v), tuple(expected))


def test_nothing_to_do(place):
    k, v = random_cache(place, "f16", 2, 4, 1, 8, 16)
    q = torch.zeros(2, 1, 3, 8, device=place)
    assert attention(q[:, :0], k, v).out.shape == (2, 0, 3, 16)
    assert attention(q[:0, 0], k[:0], v[:0], []).lse.shape == (0, 3)
    assert attention_scores(q[:0, 0], k, query_offsets=[0, 0, 0]).shape == (0, 3, 4)
    kv_append(k, v, k[0, :0], v[0, :0], [])
    kv_append(k[:0], v[:0], k[0], v[0], range(4))
    assert not attention(q, k[:0], v[:0], page_table=[[0], [1]]).out.any()
