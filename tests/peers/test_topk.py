"""tks_topk against PyTorch in float64."""

import math

import pytest
import torch
from oracle import best_indices, require_close
from tokstep_ctypes import TokstepError

FLOAT_OUTPUTS = ("probs", "values", "lse", "row_max", "row_sum")


def run(device, logits, k, outputs=FLOAT_OUTPUTS, **options):
    rows = len(logits)
    results = {"indices": torch.full((rows, k), -1, dtype=torch.int32, device=device.torch)}
    for name in outputs:
        shape = (rows, k) if name in ("probs", "values") else (rows,)
        results[name] = torch.full(shape, 12345.0, device=device.torch)
    if "temperatures" in options:
        options["temperatures"] = options["temperatures"].to(device.torch)
    device.topk(logits.to(device.torch), k, **results, **options)()
    return {name: result.cpu() for name, result in results.items()}


def compare(device, logits, k, **options):
    got = run(device, logits, k, **options)
    x = logits.cpu().double()
    temperatures = options.get("temperatures", torch.tensor([options.get("temperature", 1.0)]))
    scaled = x / temperatures.double()[:, None]
    best = best_indices(x, k)
    assert torch.equal(got["indices"], best)
    assert torch.equal(got["values"].double(), x.gather(1, best.long()))
    assert torch.equal(got["row_max"].double(), x.amax(-1))
    require_close("lse", got["lse"], scaled.logsumexp(-1), log=True)
    require_close("row_sum", got["row_sum"], (scaled - scaled.amax(-1, True)).exp().sum(-1))
    logs = scaled.log_softmax(-1).gather(1, best.long())
    if options.get("renormalize"):
        logs = logs.log_softmax(-1)
    log = options.get("log", False)
    require_close("probs", got["probs"], logs if log else logs.exp(), log)


@pytest.mark.parametrize(
    ("rows", "vocab", "k"),
    [
        (1, 1, 1),
        (70, 8, 2),
        (33, 127, 127),
        (9, 1000, 50),
        (2, 2048, 2048),
        (5, 32000, 1024),
        (4, 50257, 256),
        (1, 151936, 50),
        (3, 70001, 2048),
    ],
)
def test_shapes(device, dtype, rows, vocab, k):
    compare(device, (3 * torch.randn(rows, vocab)).to(dtype), k)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize(
    "temperature",
    [{}, {"temperature": 0.07}, {"temperatures": torch.tensor([0.3, 1.0, 40.0])}],
    ids=["default", "scalar", "per-row"],
)
def test_options(device, dtype, log, renormalize, temperature):
    logits = (3 * torch.randn(3, 5003)).to(dtype)
    compare(device, logits, 40, log=log, renormalize=renormalize, **temperature)


@pytest.mark.parametrize("k", [1, 50, 700])
def test_sorted_tied_and_masked_rows(device, dtype, k):
    noise = 3 * torch.randn(20011)
    ascending = noise.sort().values
    few_allowed = noise.masked_fill(torch.rand(len(noise)) > 0.002, -math.inf)
    rows = [ascending, ascending.flip(0), noise.round(), noise * 0, few_allowed, noise + 10000]
    compare(device, torch.stack(rows).to(dtype), k)


@pytest.mark.parametrize("k", [5, 256])
def test_real_logits(device, dtype, gpt2_logits, k):
    compare(device, gpt2_logits.to(dtype), k, temperature=0.8)


def test_strided_and_broadcast_rows(device, dtype):
    storage = (3 * torch.randn(6, 3001)).to(dtype).to(device.torch)
    compare(device, storage[::2, 1:2990], 17)
    compare(device, storage[1].expand(4, -1), 17)


@pytest.mark.parametrize("wanted", [None, *FLOAT_OUTPUTS])
def test_each_output_alone_is_as_among_all(device, wanted):
    logits = 3 * torch.randn(3, 9000)
    together = run(device, logits, 20)
    for name, alone in run(device, logits, 20, [wanted] if wanted else []).items():
        assert torch.equal(alone, together[name]), name


def test_rows_without_a_softmax(device, dtype):
    inf, nan = math.inf, math.nan
    logits = torch.tensor([[-inf, -inf, -inf], [1, nan, 2], [0, inf, 1], [0, -inf, 0]])
    got = run(device, logits.to(dtype), 2)
    assert got["indices"].tolist() == [[0, 1], [2, 0], [1, 2], [0, 2]]
    probs = torch.tensor([[0, 0], [nan, nan], [nan, nan], [0.5, 0.5]]).double()
    require_close("probs", got["probs"], probs)
    require_close("lse", got["lse"], torch.tensor([-inf, nan, nan, math.log(2)]).double(), True)


def test_a_refusal_names_its_cause(device):
    with pytest.raises(TokstepError, match="k is 9, but vocab is only 8"):
        run(device, torch.zeros(1, 8), 9)
