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


def assert_probs(got, wanted):
    """As assert_allclose, which takes several times as long on large arrays."""
    if not (np.abs(got - wanted) <= 1e-5 * wanted + 1e-17).all():
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-17, equal_nan=False)


def best_first(values, k):
    """Of equal values, argmax takes the first. Only k passes, where a sort takes many more."""
    left, order = values.copy(), []
    for _ in range(k):
        order.append(left.argmax(-1)[..., None])
        np.put_along_axis(left, order[-1], -np.inf, -1)
    return np.concatenate(order, -1)


def check(paths, values, *words):
    """Each file holds the values. topk reads it, and softmax reads it from a pipe."""
    values = values.astype(np.float32, order="C")
    order = best_first(values, min(7, values.shape[-1]))
    top = np.take_along_axis(values, order[..., :1], -1).astype(np.float64)
    probs = np.exp(values - top)
    total = probs.sum(-1, keepdims=True)
    probs /= total

    for path in paths:
        result = run("softmax", *words, pipe=path.read_bytes())
        assert (result.dtype, result.shape) == (np.float32, values.shape)
        assert_probs(result, probs)

        result = run("topk", path, "-k", order.shape[-1], *words)
        assert result.shape == values.shape[:-1]
        assert np.array_equal(result["indices"], order)
        assert_probs(result["probs"], np.take_along_axis(probs, order, -1))
        lse = (top + np.log(total))[..., 0]
        np.testing.assert_allclose(result["lse"], lse, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"])
@pytest.mark.parametrize("order", "CF")
def test_npy_kinds(tmp_path, version, dtype, order):
    values = np.asarray(logits((2, 5, 333), dtype), order=order)
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, values, version)
    check([tmp_path / "x.npy"], values)


@pytest.mark.parametrize(
    "shape", [(9,), (4, 1), (0, 5), (2, 3, 1, 4, 5), (180, 50257), (3, 60, 50257), (3_000_001, 3)]
)
def test_npy_shapes(tmp_path, shape):
    values = logits(shape)
    for order in "CF":
        np.save(tmp_path / order, np.asarray(values, order=order))
    check([tmp_path / "C.npy", tmp_path / "F.npy"], values)


def test_rows_in_pieces(tmp_path):
    values = logits((2, 2**23 + 77)) + 1000
    np.save(tmp_path / "x.npy", np.asfortranarray(values))
    weights = np.exp((values.astype(np.float64) - values.max(-1, keepdims=True)) / 0.75)
    result = run("softmax", tmp_path / "x.npy", "--temperature", 0.75)
    assert result.shape == values.shape
    assert_probs(result, weights / weights.sum(-1, keepdims=True))


@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8"])
def test_safetensors(tmp_path, dtype):
    values, path = logits((3, 4, 1001), dtype), tmp_path / "x.safetensors"
    save_file({"logits": values}, path)
    check([path], values)
    others = {"ids": np.arange(5), "mask": np.ones(3, bool), "none": np.ones(0), "x": logits(())}
    save_file({"logits": values, **{k: np.asarray(v) for k, v in others.items()}}, path, {"a": "é"})
    check([path], values, "--tensor", "logits")


@pytest.mark.parametrize("shape", [(500,), (6, 500)])
@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";", ", "])
def test_savetxt(tmp_path, shape, delimiter):
    values = logits(shape, "<f8")
    values[..., 3] = -np.inf
    np.savetxt(tmp_path / "x.txt", values, delimiter=delimiter, header="step 7", newline="\r\n")
    check([tmp_path / "x.txt"], values)
