"""The peer benchmark runs, and its verification can fail. No time is judged."""

import json
import math
import sys

import beside_pytorch
import pytest
import torch
from oracle import require_close


def test_json_names_each_case(monkeypatch, capsys):
    names = ["topk/1x151936/k50/f32", "softmax/4x8288/f32"]
    monkeypatch.setattr(sys, "argv", ["beside_pytorch.py", "--json", *names])
    monkeypatch.setattr(beside_pytorch, "TURNS", 1)
    beside_pytorch.main()
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line["case"] for line in lines] == names
    assert set(lines[0]) == {"case", "device", "threads", "us", "pytorch_us", "floor_us"}


@pytest.mark.parametrize(
    ("got", "exact", "kind"),
    [
        (0.50001, 0.5, torch.float32),
        (0.5 + 2**-7, 0.5, torch.bfloat16),
        (0, 2**-23, torch.float16),
        (math.nan, 0.5, torch.float32),
        (-1e30, -math.inf, torch.float32),
    ],
    ids=str,
)
def test_an_error_past_the_budget_is_caught(got, exact, kind):
    with pytest.raises(AssertionError, match=r"output\[0\] is"):
        require_close("output", torch.tensor([got]).to(kind), torch.tensor([exact]).double())
