"""The converter, the tokenizers, the chat and the comparison of versions."""

import json
import os
import shutil
import subprocess
import sys

import convert
import gguf
import numpy
import pytest
import tokenizers
import torch
from programs import BUILD, Refusal, objects
from running import ROOT, TEXT, drawn
from tiny_checkpoints import tiny_tokenizer
from vocabulary import Vocabulary, tokenizer_from

AWKWARD = "Don't  pay $12345, s'il vous plaît!\n\n\t😀 <s>naïve</s> "


@pytest.fixture
def script(tmp_path):
    """Runs one of the scripts, with a build folder of its own for the models that it converts."""
    for program in "tokstep", "decoder":
        (tmp_path / program).symlink_to(BUILD / program)

    def run(name, *words):
        command = [sys.executable, ROOT / "examples/decoder" / name, *map(str, words)]
        environment = os.environ | {"TOKSTEP_BUILD": str(tmp_path)}
        return subprocess.run(command, capture_output=True, env=environment, check=False)

    return run


def keys_of(model):
    listed = objects("tokstep", "inspect", model, "--metadata", "--summary")
    return {
        one["name"].removeprefix("tokenizer.ggml."): one["value"]
        for one in listed
        if "value" in one
    }


def test_the_template_gives_transformers_ids(tiny):
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": AWKWARD}]
    expected = tiny_tokenizer().apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    words = Vocabulary(tiny.gguf("llama"))
    assert words.encode_chat(AWKWARD, "Be brief.") == expected and words.stops == [1]


def test_a_stream_keeps_characters_whole(tiny):
    words = Vocabulary(tiny.gguf("llama"))
    pieces = list(words.stream(words.encode("né 😀!")))
    assert "".join(pieces) == "né 😀!" and "😀" in pieces


def test_a_stream_survives_bytes_that_are_no_character(tiny):
    words = Vocabulary(tiny.gguf("llama"))
    tokens = ["a", "b", "▁", "▁b", "<0x0A>", "<0xC3>", "<0xA9>"]
    words.tokenizer = tokenizer_from({"model": "llama", "tokens": tokens, "scores": [0] * 7})
    words.stops = []
    assert "".join(words.stream([4, 5, 3, 5, 6, 5])) == "\n\ufffd bé\ufffd"


def test_a_template_cannot_run_code(tiny):
    words = Vocabulary(tiny.gguf("llama"))
    words.template = "{{ messages.__class__.__mro__[1].__subclasses__() }}"
    with pytest.raises(Refusal, match="unsafe"):
        words.encode_chat("hello")


def test_byte_pairs_from_a_files_lists(tiny):
    rebuilt = tokenizer_from(keys_of(tiny.gguf("llama")))
    assert rebuilt.encode(TEXT + AWKWARD).ids == tiny_tokenizer().encode(TEXT + AWKWARD)


def test_sentence_pieces_from_a_files_lists():
    trained = tokenizers.SentencePieceBPETokenizer()
    trained.train_from_iterator([TEXT], 500, show_progress=False)
    tokens = [trained.id_to_token(index) for index in range(trained.get_vocab_size())]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)]
    scores = [-float(index) for index in range(len(tokens))]
    rebuilt = tokenizer_from({"model": "llama", "tokens": tokens, "scores": scores})
    line = TEXT.splitlines()[0]
    assert rebuilt.encode(line).ids == trained.encode(line).ids
    assert rebuilt.decode(rebuilt.encode(AWKWARD).ids) == " " + AWKWARD


def test_an_unknown_tokenizer_is_named():
    with pytest.raises(Refusal, match=r'"tekken" is not known here: pass --tokenizer'):
        tokenizer_from({"model": "gpt2", "pre": "tekken", "merges": []})


