"""Against files that the gguf package writes.

Needs: pip install pytest gguf
Run: TOKSTEP=build/tokstep pytest tests/files/peers
"""

import json
import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

PROGRAM = os.environ.get("TOKSTEP", Path(__file__).resolve().parents[3] / "build/tokstep")

# Q8_1 is for activations, and the package and ggml disagree on its size.
TYPES = [kind for kind in gguf.GGMLQuantizationType if kind.name != "Q8_1"]
VALUES = {
    "uint8": 255,
    "int8": -128,
    "uint16": 65535,
    "int16": -32768,
    "uint32": 2**32 - 1,
    "int32": -(2**31),
    "uint64": 2**64 - 1,
    "int64": -(2**63),
    "float32": 0.15625,
    "float64": 0.1,
    "bool": True,
    "string": "Ġthe\n",
}
ARRAYS = {"tokens": [f"é{i}" for i in range(5000)], "scores": [0.5, -2.0], "ids": [3, -1]}


@pytest.mark.parametrize("alignment", [None, 8, 256])
@pytest.mark.parametrize(
    "split", [{}, {"split_max_tensors": 9}, {"split_max_tensors": 20, "small_first_shard": True}]
)
def test_every_type_and_value(tmp_path, alignment, split):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama", **split)
    if alignment:
        writer.add_custom_alignment(alignment)
    for name, value in VALUES.items():
        getattr(writer, f"add_{name}")(name, value)
    for name, values in ARRAYS.items():
        writer.add_array(name, values)
    random, written = np.random.default_rng(0), {}
    for kind in TYPES:
        width, size = gguf.GGML_QUANT_SIZES[kind]
        written[kind] = random.integers(256, size=(2, 3, 256 // width * size), dtype=np.uint8)
        writer.add_tensor(kind.name, written[kind], raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    shards = sorted(tmp_path.iterdir())
    command = [PROGRAM, "inspect", shards[-1], "--json", "--metadata"]
    model, *objects = map(json.loads, subprocess.check_output(command).splitlines())
    assert (model["architecture"], model["shards"]) == ("llama", len(shards))
    assert (len(shards) > 1, model["alignment"]) == (bool(split), alignment or 32)
    keys = {one["name"]: one["value"] for one in objects if one["kind"] == "key"}
    assert keys.items() >= (VALUES | ARRAYS).items()
    tensors = [one for one in objects if one["kind"] == "tensor"]
    for tensor, (kind, blocks) in zip(tensors, written.items(), strict=True):
        assert (tensor["name"], tensor["type"]) == (kind.name, kind.name.lower())
        assert (tensor["type_id"], tensor["shape"]) == (kind, [256, 3, 2])
        stored = shards[tensor["shard"]].read_bytes()[tensor["offset"] :][: tensor["bytes"]]
        assert stored == blocks.tobytes()
