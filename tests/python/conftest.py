"""Runs tests on every device that the package lists, and reports the rest as skipped."""

import gc
import os
import subprocess
import sys
from pathlib import Path

gc.disable()  # walking PyTorch's and transformers' objects again and again would take seconds

import numpy  # noqa: E402
import pytest  # noqa: E402
import tokstep  # noqa: E402
import torch  # noqa: E402

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU here
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # it compiles every slice and fill

ROOT = Path(__file__).resolve().parents[2]
PRESENT = tokstep.devices()
KNOWN = ["cuda:0", "cpu:avx512", "cpu:avx2", "cpu:neon", "cpu:reference"]


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_logfinish():
    """Each test's garbage is collected once, and what survives is never looked at again."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Runs a fresh interpreter, and gives its output. It and its children collect no garbage."""
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, gc; gc.disable(); atexit.register(gc.freeze)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return lambda *words: subprocess.check_output([sys.executable, *words], text=True, timeout=300)


def use(name):
    kind, _, isa = name.partition(":")
    if name != "cpu" and name not in PRESENT:
        pytest.skip(f"{name} is not on this machine or in this build")
    if kind == "cpu":
        tokstep.set_isa(isa or None)
        yield torch.device("cpu")
        tokstep.set_isa(None)
        return
    if not torch.cuda.is_available():
        pytest.skip(f"this PyTorch cannot use {name}")
    # A stream of its own shows that work is queued on the caller's.
    with torch.cuda.stream(torch.cuda.Stream(name)):
        yield torch.device(name)
    torch.cuda.synchronize(name)


@pytest.fixture(params=sorted({*PRESENT, *KNOWN}))
def device(request):
    """Each CPU tier and each GPU: for tests of results."""
    yield from use(request.param)


@pytest.fixture(params=["cpu", "cuda:0"])
def place(request):
    """The best CPU tier and a GPU: for tests of the binding."""
    yield from use(request.param)


@pytest.fixture(params=["cuda:0"])
def gpu(request):
    yield from use(request.param)


@pytest.fixture(autouse=True)
def _seed():
    torch.default_generator.manual_seed(0)


@pytest.fixture(params=[torch.float32, torch.float16, torch.bfloat16], ids=["f32", "f16", "bf16"])
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def gpt2_logits():
    return torch.from_numpy(numpy.load(ROOT / "examples/data/gpt2-logits.npy")).float()
