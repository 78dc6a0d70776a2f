"""examples/attention.c, which TOKSTEP_ATTENTION_EXAMPLE names, on every device."""

import os
import re
import subprocess
import unittest

from support import ROOT, ProgramTest, multiply, random_values, softmax

EXAMPLE = os.environ.get("TOKSTEP_ATTENTION_EXAMPLE", ROOT / "build/examples/attention_example")
HEADS, KV_HEADS, DIM, STEPS, LATE = 4, 2, 32, 40, 15


def last_heads():
    """Each sequence's query, key and value for every token, from the same random numbers."""
    values, sequences = random_values(), ([], [])

    def last_of(heads):
        return [next(values) for _ in range(heads * DIM)][-DIM:]

    for step in range(STEPS):
        for tokens in sequences[: 1 + (step >= LATE)]:
            tokens.append((last_of(HEADS), last_of(KV_HEADS), last_of(KV_HEADS)))
    return sequences


class Example(ProgramTest):
    def test_both_sequences(self):
        wanted = []
        for tokens in last_heads():
            queries, keys, values = zip(*tokens, strict=True)
            probs = softmax([score / DIM**0.5 for score in multiply(keys, queries[-1])])
            wanted += [len(tokens), *multiply(zip(*values, strict=True), probs)[:4]]
        for device in self.devices():
            printed = re.findall(
                r"-?\d+\.?\d*", subprocess.check_output([EXAMPLE, device], text=True)
            )
            for got, right in zip(printed, wanted, strict=True):
                self.assertAlmostEqual(float(got), right, delta=1e-4)


if __name__ == "__main__":
    unittest.main()
