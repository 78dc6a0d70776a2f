"""A sequence's bits whatever the passes and its neighbours; stops; and the profile."""

import json

import numpy
import pytest
from running import attempt, drawn, lines, logits
from tiny_checkpoints import VOCAB, WINDOW

RANDOM = numpy.random.default_rng(1)
PROMPTS = [RANDOM.integers(VOCAB, size=size).tolist() for size in (3, 75, 1, *range(2, 41, 3))]
SAMPLING = "--temperature", 1.5, "--top-k", 50, "--top-p", 0.95, "--min-p", 0.001


@pytest.mark.parametrize(
    ("name", "kind", "cache"),
    [("llama", "f16", "f16"), ("gemma3", "q4_0", "q8_0"), ("qwen3moe", "q8_0", "bf16")],
)
def test_the_same_bits_however_a_prompt_is_fed(tiny, device, name, kind, cache):
    model, common = tiny.gguf(name, kind), ("--device", device, "--cache", cache)
    prompt = PROMPTS[1]
    alone = logits(model, [prompt], *common).tobytes()
    for options in ["--pass", 1], ["--pass", 7, "--threads", 1], ["--context", 256]:
        assert logits(model, [prompt], *common, *options).tobytes() == alone
    for count in 2, 16:
        rows = logits(model, PROMPTS[:count], *common)
        assert len(rows) == sum(map(len, PROMPTS[:count]))
        assert rows[3 : 3 + len(prompt)].tobytes() == alone
    # Tokens that the recorded step drew, fed again as a prompt.
    (tokens,) = drawn(model, [prompt], "-n", 30, *SAMPLING, *common)
    replayed = logits(model, [prompt], "-n", 30, *SAMPLING, *common)
    assert replayed.tobytes() == logits(model, [prompt + tokens[:-1]], *common).tobytes()


def test_sequences_draw_together_what_they_draw_alone(tiny, device):
    model, common = tiny.gguf("gemma3", "q8_0"), ("-n", 37, *SAMPLING, "--device", device)
    together = drawn(model, PROMPTS, "--seed", 100, *common)
    assert len(together) == 16 and len({tuple(own) for own in together}) == 16
    for index in 0, 1, 15:
        assert drawn(model, [PROMPTS[index]], "--seed", 100 + index, *common) == [together[index]]


def test_each_sequence_ends_at_its_own_stop(tiny, device):
    model, common = tiny.gguf("qwen2"), ("-n", 40, *SAMPLING, "--device", device)
    whole = drawn(model, PROMPTS[:2], *common)
    stops = whole[0][2], whole[1][20]
    ends = [min(own.index(stop) for stop in stops if stop in own) + 1 for own in whole]
    words = [*common, *(f"--stop={stop}" for stop in stops)]
    assert drawn(model, PROMPTS[:2], *words) == [whole[0][: ends[0]], whole[1][: ends[1]]]
    assert lines(model, PROMPTS[:2], *words)[-1]["drawn_tokens"] == sum(ends)
    text = "\n".join(" ".join(map(str, prompt)) for prompt in PROMPTS[:2])
    shown = attempt(model, *words, text=text).stdout.decode().splitlines()
    assert len(shown) == max(ends) and shown[-1] == f"- {whole[1][ends[1] - 1]}"


@pytest.mark.parametrize(
    "text", ["1 2 3\n4", "\ufeff1,2, 3\r\n\r\n4\r\n", " 1\t2  3 \r4\r", "\n001 2 3\n\n4\n\n"]
)
def test_ids_as_other_programs_write_them(tiny, text):
    expected = drawn(tiny.gguf("qwen2"), [[1, 2, 3], [4]], "-n", 1)
    shown = attempt(tiny.gguf("qwen2"), "-n", 1, text=text).stdout.split()
    assert [[int(token)] for token in shown] == expected


def test_the_profile_counts_what_a_token_reads(tiny, place):
    words = "--profile", "--positions", "3,100", "--sequences", 2, "--device", place, "--json"
    done = attempt(tiny.gguf("gemma3", "q8_0"), *words)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    for position, seen in (3, 3 * 4), (100, 2 * WINDOW + 101):
        own = {row["operation"]: row for row in rows if row["position"] == position}
        step = own.pop("step")
        assert own["attention"]["bytes"] == 2 * seen * 2 * (2 * 32 * 2)
        assert own["gate_up"]["bytes"] == 3 * 2 * 128 * 64 * 34 / 32
        assert step["bytes"] == sum(row["bytes"] for row in own.values())
        assert len(own) == 11 and all(row["us"] >= 0 for row in own.values()) and step["us"] > 0


def test_a_preset_has_the_real_files_bytes():
    """llama-quantize gives SmolLM2-135M's Q4_K_M matrices this many, by `tokstep inspect`."""
    done = attempt("--random", "smollm2-135m", "--profile", "--positions", 1, "--json")
    sizes = {row["operation"]: row["bytes"] for row in map(json.loads, done.stdout.splitlines())}
    assert sizes["step"] - sizes["attention"] == 103527936
