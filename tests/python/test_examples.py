"""Runs the Python examples, on tiny random models."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

from tiny_models import tiny_gpt2, tiny_tokenizer

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two that share a tokenizer. The second pads its vocabulary."""
    folders = [tmp_path_factory.mktemp("model") for _ in range(2)]
    for folder, model in zip(folders, [tiny_gpt2(), tiny_gpt2(1, 80)], strict=True):
        model.save_pretrained(folder)
        tiny_tokenizer().save_pretrained(folder)
    return folders


@pytest.fixture
def run(capsys):
    def output_of(name, *arguments):
        capsys.readouterr()
        runpy.run_path(str(EXAMPLES / name))["main"]([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return output_of


def test_sampler(run, models):
    arguments = "sampler.py", "--model", models[0], "--prompt", "abc", "--tokens", 8, "--seed"
    one, other = run(*arguments, 1).splitlines(), run(*arguments, 2).splitlines()
    assert one[0].startswith("temperature 0.0: 'abc")
    assert one[0] == other[0]
    assert one[2] != other[2]


def test_generate(run, models):
    arguments = "generate.py", "--model", models[0], "--prompt", "abc", "--tokens", 8, "--seed"
    text = run(*arguments, 1)
    assert text.startswith("abc")
    assert run(*arguments, 1) == text != run(*arguments, 2)


def test_compare_models(run, models, tmp_path):
    text = tmp_path / "text"
    text.write_text("The quick brown fox jumps over the lazy dog.")
    arguments = "compare_models.py", text, "--context", 16, "--base", models[0], "--other"
    same, different = run(*arguments, models[0]), run(*arguments, models[1])
    assert same.startswith("rows        43 of 66 tokens; 0 left out\nmean KL     0 ± 0\n")
    assert different.startswith("rows        43 of 66 tokens")
    assert "mean KL     0 ±" not in different


def test_sharded_topk(python):
    """Its workers are forked here, so that each need not import PyTorch again."""
    script = (
        "import functools, runpy, sys, torch;"
        "module = sys.modules['torch.multiprocessing.spawn'];"
        "module.spawn = functools.partial(module.start_processes, start_method='fork');"
        "runpy.run_path(sys.argv.pop(), run_name='__main__')"
    )
    lines = python("-c", script, EXAMPLES / "sharded_topk.py").splitlines()
    assert lines[-1].startswith("The same as one call on the whole rows")
