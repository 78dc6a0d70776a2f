"""test_profile.py FAULTY: what `profile attention` times, adds up, draws and refuses.

The pretend GPU's clock gives every call 1000 us.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

FAULTY = sys.argv.pop()
TOY = "--heads 4 --kv-heads 2 --head-dim 8 --value-dim 16 --global-layers 3"
POSITION_BYTES = 2 * (8 + 16) * 2


def profile(options, fault=""):
    command = [FAULTY, "profile", "attention", "--device", "cpu", "--rotate", "2", *options.split()]
    environment = {**os.environ, "FAULT": fault}
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def rows(run, kind, *keys):
    lines = [json.loads(line) for line in run.stdout.splitlines()]
    return [tuple(line.get(key) for key in keys) for line in lines if line["kind"] == kind]


class Profile(unittest.TestCase):
    def test_a_layer_has_each_stage(self):
        run = profile(f"{TOY} --spans 100,7,100 --json")
        self.assertEqual(run.returncode, 0, run.stderr)
        self.assertEqual(rows(run, "setup", "launch_floor_us", "preset"), [(1000, None)])
        self.assertEqual(
            rows(run, "layer", "span", "cache_bytes", "copies", "verified"),
            [(span, span * POSITION_BYTES, 2, True) for span in (7, 100)],
        )
        columns = [f"{name}_us" for name in ("scores", "softmax", "apply", "staged", "fused")]
        self.assertEqual(
            rows(run, "layer", *columns, "floor_us", "softmax_share")[0],
            (1000, 1000, 1000, 3000, 1000, 1000, 0.3333),
        )

    def test_a_token_adds_up_the_layers(self):
        run = profile(f"{TOY} --windowed-layers 5 --window 20 --spans 7,100 --json")
        self.assertEqual(
            rows(run, "token", "global_us", "windowed_us", "us", "cache_bytes"),
            [(3000, 5000, 8000, held * POSITION_BYTES) for held in (8 * 7, 3 * 100 + 5 * 20)],
        )

    def test_presets(self):
        keys = "heads", "kv_heads", "head_dim", "global_layers", "windowed_layers", "window"
        for options, shape in [
            ("", (4, 1, 256, 4, 22, 512)),
            ("--preset llama-3-8b", (32, 8, 128, 32, 0, 0)),
            ("--preset qwen3.5-35b-a3b --kv-heads 4 --type q8_0", (16, 4, 256, 10, 0, 0)),
        ]:
            run = profile(f"{options} --spans 3 --json")
            self.assertEqual((run.returncode, rows(run, "setup", *keys)), (0, [shape]))

    def test_a_wrong_kernel_gets_no_time(self):
        for fault in "scales_by_values", "inexact_scores":
            run = profile(f"{TOY} --spans 50 --json", fault)
            self.assertEqual(run.returncode, 1)
            self.assertEqual(rows(run, "layer", "verified", "fused_us"), [(False, None)])
            self.assertEqual(rows(run, "token", "verified", "us"), [(False, None)])
        self.assertRegex(profile(f"{TOY} --spans 50", "scales_by_values").stdout, "50 FAILED: .")

    def test_the_chart(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "chart.svg")
            for spans, fault in ("7,100", ""), ("7", ""), ("7,100", "scales_by_values"):
                profile(f"{TOY} --spans {spans} --svg {path}", fault)
                self.assertEqual(list(Path(folder).iterdir()), [path])
                self.assertIn(
                    "4 heads on 2 KV heads", "".join(ElementTree.parse(path).getroot().itertext())
                )
                self.assertNotRegex(path.read_text(), r"\b(nan|inf)\b")
                path.unlink()

    def test_refusals(self):
        for options, cause in [
            ("--preset gpt", "must be one of gemma-3-1b"),
            ("--heads 4", "needs --heads and --head-dim"),
            ("--heads 4 --kv-heads 3 --head-dim 8", "multiple of --kv-heads"),
            ("--heads 4 --head-dim 40 --type q8_0", "multiple of 32"),
            ("--heads 4 --head-dim 8 --windowed-layers 2", "needs --window"),
            ("--spans 5,,6", "whole numbers from 1 to 1048576"),
            ("--spans 1048577", "whole numbers from 1 to 1048576"),
            ("--type q4_0", "must be f16, bf16, f32 or q8_0"),
            ("--svg /no/such/folder/chart.svg", "/no/such/folder"),
            ("gemma", "name a model with --preset"),
        ]:
            run = profile(options)
            self.assertEqual((run.returncode, run.stdout), (2, ""))
            self.assertIn(cause, run.stderr)


unittest.main()
