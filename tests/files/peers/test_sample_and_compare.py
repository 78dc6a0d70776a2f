"""sample and compare on a real vocabulary's width, against NumPy in float64, on every device.

Needs and runs as test_peers.py does.
"""

import json
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file
from test_peers import PROGRAM, logits, run

VOCAB = 50257


def objects(*words):
    printed = subprocess.check_output([PROGRAM, *map(str, words), "--json"])
    return [json.loads(line) for line in printed.splitlines()]


DEVICES = [found["device"] for found in objects("devices")]


def log_softmax(values):
    values = values.astype(np.float64) - values.max(-1, keepdims=True)
    return values - np.log(np.exp(values).sum(-1, keepdims=True))


def standard_error(values):
    return values.std(ddof=1) / np.sqrt(values.size)


@pytest.mark.parametrize("device", DEVICES)
def test_compare(tmp_path, device):
    numbers = np.random.default_rng(1)
    base = logits((4, 25, VOCAB))
    noise = numbers.standard_normal(base.shape) * 10 ** numbers.uniform(-2, 0, (4, 25, 1))
    other = (base + noise).astype(np.float16)
    ids = numbers.integers(0, VOCAB, (4, 25))
    ids[1, 20:] = -100
    np.save(tmp_path / "base.npy", base)
    save_file({"logits": np.pad(other, ((0, 0), (0, 0), (0, 47)))}, tmp_path / "other")
    np.save(tmp_path / "ids.npy", np.asfortranarray(ids.astype(">i4")))
    words = ["compare", tmp_path / "base.npy", tmp_path / "other", "--vocab", VOCAB]
    [found] = objects(*words, "--targets", tmp_path / "ids.npy", "--shift", "--device", device)

    counted = ids[:, 1:] >= 0
    p, q = (log_softmax(values[:, :-1][counted]) for values in (base, other))
    kl = (np.exp(p) * (p - q)).sum(-1)
    base_loss, loss = (-x[np.arange(len(kl)), ids[:, 1:][counted]] for x in (p, q))
    ratio = np.exp((loss - base_loss).mean())
    wanted = {
        "rows": 91,
        "kl_mean": kl.mean(),
        "kl_error": standard_error(kl),
        "kl_median": np.median(kl),
        "kl_p90": np.percentile(kl, 90),
        "kl_p99": np.percentile(kl, 99),
        "kl_p999": np.percentile(kl, 99.9),
        "kl_max": kl.max(),
        "top1_agreement": (p.argmax(-1) == q.argmax(-1)).mean(),
        "perplexity": np.exp(loss.mean()),
        "base_perplexity": np.exp(base_loss.mean()),
        "perplexity_ratio": ratio,
        "perplexity_ratio_error": ratio * standard_error(loss - base_loss),
    }
    assert {key: found[key] for key in wanted} == pytest.approx(wanted, rel=1e-5, abs=5e-7)
    counts, _ = np.histogram(kl, [*found["histogram_edges"], np.inf])
    assert found["histogram_counts"] == counts.tolist()


def filtered_probabilities(row, temperature, top_k, top_p, min_p):
    order = np.argsort(-row, kind="stable")[:top_k]
    probs = np.exp(log_softmax(row[order] / temperature))
    kept = (probs.cumsum() - probs < top_p) & (probs >= min_p * probs[0])
    result = np.zeros(row.size)
    result[order[kept]] = probs[kept] / probs[kept].sum()
    return result


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("filters", [(0.8, 40, 1, 0), (1, VOCAB, 0.6, 0), (1.2, 900, 0.95, 0.02)])
def test_sample(tmp_path, device, filters):
    values, history = logits((2, 1, VOCAB)), np.argsort(-logits((2, VOCAB)))[:, [0, 2, 2, 5]]
    np.save(tmp_path / "x.npy", values)
    np.save(tmp_path / "history.npy", history)
    draws = 60 if device == "cpu:reference" else 300  # the reference is slow
    words = ["sample", tmp_path / "x.npy", "--seed", 7, "-n", draws, "--filtered-logprobs"]
    words += ["--history", tmp_path / "history.npy", "--frequency-penalty", 0.5]
    for option, value in zip(("temperature", "top-k", "top-p", "min-p"), filters, strict=True):
        words += [f"--{option}", value]
    result = run(*words, "--device", device)
    assert result["token"].shape == (2, 1, draws)
    assert result["valid"].all()

    for row, seen, drawn in zip(values[:, 0], history, result[:, 0], strict=True):
        probs = filtered_probabilities(row - 0.5 * np.bincount(seen, minlength=VOCAB), *filters)
        np.testing.assert_allclose(np.exp(drawn["logprob"]), probs[drawn["token"]], rtol=1e-4)
        # Kolmogorov's distance in rank order, which chance takes past 2 / sqrt(n) once in 1000.
        shares = np.bincount(drawn["token"], minlength=VOCAB) / draws
        assert np.abs((shares - probs)[np.argsort(-probs)].cumsum()).max() < 2 / np.sqrt(draws)
