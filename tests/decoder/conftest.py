"""Runs the decoder on every device that is present, and reports the rest as skipped."""

import subprocess
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples/decoder"))

from programs import BUILD, objects
from running import REAL_MODEL, ROOT

PRESENT = [line["device"] for line in objects("tokstep", "devices")]


@pytest.fixture(scope="session")
def validation_variables():
    """What tests/vulkan/validated.sh sets. It also decides whether to skip, or to fail."""
    command = ["sh", ROOT / "tests/vulkan/validated.sh", BUILD / "tokstep", "env"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 77:
        pytest.skip("vulkan is not on this machine or in this build")
    assert done.returncode == 0, done.stdout
    return dict(line.split("=", 1) for line in done.stdout.splitlines() if line.startswith("VK_"))


@pytest.fixture
def vulkan(validation_variables, monkeypatch):
    """The device's name, with the validation layers on."""
    for name, value in validation_variables.items():
        monkeypatch.setenv(name, value)
    return "vulkan"


@pytest.fixture(params=["cuda:0", "vulkan", "cpu:avx512", "cpu:avx2", "cpu:neon", "cpu:reference"])
def device(request):
    if request.param == "vulkan":
        if "moe" in request.node.callspec.params.get("name", ""):
            pytest.skip("Vulkan runs no mixture of experts")
        return request.getfixturevalue("vulkan")
    if request.param not in PRESENT:
        pytest.skip(f"{request.param} is not on this machine or in this build")
    return request.param


@pytest.fixture(params=["cuda:0", "cpu"])
def place(request):
    """A GPU and the best CPU tier: for a model that the reference would take too long over."""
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
