"""Runs each test on every device that the library lists, and reports the rest as skipped."""

import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))

from tokstep_ctypes import TYPE_NAMES, Device, Library, default_library  # noqa: E402

LIBRARY = Library(default_library())
PRESENT = LIBRARY.device_names()
KNOWN = ["cuda:0", "cpu:avx512", "cpu:avx2", "cpu:reference"]


@pytest.fixture(scope="session")
def library():
    return LIBRARY


@pytest.fixture(scope="session", params=sorted({*PRESENT, *KNOWN}))
def device(request):
    name = request.param
    if name not in PRESENT:
        pytest.skip(f"{name} is not on this machine or in this build")
    if name.startswith("cuda") and not torch.cuda.is_available():
        pytest.skip(f"this PyTorch cannot use {name}")
    opened = Device(LIBRARY, name, threads=2)
    yield opened
    opened.close()


@pytest.fixture(autouse=True)
def _seed_and_stream(request):
    """On a GPU, a stream of its own shows that the library queues work on the caller's."""
    torch.manual_seed(0)
    opened = request.getfixturevalue("device") if "device" in request.fixturenames else None
    if opened and opened.torch.type == "cuda":
        with torch.cuda.stream(torch.cuda.Stream(opened.torch)):
            yield
    else:
        yield


@pytest.fixture(params=list(TYPE_NAMES), ids=list(TYPE_NAMES.values()))
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def gpt2_logits():
    import numpy

    return torch.tensor(numpy.load(ROOT / "examples/data/gpt2-logits.npy").tolist())
