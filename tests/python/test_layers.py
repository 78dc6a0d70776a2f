"""RMSNorm, the rotary embedding and the step's bookkeeping, against PyTorch and transformers."""

import numpy
import pytest
import tokstep
import torch
import transformers
from caches import every_type, random_cache
from exact import require_same
from transformers.models.gemma3.modeling_gemma3 import Gemma3RMSNorm
from transformers.models.gptj import modeling_gptj
from transformers.models.llama import modeling_llama


def require_close(got, exact, allowance):
    """Within the allowance, and the rounding to the result's type."""
    limits = torch.finfo(got.dtype)
    rounding = limits.eps / 2 * exact.abs().clamp(min=limits.tiny)
    assert ((got.cpu().double() - exact).abs() <= allowance + rounding).all()


def exact_norm(x, weight=None, eps=1e-6):
    weight = weight if weight is None else weight.cpu().double()
    return torch.nn.functional.rms_norm(x.cpu().double(), x.shape[-1:], weight, eps)


@pytest.mark.parametrize("width", [1, 100, 1152, 9000])
def test_norm_matches_pytorch(device, dtype, width):
    x, weight = torch.randn(2, 3, width).to(device, dtype), torch.randn(width).to(device)
    got, exact = tokstep.rms_norm(x, weight, eps=1e-5), exact_norm(x, weight, 1e-5)
    assert got.dtype == dtype
    require_close(got, exact, 1e-6 * exact.abs())


def test_the_sum_is_pytorchs(device, dtype):
    x, residual = torch.randn(5, 96).to(device, dtype), torch.randn(5, 96).to(device, dtype)
    weight = torch.randn(96).to(device, dtype)
    y, total = tokstep.add_rms_norm(x, residual, weight)
    require_same((y, total), (tokstep.rms_norm(x + residual, weight), x + residual))
    assert tokstep.add_rms_norm(x, residual, weight, out=(x, residual)).sum is residual
    require_same((x, residual), (y, total))


def test_a_wider_stream_keeps_its_type(place):
    x, stream = torch.randn(5, 96).bfloat16().to(place), torch.randn(5, 96).to(place)
    y, total = tokstep.add_rms_norm(x, stream)
    require_same((y, total), (tokstep.rms_norm(x + stream, dtype=x.dtype), x + stream))


@torch.no_grad()
def test_between_two_of_gemmas_blocks(device):
    first, second = Gemma3RMSNorm(64), Gemma3RMSNorm(64)
    weights = [norm.weight.normal_().detach().to(device) for norm in (first, second)]
    x, stream = torch.randn(2, 4, 64)
    options = {"after": True, "weight_offset": 1.0}
    inputs = x.to(device), stream.to(device), weights[0]
    y, total = tokstep.add_rms_norm(*inputs, next_weight=weights[1], **options)
    torch.testing.assert_close(total.cpu(), first(x) + stream)
    torch.testing.assert_close(y.cpu(), second(first(x) + stream))
    require_same(tuple(tokstep.add_rms_norm(*inputs, **options)), (total, total))


def test_blocks_are_those_of_the_floats(device):
    x, residual = torch.randn(2, 3, 160).to(device)
    blocks = tokstep.rms_norm(x, dtype="q8_0"), tokstep.add_rms_norm(x, residual, dtype="Q8_0").y
    floats = tokstep.rms_norm(x), tokstep.rms_norm(x + residual)
    require_same(blocks, tuple(map(tokstep.quantize, floats)))


def test_rows_that_are_not_finite_or_zero(device):
    x = torch.tensor([[1, torch.nan], [1, torch.inf], [0, 0], [3, -3]]).to(device)
    got = tokstep.rms_norm(x).cpu()
    assert got[:2].isnan().all()
    torch.testing.assert_close(got[2:], torch.tensor([[0.0, 0], [1, -1]]))


SCALINGS = {
    "plain": {"rope_type": "default"},
    "yarn": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512},
}


@pytest.mark.parametrize("scaling", SCALINGS.values(), ids=SCALINGS)
def test_rope_matches_transformers(device, scaling):
    config = transformers.LlamaConfig(head_dim=64, rope_parameters={"rope_theta": 1e4, **scaling})
    table = modeling_llama.LlamaRotaryEmbedding(config)
    q, positions = torch.randn(2, 5, 3, 64), torch.randint(40, (2, 5))
    expected, _ = modeling_llama.apply_rotary_pos_emb(q, q, *table(q, positions), unsqueeze_dim=2)
    got = tokstep.rope(q.to(device), positions, table.inv_freq, scale=table.attention_scaling)
    torch.testing.assert_close(got.cpu(), expected, atol=2e-5, rtol=0)


def test_interleaved_and_partial_as_in_gptj(device):
    x = torch.randn(1, 6, 2, 32)
    sines, cosines = modeling_gptj.create_sinusoidal_positions(6, 20)[None].split(10, -1)
    turned = modeling_gptj.apply_rotary_pos_emb(x[..., :20], sines, cosines)
    frequencies = 1e4 ** -(numpy.arange(10) / 10)
    got = tokstep.rope(x.to(device), range(6), frequencies, interleaved=True)
    torch.testing.assert_close(got.cpu(), torch.cat([turned, x[..., 20:]], -1))


