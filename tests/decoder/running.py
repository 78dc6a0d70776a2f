"""The decoder as a user runs it."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy
from programs import BUILD

ROOT = Path(__file__).resolve().parents[2]
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (ROOT / "examples/decoder/text.txt").read_text()


def attempt(*words, text="1 2 3", **options):
    command = [BUILD / "decoder", *map(str, words)]
    return subprocess.run(
        command, input=text.encode(), capture_output=True, check=False, timeout=600, **options
    )


def lines(model, prompts, *words):
    text = "\n".join(" ".join(map(str, prompt)) for prompt in prompts)
    done = attempt(model, "--json", *words, text=text)
    assert done.returncode == 0, done.stderr.decode()
    return [json.loads(line) for line in done.stdout.splitlines()]


def drawn(model, prompts, *words):
    """Each sequence's tokens."""
    steps = [line["tokens"] for line in lines(model, prompts, *words)[:-1]]
    return [[token for token in own if token is not None] for own in zip(*steps, strict=True)]


def logits(model, prompts, *words):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "logits.npy")
        lines(model, prompts, "--logits", path, *words)
        return numpy.load(path)


def divergences(base, other):
    """KL(base || other) of each row, in float64."""

    def log_softmax(x):
        x = numpy.asarray(x, numpy.float64)
        x = x - x.max(-1, keepdims=True)
        return x - numpy.log(numpy.exp(x).sum(-1, keepdims=True))

    base, other = log_softmax(base), log_softmax(other)
    return (numpy.exp(base) * (base - other)).sum(-1)
