"""Runs the decoder on every device that is present, and reports the rest as skipped."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples/decoder"))

from programs import BUILD, objects
from running import REAL_MODEL, ROOT

PRESENT = [line["device"] for line in objects("tokstep", "devices")]


@functools.cache
def try_vulkan(*options):
    command = ["sh", ROOT / "tests/vulkan/validated.sh", BUILD / "tokstep", *options, "env"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def use_vulkan(monkeypatch, *options):
    """Sets the variables that validated.sh does, or skips or fails as it does."""
    done = try_vulkan(*options)
    if done.returncode == 77:
        pytest.skip(done.stdout.strip())
    assert done.returncode == 0, done.stdout
    for line in done.stdout.splitlines():
        if line.startswith("VK_"):
            monkeypatch.setenv(*line.split("=", 1))
    return "vulkan"


@pytest.fixture
def vulkan(monkeypatch):
    """For the few tests that a software driver always gets."""
    return use_vulkan(monkeypatch)


@pytest.fixture(params=["cuda:0", "vulkan", "cpu:avx512", "cpu:avx2", "cpu:neon", "cpu:reference"])
def device(request, monkeypatch):
    if request.param == "vulkan":
        if request.node.callspec.params.get("name") in ("qwen3moe", "mixtral"):
            pytest.skip("Vulkan runs no mixture of experts")
        return use_vulkan(monkeypatch, "--slow")
    if request.param not in PRESENT:
        pytest.skip(f"{request.param} is not on this machine or in this build")
    return request.param


@pytest.fixture(params=["cuda:0", "vulkan", "cpu"])
def place(request, monkeypatch):
    """The GPUs and the best CPU tier: for a model that the reference would take too long over."""
    if request.param == "vulkan":
        return use_vulkan(monkeypatch, "--slow")
    if request.param not in (*PRESENT, "cpu"):
        pytest.skip(f"{request.param} is not on this machine or in this build")
    return request.param


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives a small random model by name, and its GGUF file in a type."""
    from tiny_checkpoints import Checkpoints

    return Checkpoints(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def real_checkpoint():
    from convert import find_checkpoint
    from programs import Refusal

    try:
        return find_checkpoint(REAL_MODEL)
    except Refusal as refusal:
        pytest.skip(str(refusal))
