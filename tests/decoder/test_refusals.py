"""Bad files, prompts and options each get a message that names the cause, and nothing is lost."""

import resource

import gguf
import numpy
import pytest
from running import attempt, logits


def refused(message, *words, **options):
    done = attempt(*words, **options)
    assert (done.returncode, done.stdout) == (2, b"") and message in done.stderr.decode(), done


@pytest.fixture
def altered(tiny, tmp_path):
    """Copies a model with other keys or tensors. None removes one."""

    def alter(keys=None, tensors=None, name="qwen2"):
        reader, path = gguf.GGUFReader(tiny.gguf(name)), tmp_path / "altered.gguf"
        own = {key: field.contents() for key, field in reader.fields.items() if name in key}
        own = {"general.architecture": name, **own, **(keys or {})}
        writer = gguf.GGUFWriter(path, own.pop("general.architecture"))
        for key, value in own.items():
            if value is not None:
                writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for key, values in (
            {one.name: one.data for one in reader.tensors} | (tensors or {})
        ).items():
            if isinstance(values, tuple):
                writer.add_tensor(key, values[0], raw_dtype=values[1])
            elif values is not None:
                writer.add_tensor(key, values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    return alter


def floats(*shape, dtype="f4"):
    return numpy.ones(shape, dtype)


NVFP4 = numpy.zeros((64, 36), "u1"), gguf.GGMLQuantizationType.NVFP4
FILES = {
    'the architecture is "qwen35", but must be llama,': ({"general.architecture": "qwen35"}, {}),
    "qwen2.block_count": ({"qwen2.block_count": None}, {}),
    "qwen2.block_count is 999, but must be from 1 to 256": ({"qwen2.block_count": 999}, {}),
    'rope.scaling.type is "longrope"': ({"qwen2.rope.scaling.type": "longrope"}, {}),
    "final_logit_softcapping is 30": ({"qwen2.final_logit_softcapping": 30.0}, {}),
    "blk.1.ffn_down.weight": ({}, {"blk.1.ffn_down.weight": None}),
    "blk.0.attn_q.weight has type nvfp4": ({}, {"blk.0.attn_q.weight": NVFP4}),
    "attn_k.weight is 64 x 64 x 1, but": ({}, {"blk.0.attn_k.weight": floats(64, 64)}),
    '"blk.0.attn_sinks.weight" has no place': ({}, {"blk.0.attn_sinks.weight": floats(4)}),
    "has type f16 and blk.0.ffn_up f32": (
        {},
        {"blk.0.ffn_gate.weight": floats(128, 64, dtype="f2")},
    ),
    "hold NaN": ({}, {"output_norm.weight": floats(64) * numpy.nan}),
}


@pytest.mark.parametrize("message", FILES)
def test_files(altered, message):
    refused(message, altered(*FILES[message]))


def test_projections_of_mixed_types_are_not_joined(tiny, altered):
    tensors = {one.name: one.data for one in gguf.GGUFReader(tiny.gguf("qwen2")).tensors}
    rounded = tensors["blk.0.attn_k.weight"].astype("f2")
    mixed, plain = (
        logits(altered({}, {"blk.0.attn_k.weight": values}), [[1, 2, 3]])
        for values in (rounded, rounded.astype("f4"))
    )
    numpy.testing.assert_allclose(mixed, plain, atol=5e-3)


PROMPTS = {
    "holds no token ids": " \n",
    'line 2: "hello" is not a token id': "1\r\nhello",
    '"-1" is not a token id': "-1",
    '"1.5" is not a token id': "1.5",
    "token 320 is outside the vocabulary of 320": "1 320",
    "is not a token id": "1" * 5000,
    "more than 16 prompts": "1\n" * 17,
    "context overflow: the model holds only 256": "1 " * 257,
    "context overflow: a sequence needs 257 positions, but the model's context is 256": "1 " * 130,
}


@pytest.mark.parametrize("message", PROMPTS)
def test_prompts(tiny, message):
    refused(message, tiny.gguf("qwen2"), text=PROMPTS[message])


OPTIONS = {
    "needs 12 positions, but --context is 11": ["-n", 10, "--context", 11],
    "--context is 257, but the model's context is 256": ["--context", 257],
    '--tokens is "many"': ["-n", "many"],
    '--top-p is "2"': ["--top-p", 2],
    '--pass is "17"': ["--pass", 17],
    '--cache is "q4_0"': ["--cache", "q4_0"],
    "the cache's heads": ["--cache", "q8_0"],
    "need --profile": ["--sequences", 2],
    '--positions is ""': ["--profile", "--positions", "3,"],
    "ambiguous": ["--top", 1],
    "must end in .npy": ["--logits", "logits.gguf"],
    "cannot write": ["--logits", "no/such/folder.npy"],
    "no-such-ids: cannot open": ["no-such-ids"],
    "tpu": ["--device", "tpu"],
}


@pytest.mark.parametrize("message", OPTIONS)
def test_options(tiny, tmp_path, message):
    refused(message, tiny.gguf("qwen2"), *OPTIONS[message], cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_what_vulkan_lacks(tiny, altered, vulkan):
    lacked = "the model is a mixture of experts: tks_experts is not supported on vulkan:0"
    refused(lacked, tiny.gguf("qwen3moe"), "--device", vulkan)
    blocks = numpy.zeros((64, 72), "u1"), gguf.GGMLQuantizationType.IQ4_NL
    model = altered({}, {"blk.1.ffn_down.weight": blocks})
    lacked = "blk.1.ffn_down.weight: type is iq4_nl, which is not supported for weights on vulkan:0"
    refused(lacked, model, "--device", vulkan)


def test_no_such_model():
    refused("must be one of smollm2-135m, ", "--random", "llama")
    refused("missing.gguf: cannot open", "missing.gguf")


def test_too_little_memory(altered, place):
    """Sixteen full caches of 2^20 slots in 256 layers, which no machine has room for."""
    layer = {
        one.name.removeprefix("blk.0."): one.data
        for one in gguf.GGUFReader(altered(name="qwen3")).tensors
        if one.name.startswith("blk.0.")
    }
    deep = {
        f"blk.{index}.{name}": numpy.array(own)
        for name, own in layer.items()
        for index in range(256)
    }
    model = altered({"qwen3.block_count": 256, "qwen3.context_length": 2**20}, deep, "qwen3")
    words = "--context", 2**20, "--cache", "f32", "--device", place
    refused(
        "too little memory: the weights need 0.05 GB and the cache 2199.02 GB",
        model,
        *words,
        text="1\n" * 16,
    )


def test_a_failed_write_keeps_the_old_file(tiny, tmp_path):
    path = tmp_path / "logits.npy"
    path.write_text("old")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    refused("cannot write", tiny.gguf("qwen2"), "--logits", path, "--device=cpu", preexec_fn=limit)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
