"""Soft-caps, sinks and windows mean what they do in transformers' Gemma 2 and gpt-oss."""

import importlib
import math
from types import SimpleNamespace

import pytest
import torch
from tokstep import attention

masking = pytest.importorskip("transformers.masking_utils")

TOKENS, LENGTH, WINDOW, SCALE = 3, 50, 20, 0.3


@pytest.mark.parametrize("model", ["gemma2", "gpt_oss"])
def test_eager_attention(place, model):
    module = importlib.import_module(f"transformers.models.{model}.modeling_{model}")
    q, (k, v) = 3 * torch.randn(2, 8, TOKENS, 32), torch.randn(2, 2, 2, LENGTH, 32)
    layer = SimpleNamespace(num_key_value_groups=4, training=False, sinks=10 + torch.randn(8))
    positions = torch.arange(LENGTH)
    sees = masking.sliding_window_causal_mask_function(WINDOW)
    mask = torch.where(sees(0, 0, positions[-TOKENS:, None], positions), 0, -math.inf)
    expected, _ = module.eager_attention_forward(layer, q, k, v, mask, scaling=SCALE, softcap=5.0)

    own = {"softcap": 5.0} if model == "gemma2" else {"sinks": layer.sinks}
    arrays = [x.to(place).transpose(1, 2) for x in (q, k, v)]
    got = attention(*arrays, scale=SCALE, window=WINDOW, **own).out
    torch.testing.assert_close(got.cpu(), expected, rtol=0, atol=2e-5)
