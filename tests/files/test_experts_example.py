"""examples/experts.c, which the environment's TOKSTEP_EXPERTS_EXAMPLE names, on every device."""

import math
import os
import re
import subprocess
import unittest

from support import ROOT, ProgramTest, multiply, random_values, softmax

EXAMPLE = os.environ.get("TOKSTEP_EXPERTS_EXAMPLE", ROOT / "build/examples/experts_example")
WIDTH, EXPERT_WIDTH, EXPERTS, K = 64, 32, 16, 4


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def swiglu(gate, up, down, x):
    pairs = zip(multiply(gate, x), multiply(up, x), strict=True)
    return multiply(down, [g * sigmoid(g) * u for g, u in pairs])


def block():
    """The experts, their weights and y, from the same random numbers."""
    values = random_values()

    def matrix(rows, width):
        return [[next(values) / 2 for _ in range(width)] for _ in range(rows)]

    shapes = [(EXPERT_WIDTH, WIDTH), (EXPERT_WIDTH, WIDTH), (WIDTH, EXPERT_WIDTH)]
    router = matrix(EXPERTS, WIDTH)
    stacks = [[matrix(*shape) for _ in range(EXPERTS)] for shape in shapes]
    shared_router, shared = matrix(1, WIDTH), [matrix(*shape) for shape in shapes]
    x = [next(values) for _ in range(WIDTH)]

    logits = multiply(router, x)
    chosen = sorted(range(EXPERTS), key=lambda e: -logits[e])[:K]
    weights = softmax([logits[e] for e in chosen])
    terms = [swiglu(*(stack[e] for stack in stacks), x) for e in chosen] + [swiglu(*shared, x), x]
    factors = [*weights, sigmoid(multiply(shared_router, x)[0]), 1]
    return chosen, weights, multiply(zip(*terms, strict=True), factors)


class Example(ProgramTest):
    def test_the_block(self):
        chosen, weights, y = block()
        wanted = [number for pair in zip(chosen, weights, strict=True) for number in pair] + y[:4]
        for device in self.devices():
            printed = re.findall(
                r"-?\d+\.?\d*", subprocess.check_output([EXAMPLE, device], text=True)
            )
            for got, right in zip(printed, wanted, strict=True):
                self.assertAlmostEqual(float(got), right, delta=0.005)


if __name__ == "__main__":
    unittest.main()
