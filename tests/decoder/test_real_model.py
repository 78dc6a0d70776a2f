"""SmolLM2-135M-Instruct against transformers and llama.cpp. Skipped if it cannot be fetched."""

import os
import re
import shutil
import subprocess

import convert
import numpy
import pytest
import torch
import transformers
from running import ROOT, TEXT, divergences, drawn, logits
from vocabulary import Vocabulary

PROMPT = "Explain how a rainbow forms, step by step."


@pytest.fixture(scope="module")
def full(real_checkpoint, tmp_path_factory):
    path = tmp_path_factory.mktemp("real") / "f16.gguf"
    convert.convert(real_checkpoint, path, "f16")
    yield path
    shutil.rmtree(path.parent)


@pytest.fixture(scope="module")
def expected_logits(real_checkpoint):
    model = transformers.AutoModelForCausalLM.from_pretrained(real_checkpoint, dtype=torch.float32)
    return torch.no_grad()(lambda ids: model(torch.tensor([ids])).logits[0].numpy())


def test_logits_match_transformers(full, expected_logits, place):
    ids = Vocabulary(full).encode(TEXT)[:256]
    found = divergences(expected_logits(ids), logits(full, [ids], "--device", place))
    print(f"KL on {place}: mean {found.mean():.2g}, greatest {found.max():.2g}")
    assert found.max() < 1e-4


def test_64_greedy_tokens_are_the_same(real_checkpoint, full, expected_logits, place):
    """If each token is transformers' best after all those before it, it would draw the same."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_checkpoint)
    turns = [{"role": "user", "content": PROMPT}]
    ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    assert Vocabulary(full).encode_chat(PROMPT) == ids
    (got,) = drawn(full, [ids], "-n", 64, "--device", place)
    assert got == expected_logits(ids + got)[-65:-1].argmax(-1).tolist()


def llama_cpp(program, *words):
    path = shutil.which(program, path=os.environ.get("TOKSTEP_LLAMA_CPP", ""))
    if not path:
        pytest.skip(f"TOKSTEP_LLAMA_CPP names no folder that holds {program}")
    done = subprocess.run([path, *map(str, words)], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize("kind", ["Q8_0", "Q5_K_M", "Q4_K_M", "Q4_0", "Q2_K"])
def test_perplexity_is_llama_cpps(full, tmp_path, place, kind):
    """llama-perplexity cuts a text into chunks, and scores the second half of each."""
    chunk, text, model = 512, tmp_path / "text.txt", tmp_path / "model.gguf"
    llama_cpp("llama-quantize", full, model, kind)
    text.write_text(TEXT + (ROOT / "docs/topk-kernel.md").read_text() + TEXT)
    said = llama_cpp("llama-perplexity", "-m", model, "-f", text, "-c", chunk, "--chunks", 4)
    expected = float(re.search(r"Final estimate: PPL = ([\d.]+)", said)[1])
    chunks = numpy.reshape(Vocabulary(model).encode(text.read_text())[: 4 * chunk], (4, chunk))
    rows = torch.from_numpy(logits(model, chunks.tolist(), "--device", place)).view(4, chunk, -1)
    scored, targets = rows[:, chunk // 2 : -1], torch.from_numpy(chunks[:, chunk // 2 + 1 :])
    got = torch.nn.functional.cross_entropy(scored.flatten(0, 1), targets.flatten()).exp().item()
    print(f"{kind} on {place}: perplexity {got:.3f}, and llama.cpp's {expected:.3f}")
    assert got == pytest.approx(expected, rel=0.01)