def test_late_positions_are_as_accurate_as_early_ones(device, dtype):
    x, weight = torch.randn(4, 2, 128).to(device, dtype), torch.randn(128).to(device)
    positions, frequencies = torch.tensor([0, 131071, -9999999, 2**30]), torch.rand(64)
    angles = positions.double()[:, None, None] * frequencies.double()
    pairs = torch.complex(*exact_norm(x, weight).split(64, -1)) * torch.exp(1j * angles)
    got = tokstep.rope(x, positions, frequencies, weight=weight)
    require_close(got, torch.cat([pairs.real, pairs.imag], -1), 2e-6 * pairs.abs().repeat(1, 1, 2))


@every_type
def test_the_fused_call_has_the_bits_of_three(device, dtype, kind):
    q, new_k, new_v = torch.randn(3, 8, 64).to(device, dtype).split([4, 2, 2], 1)
    q_weight, k_weight = torch.randn(2, 64).to(device)
    angles, slots = ([7, 8, 900], torch.rand(24)), [5, -1, 0]
    caches = random_cache(device, kind, 2, 3, 2, 64)
    expected = [cache.clone() for cache in caches]
    tokstep.kv_append(*expected, tokstep.rope(new_k, *angles, weight=k_weight), new_v, slots)
    expected.append(tokstep.rope(q, *angles, weight=q_weight))
    options = {"q_weight": q_weight, "k_weight": k_weight, "out": q}
    assert tokstep.rope_append(q, *caches, new_k, new_v, slots, *angles, **options) is q
    require_same((*caches, q), tuple(expected))


def listed(step):
    return [one.tolist() for one in step]


def test_advance(device):
    lengths = torch.tensor([0, 3, 7], dtype=torch.int32, device=device)
    assert listed(tokstep.advance(lengths, 4)) == [[1, 4, 8], [0, 3, 7], [0, 7, -1]]
    assert listed(tokstep.advance(lengths, 4, tokens=2, ring=True))[2] == [0, 1, 7, 4, 11, 8]
    ragged = {"tokens": 2, "query_offsets": [0, 1, 3, 3], "rows": 4}
    table = [[9, -1], [2, 5], [1, 0]]
    step = tokstep.advance(lengths, 4, page_table=table, **ragged, out=(lengths, None, None))
    assert step.lengths is lengths
    assert listed(step) == [[1, 5, 7], [0, 3, 4, 0], [36, 11, 20, -1]]


X, HEADS = numpy.ones((2, 32), "f4"), numpy.ones((2, 3, 8), "f4")
CACHE, LENGTHS = numpy.ones((1, 4, 3, 8), "f2"), numpy.ones(2, "i4")
REFUSALS = {
    "weight has shape": lambda: tokstep.rms_norm(X, X[0, :5]),
    "eps.*is 0": lambda: tokstep.rms_norm(X, eps=0),
    "x.*32": lambda: tokstep.rms_norm(X[:, :8], dtype="q8_0"),
    "dtype is 'q4_0'": lambda: tokstep.rms_norm(X, dtype="q4_0"),
    "out is written, but overlaps x": lambda: tokstep.rms_norm(X[:, 1:], out=X[:, :-1]),
    "residual has shape": lambda: tokstep.add_rms_norm(X, X[:1]),
    "next_weight needs after": lambda: tokstep.add_rms_norm(X, X, next_weight=X[0]),
    "next_weight has dtype float16": lambda: tokstep.add_rms_norm(
        X, X, X[0], after=True, next_weight=X[0].astype("f2")
    ),
    "out.sum has dtype float16": lambda: tokstep.add_rms_norm(X, X, out=(None, X.astype("f2"))),
    "only 4 pairs": lambda: tokstep.rope(HEADS, 0, [1.0] * 5),
    "dim is 4": lambda: tokstep.rope(HEADS[..., :4], 0, [1.0]),
    "positions has shape": lambda: tokstep.rope(HEADS, [1, 2, 3], [1.0]),
    "positions": lambda: tokstep.rope(HEADS, [0.5, 1], [1.0]),
    "new_k has dtype float16": lambda: tokstep.rope_append(
        HEADS, CACHE, None, HEADS.astype("f2"), None, [0, 1], 0, [1.0]
    ),
    "new_v is given, but v is not": lambda: tokstep.rope_append(
        HEADS, CACHE, None, HEADS, HEADS, [0, 1], 0, [1.0]
    ),
    "lengths has dtype int64": lambda: tokstep.advance(LENGTHS.astype("i8"), 4),
    "lengths has shape": lambda: tokstep.advance(LENGTHS[None], 4),
    "page_slots is 0": lambda: tokstep.advance(LENGTHS, 0),
    "tokens is 17": lambda: tokstep.advance(LENGTHS, 4, tokens=17),
    "rows is -1": lambda: tokstep.advance(LENGTHS, 4, rows=-1),
    "rows is 3, but without query_offsets": lambda: tokstep.advance(LENGTHS, 4, rows=3),
    "query_offsets has 2 entries": lambda: tokstep.advance(LENGTHS, 4, query_offsets=[0, 1]),
    "page_table has shape": lambda: tokstep.advance(LENGTHS, 4, page_table=[[1]]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSALS[message]()
