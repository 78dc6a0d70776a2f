"""logprobs and compare against PyTorch in float64."""

import math

import pytest
import tokstep
import torch
from exact import best_indices, require_close

SHAPES = [(3, 1), (70, 9), (9, 1000), (3, 50257), (1, 151936)]


def check_logprobs(device, logits, targets, temperature=1.0):
    got = tokstep.logprobs(logits.to(device), targets.to(device), temperature=temperature)
    logs = (logits.double() / torch.as_tensor(temperature).reshape(-1, 1)).log_softmax(-1)
    at = targets.long()[:, None]
    require_close("logprob", got.logprob, logs.gather(1, at)[:, 0], log=True)
    require_close("entropy", got.entropy, torch.special.entr(logs.exp()).sum(-1), log=True)
    order = best_indices(logits, logits.shape[1])
    assert got.rank.tolist() == ((order == at).nonzero()[:, 1] + 1).tolist()


def check_compare(device, base, other):
    got = tokstep.compare(base.to(device), other.to(device))
    p, q = base.double().log_softmax(-1), other.double().log_softmax(-1)
    kl = (p.exp() * (p - q)).sum(-1)
    assert ((got.kl.cpu() - kl).abs() <= 5e-7 + 1e-5 * kl).all()
    assert torch.equal(got.same_top.cpu(), base.double().argmax(-1) == other.double().argmax(-1))


@pytest.mark.parametrize(("rows", "vocab"), SHAPES)
def test_logprobs(device, dtype, rows, vocab):
    logits = (3 * torch.randn(rows, vocab)).to(dtype)
    targets = torch.randint(vocab, (rows,))
    check_logprobs(device, logits, targets)
    check_logprobs(device, logits, targets.int(), 0.2 + torch.rand(rows))


def test_logprobs_of_real_logits(device, dtype, gpt2_logits):
    logits = gpt2_logits.to(dtype)
    check_logprobs(device, logits, logits.float().argmax(-1), 0.7)
    check_logprobs(device, logits, torch.randint(logits.shape[1], (len(logits),)))


def test_targets_out_of_range(device):
    got = tokstep.logprobs(torch.zeros(4, 8, device=device), [-100, 8, 2**40, 2])
    expected = torch.tensor([0, math.nan, math.nan, -math.log(8)]).double()
    require_close("logprob", got.logprob, expected, log=True)
    assert got.rank.tolist() == [0, 0, 0, 3]


def test_a_text_has_pytorchs_cross_entropy(device):
    logits, ids = torch.randn(3, 7, 500).to(device), torch.randint(500, (3, 7)).to(device)
    ids[1, 4:] = -100
    got = tokstep.logprobs(logits[:, :-1], ids[:, 1:])
    loss = torch.nn.functional.cross_entropy(
        logits[:, :-1].cpu().double().transpose(1, 2), ids[:, 1:].cpu(), reduction="none"
    )
    require_close("logprob", got.logprob, -loss, log=True)


@pytest.mark.parametrize(("rows", "vocab"), SHAPES)
def test_compare(device, dtype, rows, vocab):
    base = 3 * torch.randn(rows, vocab)
    check_compare(device, base, base.to(dtype))
    check_compare(device, base.to(dtype), (base + torch.randn(rows, vocab)).half())


@pytest.mark.parametrize("noise", [1e-3, 0.1, 5])
def test_compare_real_logits(device, dtype, gpt2_logits, noise):
    other = gpt2_logits + 40 + noise * torch.randn(gpt2_logits.shape)
    check_compare(device, gpt2_logits, other.to(dtype))


def test_a_model_does_not_differ_from_itself(device, dtype, gpt2_logits):
    logits = gpt2_logits.to(device, dtype)
    got = tokstep.compare(logits, logits.float())
    assert not got.kl.any()
    assert got.same_top.all()


def test_compare_masks(device):
    base = torch.tensor([[0, -math.inf], [0, 0], [0, math.nan]], device=device)
    other = torch.tensor([[0, 0], [0, -math.inf], [0, 0]], device=device)
    expected = torch.tensor([math.log(2), math.inf, math.nan]).double()
    require_close("kl", tokstep.compare(base, other).kl, expected)
