"""The demo's results, on the default device, against those of transformers and PyTorch."""

import json
import subprocess
import unittest

from support import PROGRAM, ROOT, ProgramTest

# As examples/data/make_logits.py prints them.
EXPECTED = [
    {
        "prompt": "The Eiffel Tower is in the city of",
        "indices": [6342, 3576, 968, 24377, 11307],
        "labels": [" Paris", " London", " New", " Amsterdam", " Berlin"],
        "probs": [0.0699692658, 0.0583541163, 0.0310186039, 0.0292015965, 0.0235101945],
        "lse": -89.4275963,
    },
    {
        "prompt": "Monday, Tuesday, Wednesday,",
        "indices": [3635, 3217, 290, 3583, 25381],
        "labels": [" Thursday", " Friday", " and", " Wednesday", "Thursday"],
        "probs": [0.792246049, 0.073889372, 0.043671921, 0.0279814454, 0.0132404603],
        "lse": -49.903763,
    },
    {
        "prompt": "The doctor told me to drink more",
        "indices": [1660, 13, 8887, 11, 290],
        "labels": [" water", ".", " tea", ",", " and"],
        "probs": [0.52132819, 0.0418191452, 0.0400789355, 0.0325357519, 0.0263436318],
        "lse": -110.570243,
    },
]


def demo(*options):
    command = [ROOT / "examples/data/demo", PROGRAM, *options]
    return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout


class Demo(ProgramTest):
    def test_values(self):
        results = [json.loads(line) for line in demo("--json").splitlines()]
        for result, expected in zip(results, EXPECTED, strict=True):
            self.assertEqual(result["row_label"], expected["prompt"])
            self.assertEqual(result["indices"], expected["indices"])
            self.assertEqual(result["labels"], expected["labels"])
            self.assert_close(result["probs"], expected["probs"])
            self.assert_close([result["lse"]], [expected["lse"]])

    def test_table(self):
        table = demo()
        self.assertRegex(table, r"\A3 rows of 50257 f32 logits, on (cpu|cuda):")
        self.assertIn('row 1  "Monday, Tuesday, Wednesday,"  (log-sum-exp -49.90', table)
        self.assertRegex(table, r'\n +3635  " Thursday" +0\.7922\d\d  █{31}▊\n')


if __name__ == "__main__":
    unittest.main()
