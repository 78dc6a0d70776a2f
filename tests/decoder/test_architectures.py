"""Every architecture against transformers, well past the sliding window and the ring's end."""

import numpy
import pytest
import torch
from running import divergences, drawn, logits
from tiny_checkpoints import MODELS, VOCAB, WINDOW

IDS = numpy.random.default_rng(0).integers(VOCAB, size=10 * WINDOW).tolist()


@torch.no_grad()
def expected_logits(model, ids):
    return model(torch.tensor([ids])).logits[0].numpy()


@pytest.mark.parametrize("name", MODELS)
def test_logits_match_transformers(tiny, device, name):
    got = logits(tiny.gguf(name), [IDS], "--device", device, "--cache", "f32")
    assert divergences(expected_logits(tiny.model(name), IDS), got).max() < 1e-4


def test_a_prompt_and_replayed_steps_on_vulkan(tiny, vulkan):
    """In one run, as a software driver compiles the kernels anew for each."""
    got = logits(tiny.gguf("qwen3"), [IDS[:2]], "-n", 20, "--device", vulkan, "--cache", "f32")
    ids = IDS[:2] + got[1:-1].argmax(-1).tolist()
    assert len(got) == 21
    assert divergences(expected_logits(tiny.model("qwen3"), ids), got).max() < 1e-4


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3", "qwen3moe", "gemma3"])
def test_replayed_steps_draw_what_transformers_does(tiny, device, name):
    options = ["--device", device, "--cache", "f32"]
    (got,) = drawn(tiny.gguf(name), [IDS[:5]], "-n", 40, *options)
    own = logits(tiny.gguf(name), [IDS[:5] + got], *options)[4:-1]
    expected = expected_logits(tiny.model(name), IDS[:5] + got)[4:-1]
    assert got == own.argmax(-1).tolist()
    # CUDA rounds activations to f16, which can swap two leaders that all but tie. A CPU may not.
    excused = device.startswith("cuda") & (divergences(expected, own) < 1e-4)
    assert (excused | (got == expected.argmax(-1))).all()


@pytest.mark.parametrize(
    ("kind", "options", "most"),
    [
        ("f16", [], 1e-4),
        ("bf16", ["--cache", "bf16"], 2e-3),
        ("q8_0", ["--activation", "float"], 3e-3),
        ("q8_0", ["--cache", "q8_0"], 1e-2),
        ("q4_0", [], 0.3),
    ],
)
def test_narrower_types_stay_close(tiny, device, kind, options, most):
    got = logits(tiny.gguf("qwen3", kind), [IDS], "--device", device, *options)
    assert 0 < divergences(expected_logits(tiny.model("qwen3"), IDS), got).mean() < most
