"""The contenders, a module each. One has `version(device)`, and for each operation that it offers,
a function of that name from a Case to a Method, or to several, of which the fastest counts. Either
may raise AbsentError or ImportError."""

from __future__ import annotations

import importlib
from types import ModuleType

import torch

from bench.case import AbsentError

TITLES = {
    "tokstep": "tokstep",
    "pytorch": "PyTorch",
    "compiled": "torch.compile",
    "transformers": "transformers",
    "flashinfer": "FlashInfer",
    "ggml": "ggml",
}
PEERS = [name for name in TITLES if name != "tokstep"]


def load(name: str, device: torch.device) -> tuple[ModuleType, str]:
    """The module and its version."""
    try:
        module = importlib.import_module(f"bench.peers.{name}")
        return module, module.version(device)
    except ImportError as error:
        raise AbsentError(why_absent(error)) from error


def why_absent(error: ImportError) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"{error.name} is not installed"
    return str(error)
