"""Against files that NumPy and safetensors write, with NumPy reading the results.

Needs: pip install pytest numpy safetensors
Run: TOKSTEP=build/tokstep pytest tests/files/peers
"""

import io
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

PROGRAM = os.environ.get("TOKSTEP", Path(__file__).resolve().parents[3] / "build/tokstep")


def logits(shape, dtype="<f4"):
    return (3 * np.random.default_rng(0).standard_normal(shape)).astype(dtype)


def run(*words, pipe=None):
    command = [PROGRAM, *map(str, words), "-o", "-"]
    done = subprocess.run(command, input=pipe, stdout=subprocess.PIPE, check=True)
    return np.load(io.BytesIO(done.stdout))


def check(path, values, *words):
    """topk reads the file, and softmax reads it from a pipe."""
    values = values.astype(np.float32).astype(np.float64)
    top = values.max(-1, keepdims=True)
    lse = top + np.log(np.exp(values - top).sum(-1, keepdims=True))
    probs = np.exp(values - lse)

    result = run("softmax", *words, pipe=path.read_bytes())
    assert (result.dtype, result.shape) == (np.float32, values.shape)
    np.testing.assert_allclose(result, probs, rtol=1e-5, atol=1e-17)

    k = min(7, values.shape[-1])
    order = np.argsort(-values, axis=-1, kind="stable")[..., :k]
    result = run("topk", path, "-k", k, *words)
    assert result.shape == values.shape[:-1]
    np.testing.assert_array_equal(result["indices"], order)
    np.testing.assert_allclose(result["probs"], np.take_along_axis(probs, order, -1), rtol=1e-5)
    np.testing.assert_allclose(result["lse"], lse[..., 0], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"])
@pytest.mark.parametrize("order", "CF")
def test_npy_kinds(tmp_path, version, dtype, order):
    values = np.asarray(logits((2, 5, 333), dtype), order=order)
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, values, version)
    check(tmp_path / "x.npy", values)


@pytest.mark.parametrize(
    "shape", [(9,), (4, 1), (0, 5), (2, 3, 1, 4, 5), (180, 50257), (3, 60, 50257), (3_000_001, 3)]
)
@pytest.mark.parametrize("order", "CF")
def test_npy_shapes(tmp_path, shape, order):
    values = np.asarray(logits(shape), order=order)
    np.save(tmp_path / "x.npy", values)
    check(tmp_path / "x.npy", values)


def test_rows_in_pieces(tmp_path):
    values = np.asfortranarray(logits((2, 2**23 + 77)) + 1000)
    np.save(tmp_path / "x.npy", values)
    weights = np.exp((values.astype(np.float64) - values.max(-1, keepdims=True)) / 0.75)
    result = run("softmax", tmp_path / "x.npy", "--temperature", 0.75)
    wanted = weights / weights.sum(-1, keepdims=True)
    np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-17)


@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8"])
def test_safetensors(tmp_path, dtype):
    values, path = logits((3, 4, 1001), dtype), tmp_path / "x.safetensors"
    save_file({"logits": values}, path)
    check(path, values)
    others = {"ids": np.arange(5), "mask": np.ones(3, bool), "none": np.ones(0), "x": logits(())}
    save_file({"logits": values, **{k: np.asarray(v) for k, v in others.items()}}, path, {"a": "é"})
    check(path, values, "--tensor", "logits")


@pytest.mark.parametrize("shape", [(500,), (6, 500)])
@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";", ", "])
def test_savetxt(tmp_path, shape, delimiter):
    values = logits(shape, "<f8")
    values[..., 3] = -np.inf
    np.savetxt(tmp_path / "x.txt", values, delimiter=delimiter, header="step 7", newline="\r\n")
    check(tmp_path / "x.txt", values)
