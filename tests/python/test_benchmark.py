"""The benchmark runs and reports, and its verification can fail. No time is judged."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import tokstep
from array_kinds import torch_on

torch = pytest.importorskip("torch")
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from bench import host_time, timing  # noqa: E402
from bench.__main__ import main  # noqa: E402
from bench.case import Method  # noqa: E402
from bench.operations import matvec  # noqa: E402
from bench.peers import pytorch  # noqa: E402
from bench.peers import tokstep as ours  # noqa: E402

TOPK, SOFTMAX = "topk/3x999/k5/f32", "softmax/3x999/bf16"
SAMPLE, NUCLEUS = "sample/8x999/k50-p0.9-t0.8/f32", "sample/8x999/p0.9-t0.8/f32"
LOGPROBS, COMPARE = "logprobs/3x999/bf16", "compare/3x999/f16"
MATVEC = "matvec/48x512/m3/q2_0"
CASES = [TOPK, SOFTMAX, SAMPLE, NUCLEUS, LOGPROBS, COMPARE]


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    for name in "TURN_SECONDS", "SETTLE_SECONDS", "GOOD_SECONDS":
        monkeypatch.setattr(timing, name, 0)
    monkeypatch.setattr(timing, "MAX_SLOTS", 3)
    monkeypatch.setattr(host_time, "BATCHES", 1)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    tokstep.set_num_threads(None)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_run_writes_tables_json_and_a_chart(device, tmp_path, capsys, monkeypatch):
    torch_on(device)
    monkeypatch.setitem(sys.modules, "flashinfer", None)
    options = ["--device", device, "--peers", "pytorch,transformers,flashinfer,ggml"]
    assert main([*CASES, "host", *options, "--out", str(tmp_path)]) == 0

    results = json.loads((tmp_path / "results.json").read_text())
    assert [record["case"] for record in results["cases"]] == CASES
    for record in results["cases"]:
        assert not [entry for entry in record["contenders"].values() if "error" in entry]
        for name in "tokstep", "pytorch":
            assert record["contenders"][name]["graph"] == (device == "cuda")
    tables = (tmp_path / "tables.md").read_text()
    assert tables.strip() == capsys.readouterr().out.strip()
    for words in [*CASES, "FlashInfer is absent", "`Sampler.step`"]:
        assert words in tables
    assert "3x999 · k5 · f32" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()

    assert main(["sample", "--results", str(tmp_path / "results.json"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cases"] == results["cases"][2:4]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_matvec_with_every_type(device, capsys, monkeypatch):
    torch_on(device)
    monkeypatch.setattr(matvec, "CANDIDATE_BLOCKS", 1024)
    cases = [MATVEC.replace("q2_0", name) for name in tokstep.TYPES]
    assert main([*cases, "--device", device, "--peers", "pytorch,ggml", "--json"]) == 0
    records = json.loads(capsys.readouterr().out)["cases"]
    assert [record["case"] for record in records] == cases
    for record in records:
        assert not [entry for entry in record["contenders"].values() if "error" in entry]
        assert ("us" in record["contenders"]["pytorch"]) == (device == "cuda")


def test_the_float_path_does_not_pass_for_the_q8_0_path(monkeypatch, capsys):
    def on_floats(blocks, x):
        return x @ tokstep.dequantize(blocks, "q2_0").T

    monkeypatch.setattr(ours, "matvec", lambda case: Method(on_floats))
    assert main([MATVEC, "--device", "cpu", "--peers", "none"]) == 1
    assert "wrong: y is off by" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("module", "case", "run"),
    [
        (ours, TOPK, lambda x: (x.softmax(-1).topk(5).values * 1.0001, x.topk(5).indices)),
        (ours, SOFTMAX, lambda x: x.softmax(-1) * 1.02),
        (pytorch, TOPK, lambda x: [part[:, 1:] for part in x.softmax(-1).topk(6)]),
        (pytorch, TOPK, lambda x: x.topk(5)),
        (pytorch, SOFTMAX, lambda x: x.softmax(-1) * torch.nan),
        (pytorch, SAMPLE, lambda x: x.argmax(-1)),
        (pytorch, SAMPLE, lambda x: pytorch.draw(x, 50, 1, 0.8)),
        (pytorch, NUCLEUS, lambda x: pytorch.draw(x, 0, 0.9, 1)),
        (pytorch, LOGPROBS, lambda x, targets: pytorch.score(x, targets // 2)),
        (pytorch, COMPARE, lambda base, other: pytorch.divergence(base, base)),
    ],
)
def test_a_wrong_contender_is_not_timed(module, case, run, monkeypatch, capsys):
    monkeypatch.setattr(module, case.split("/")[0], lambda case: Method(run))
    assert main([case, "--device", "cpu", "--peers", "pytorch", "--json"]) == (module is ours)
    entries = json.loads(capsys.readouterr().out)["cases"][0]["contenders"]
    wrong = entries.pop(module.__name__.split(".")[-1])
    assert wrong["error"].startswith("wrong: ")
    assert "us" not in wrong
    assert "us" in entries.popitem()[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["topk/1x151936/k5"], "neither the start"),
        (["topk/1x4/k5/f32"], "neither the start"),
        (["matvec/16x48/m1/q4_0"], "neither the start"),
        (["softmax/1x32/q4_0"], "neither the start"),
        (["--peers", "numpy"], "--peers has 'numpy'"),
        (["--threads", "0"], "--threads is 0"),
        (["--results", __file__], "is not a results.json"),
    ],
)
def test_bad_usage(arguments, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert words in capsys.readouterr().err


ROUTE, GROUPED = "route/3x64/k4", "route/3x64/k4/sigmoid-bias-groups8-top2-sum"
EXPERTS = "experts/2x64/ff32/e6-k2/q4_0"


def test_routing_and_the_expert_layer(capsys, monkeypatch):
    monkeypatch.setattr(matvec, "CANDIDATE_BLOCKS", 1024)
    cases = [ROUTE, GROUPED, EXPERTS]
    assert main([*cases, "--device", "cpu", "--peers", "pytorch,ggml", "--json"]) == 0
    records = json.loads(capsys.readouterr().out)["cases"]
    assert [record["case"] for record in records] == cases
    for record in records:
        assert not [entry for entry in record["contenders"].values() if "error" in entry]


def _on_the_float_path(_, layer, indices):
    stacks = (tokstep.Weights(stack, "q4_0") for stack in layer.stacks)
    return tokstep.experts(*stacks, layer.x, layer.weights, indices, activation="float")


@pytest.mark.parametrize(
    ("case", "run"),
    [
        (ROUTE, lambda x, bias: tokstep.route(x, 4, renormalize=False)),
        (GROUPED, lambda x, bias: tokstep.route(x, 4, score="sigmoid", bias=bias)),
        (EXPERTS, _on_the_float_path),
    ],
)
def test_another_router_or_path_is_wrong(case, run, monkeypatch, capsys):
    monkeypatch.setattr(matvec, "CANDIDATE_BLOCKS", 1024)
    monkeypatch.setattr(ours, case.split("/")[0], lambda case: Method(run))
    assert main([case, "--device", "cpu", "--peers", "none"]) == 1
    assert "wrong: " in capsys.readouterr().out


ATTENTION = "attention/b2/h6-kv2-d64/300/f16"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_attention(device, capsys):
    torch_on(device)
    cases = [ATTENTION, "attention/b1/h2-kv1-d64/520/f32"]
    assert main([*cases, "--device", device, "--peers", "pytorch,ggml", "--json"]) == 0
    records = json.loads(capsys.readouterr().out)["cases"]
    assert [record["case"] for record in records] == cases
    for record in records:
        assert {"tokstep", "pytorch"} <= record["contenders"].keys()
        assert all("us" in entry for entry in record["contenders"].values())


@pytest.mark.parametrize(
    ("module", "options"), [(ours, {"scale": 0.1255}), (pytorch, {"lengths": 280})]
)
def test_another_scale_or_span_is_wrong(module, options, monkeypatch, capsys):
    method = Method(lambda cache, q: tokstep.attention(q, *cache, **options).out)
    monkeypatch.setattr(module, "attention", lambda case: method)
    assert main([ATTENTION, "--device", "cpu", "--peers", "pytorch"]) == (module is ours)
    assert "wrong: " in capsys.readouterr().out
