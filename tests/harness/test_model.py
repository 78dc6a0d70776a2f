"""test_model.py FAULTY: which of a model's tensors `bench --model` times, and how it adds them up.

The pretend GPU's clock gives every call 1000 us.
"""

import json
import os
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "files"))
from gguf_samples import F32, Q8_0, Q8_1, gguf, tensor

FAULTY = sys.argv.pop()
KEYS = {"general.architecture": ("string", "toy"), "toy.expert_used_count": ("u32", 2)}
ONES = struct.pack("<e", 1) + bytes([1] * 32)
LAYERS = [
    tensor("token_embd.weight", (32, 70), Q8_0, ONES * 70),
    tensor("blk.0.attn_norm.weight", (32,)),
    tensor("blk.0.attn_q.weight", (32, 3), Q8_0),
    tensor("blk.1.attn_q.weight", (32, 3), Q8_0),
    tensor("blk.1.attn_k.weight", (32, 3), Q8_1),
    tensor("blk.1.ssm_conv1d.weight", (4, 32), F32),
    tensor("blk.1.ffn_up_exps.weight", (32, 3, 8), Q8_0),
    tensor("blk.1.ffn_up_exps.bias", (3, 8), F32),
]


def bench(tensors, *options, fault=""):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        path.write_bytes(gguf(KEYS, tensors))
        command = [FAULTY, "bench", "--model", path, "--device", "cpu", *options]
        environment = {**os.environ, "FAULT": fault}
        return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def lines(run):
    return [json.loads(line) for line in run.stdout.splitlines()]


class Model(unittest.TestCase):
    def test_adds_up_the_products_of_a_token(self):
        run = bench(LAYERS, "--json")
        self.assertEqual(
            [(line["case"], line["count"], line["bytes"], line["us"]) for line in lines(run)],
            [
                ("matvec/70x32/m1/q8_0", 1, 2380, 1000),
                ("matvec/3x32/m1/q8_0", 4, 102, 1000),
                ("total", 5, 2788, 5000),
            ],
        )
        self.assertEqual(lines(run)[-1]["left_out"], 1)
        self.assertIn("leaves out 1 of 6 products", run.stderr)

    def test_an_output_matrix_replaces_the_embeddings(self):
        tensors = [LAYERS[0], tensor("output.weight", (32, 5), Q8_0)]
        run = bench(tensors, "--tokens", "4", "--activation", "FLOAT")
        self.assertIn("matvec/5x32/m4/q8_0/float", run.stdout)
        self.assertNotIn("70x32", run.stdout)
        self.assertIn("250.0 us per token", run.stdout)

    def test_a_wrong_kernel_gets_no_total(self):
        run = bench(LAYERS[:1], "--json", fault="inexact_sums")
        self.assertEqual(run.returncode, 1)
        self.assertEqual([line["verified"] for line in lines(run)], [False])

    def test_damaged_weights_are_not_blamed_on_the_kernel(self):
        rows = struct.pack("<32f", *[3e38, -3e38] * 16) * 132
        run = bench([tensor("output.weight", (32, 132), F32, rows)], "--json")
        self.assertEqual([line["verified"] for line in lines(run)], [True, True])
        self.assertIn("so random ones stand in", run.stderr)
        sound = bench([tensor("output.weight", (32, 132), Q8_0, ONES * 132)])
        self.assertEqual((sound.returncode, sound.stderr), (0, ""))

    def test_refusals(self):
        for tensors, options, cause in [
            (LAYERS[4:6], [], "no matrix of a supported type"),
            (LAYERS, ["matvec"], "makes its own cases"),
            (LAYERS, ["--activation", "q4_0"], "must be q8_0 or float"),
        ]:
            run = bench(tensors, *options)
            self.assertEqual(run.returncode, 2)
            self.assertIn(cause, run.stderr)


unittest.main()