def test_two_bits_keep_most_of_a_normal_matrix():
    """Four even levels can keep 88% of a normal variable's variance; these lack the symmetry."""
    values = numpy.random.default_rng(0).standard_normal((64, 256), numpy.float32)
    blocks = convert._q2_0(values)
    codes = blocks[:, 2:, None] >> numpy.array([0, 2, 4, 6]) & 3
    restored = (codes.reshape(-1, 64) - 1) * blocks[:, :2].copy().view("<f2")
    assert ((restored.reshape(values.shape) - values) ** 2).mean() < 0.16


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "deepseek_v3"}, "the model type is 'deepseek_v3'"),
        ({"use_sliding_window": True}, "sets use_sliding_window"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, '"dynamic" is not supported'),
        ({"num_hidden_layers": 1}, "layers.1.* has no place"),
    ],
)
def test_a_refused_checkpoint_keeps_the_old_file(tiny, tmp_path, change, message):
    folder = shutil.copytree(tiny.checkpoint("qwen2"), tmp_path / "checkpoint")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    (output := tmp_path / "model.gguf").write_text("old")
    with pytest.raises(Refusal, match=message):
        convert.convert(folder, output, "f16")
    assert output.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_shards_and_an_older_config(tiny, tmp_path):
    tiny.model("qwen3moe").save_pretrained(tmp_path, max_shard_size="200KB")
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"rope_theta": config.pop("rope_parameters")["rope_theta"], "rope_scaling": None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    convert.convert(tmp_path, tmp_path / "model.gguf", "f32")
    ours, whole = (
        gguf.GGUFReader(path) for path in (tmp_path / "model.gguf", tiny.gguf("qwen3moe"))
    )
    assert len(list(tmp_path.glob("*.safetensors"))) > 3
    assert {one.name: one.data.tobytes() for one in ours.tensors} == {
        one.name: one.data.tobytes() for one in whole.tensors
    }


def test_chat_says_what_transformers_does(tiny, script):
    tokenizer, turns = tiny_tokenizer(), [{"role": "user", "content": "the cat"}]
    inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    ids = tiny.model("qwen2").generate(**inputs, max_new_tokens=20, do_sample=False)
    expected = tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :]).removesuffix("</s>")
    words = "--prompt", "the cat", "-n", 20, "--type", "f32", "--cache", "f32"
    done = script("chat.py", "--model", tiny.checkpoint("qwen2"), *words)
    assert done.stdout.decode()[:-1] == expected != "", done.stderr


def test_chat_passes_a_refusal_on(tiny, script):
    for words, message in [
        (["--model", "missing.gguf"], b"missing.gguf: cannot open"),
        (["What is 2+2?"], b"put --prompt or --model before"),
        (["--model", "no such thing"], b"no checkpoint's folder"),
        (["--model", tiny.gguf("qwen2"), "--prompt", "x y " * 200], b"context overflow"),
        (["--model", tiny.gguf("qwen2"), "--top-p", 3], b"--top-p"),
    ]:
        done = script("chat.py", *words)
        assert done.returncode == 2 and message in done.stderr and b"Traceback" not in done.stderr


def test_make_chat_installs_what_it_needs(tiny):
    """From an interpreter outside any environment, with a prompt that a shell would spoil."""
    prompt, model = '-it\'s "$(the)" $cat', tiny.gguf("qwen2")
    given = f"BUILD={BUILD}", f"PYTHON={sys.base_prefix}/bin/python3", f"MODEL={model}"
    command = ["make", "-s", "-o", "all", "chat", *given, f"PROMPT={prompt}", "ARGS=--context 70"]
    plain = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    shown = subprocess.run(command, cwd=ROOT, env=plain, stdout=subprocess.PIPE, check=True).stdout
    words = Vocabulary(model)
    ids = words.encode_chat(prompt)
    (tokens,) = drawn(model, [ids], "-n", 71 - len(ids), "--stop", 1)
    assert shown.decode() == "".join(words.stream(tokens)) + "\n" and len(tokens) > 9


def test_versions(tiny, script, tmp_path):
    stranger = shutil.copytree(tiny.checkpoint("qwen2"), tmp_path / "stranger")
    tiny_tokenizer("a dog and a dog and a log").save_pretrained(stranger)
    words = "--model", tiny.checkpoint("qwen3"), "--others", stranger, "--text-tokens", 99, "-n", 9
    done = script("versions.py", *words, "--json")
    *own, other = map(json.loads, done.stdout.splitlines())
    assert [row["version"] for row in own] == ["f16", "q8_0", "q4_0", "q2_0"]
    assert [row["bytes"] for row in own] == sorted({row["bytes"] for row in own}, reverse=True)
    assert [row["kl_mean"] for row in own] == sorted({row["kl_mean"] for row in own})
    assert "kl_mean" not in other and other["tokens_per_second"] > 0 and "answer" in other

    ids = torch.tensor([tiny_tokenizer().encode(TEXT)[:99]])
    expected = tiny.model("qwen3")(ids, labels=ids).loss.exp().item()
    assert own[0]["perplexity"] == pytest.approx(expected, rel=2e-3)
    table = script("versions.py", *words).stdout.decode()
    assert f"{own[2]['kl_mean']:.4f}" in table and "another vocabulary" in table
