"""tokstep.GGUF on files that the gguf package writes, and every function on real models.

TOKSTEP_MODELS names a folder of GGUF files, such as small models that llama-quantize made.
"""

import gc
import os
from pathlib import Path

import gguf
import numpy
import pytest
import tokstep
import torch
from blocks import (
    FLOAT_BUDGET,
    FLOATS,
    MINIMUM_BUDGET,
    Q8_0_BUDGET,
    WITH_MINIMUM,
    decode,
    decode_by_ggml,
    gguf_type,
    random_blocks,
    require_bits,
    require_within,
    rounded_to_q8_0,
)
from exact import require_same

NUMBERS = {
    **{f"uint{bits}": 2**bits - 1 for bits in (8, 16, 32, 64)},
    **{f"int{bits}": -(2 ** (bits - 1)) for bits in (8, 16, 32, 64)},
    "float32": 0.15625,
    "float64": 0.1,
    "bool": True,
    "string": "naïve\0text",
}
ARRAYS = {
    "words": ["a", "", "日本"],
    "scores": [0.5, -2.0],
    "nested": [[["x"], ["y", "z"]], [[1, 2]]],
}
SHAPES = {"q4_k": (2, 3, 256), "iq3_s": (3, 256), "f16": (3, 5), "bf16": (3, 5), "f32": (7,)}


def write(path, **options):
    """Gives each tensor's bytes. Its name is its type's."""
    writer, written = gguf.GGUFWriter(path, "llama", **options), {}
    for name, value in NUMBERS.items():
        getattr(writer, f"add_{name}")(name, value)
    for name, values in ARRAYS.items():
        writer.add_array(name, values)
    writer.add_key_value("raw", b"a\xff", gguf.GGUFValueType.STRING)
    for kind, shape in SHAPES.items():
        written[kind] = (
            random_blocks(kind, *shape) if kind in tokstep.TYPES else numpy.ones((3, 110), "u1")
        )
        writer.add_tensor(kind, written[kind], raw_dtype=gguf_type(kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return written


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle.gguf"


def test_metadata(path):
    write(path)
    expected = {"general.architecture": "llama", **NUMBERS, **ARRAYS, "raw": "a\udcff"}
    assert tokstep.GGUF(path).metadata == expected


@pytest.mark.parametrize("per_shard", [0, 2])
def test_tensors_outlive_their_model(path, per_shard):
    written = write(path, split_max_tensors=per_shard)
    tensors = tokstep.GGUF(max(path.parent.iterdir())).tensors
    gc.collect()
    assert [(name, one.type, one.shape) for name, one in tensors.items()] == [
        (kind, kind, shape) for kind, shape in SHAPES.items()
    ]
    for kind, tensor in tensors.items():
        assert not tensor.blocks.flags.writeable
        assert tensor.blocks.dtype == {"f16": "float16", "f32": "float32"}.get(kind, "uint8")
        require_same(tensor.blocks.view("uint8").copy(), written[kind])


def test_weights(place, path):
    written, model = write(path), tokstep.GGUF(str(path))
    for kind in "q4_k", "f16", "bf16":
        weights = model.weights(kind, place)
        assert (weights.shape, weights.device) == (SHAPES[kind], str(place))
        expected = decode(written[kind], kind).view(-1, *SHAPES[kind][-2:])
        require_same(tokstep.unpack(weights, dtype=torch.float32), expected[0])


def test_refusals(path):
    with pytest.raises(FileNotFoundError):
        tokstep.GGUF(path)
    write(path)
    model = tokstep.GGUF(path)
    for name, cause in [
        ("iq3_s", "'iq3_s' is iq3_s, which is not supported"),
        ("f32", "'f32' has shape .* no matrix"),
        ("x", "no tensor"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.weights(name)
    short = path.with_name("short.gguf")
    short.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"short\.gguf"):
        tokstep.GGUF(short)


def real_models():
    if "TOKSTEP_MODELS" not in os.environ:
        return [pytest.param(None, marks=pytest.mark.skip(reason="TOKSTEP_MODELS is not set"))]
    paths = sorted(Path(os.environ["TOKSTEP_MODELS"]).glob("*.gguf"))
    assert paths, "TOKSTEP_MODELS holds no GGUF file"
    return [pytest.param(path, id=path.stem) for path in paths]


@pytest.fixture(params=real_models())
def tensors(request):
    """Those of the supported types."""
    found = [
        one for one in tokstep.GGUF(request.param).tensors.values() if one.type in tokstep.TYPES
    ]
    assert found
    return found


def octets(tensor):
    return tensor.blocks.view("uint8").copy()


@pytest.mark.parametrize("oracle", [decode, decode_by_ggml], ids=["gguf", "ggml"])
def test_every_tensor_of_a_real_model(place, tensors, oracle):
    for tensor in tensors:
        data = octets(tensor)
        expected = (decode if tensor.type in FLOATS else oracle)(data, tensor.type)
        require_bits(tokstep.dequantize(torch.from_numpy(data).to(place), tensor.type), expected)


def test_a_real_matrix_of_each_type(device, tensors):
    for tensor in {one.type: one for one in tensors if len(one.shape) == 2}.values():
        kind, data = tensor.type, octets(tensor)[:2048]
        weights, values = tokstep.Weights(data, kind, device), decode(data, kind)
        require_same(tokstep.unpack(weights, dtype=torch.float32), values)
        x, exact = torch.randn(4, values.shape[1]), values.double().T
        got = tokstep.matvec(weights, x.to(device), activation="float")
        require_within(got, x.double() @ exact, FLOAT_BUDGET)
        if kind not in FLOATS:
            budget = MINIMUM_BUDGET if kind in WITH_MINIMUM else Q8_0_BUDGET
            require_within(
                tokstep.matvec(weights, x.to(device)), rounded_to_q8_0(x) @ exact, budget
            )
        if values.shape[1] % 32 == 0:
            expected = gguf.quantize(values.numpy(), gguf_type("q8_0"))
            require_same(tokstep.quantize(values.to(device), "q8_0"), expected)
