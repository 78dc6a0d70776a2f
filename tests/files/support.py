"""Runs the program under test, which the environment's TOKSTEP names, and checks its results."""

import ast
import json
import math
import os
import re
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = str(Path(os.environ.get("TOKSTEP", ROOT / "build/tokstep")).resolve())


def log_softmax(row, temperature=1.0):
    top = max(row)
    total = math.fsum(math.exp((x - top) / temperature) for x in row)
    return [(x - top) / temperature - math.log(total) for x in row]


def random_values():
    """Those of the examples."""
    state = 1
    while True:
        state = state * 48271 % (2**31 - 1)
        yield (state % 255 - 127) / 128


def multiply(matrix, x):
    return [sum(a * b for a, b in zip(row, x, strict=True)) for row in matrix]


def softmax(row, temperature=1.0):
    return [math.exp(x) for x in log_softmax(row, temperature)]


def split_npy(data):
    """The header's dictionary, and the bytes after it."""
    assert data[:8] == b"\x93NUMPY\1\0"
    start = 10 + struct.unpack_from("<H", data, 8)[0]
    assert start % 64 == 0
    return ast.literal_eval(data[10:start].decode()), data[start:]


def table_lines(table):
    """With "_" for each digit past the fourth decimal, where back ends may differ."""
    return re.sub(r"(?<=\.\d{4})\d+", lambda last: "_" * len(last[0]), table.decode()).splitlines()


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


class ProgramTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, content, name="input"):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def names(self):
        return sorted(path.name for path in self.folder.iterdir())

    def command(self, *words, device="cpu"):
        """A `device` of None takes the default, which is a GPU where there is one."""
        return [PROGRAM, *map(str, words), *(["--device", device] if device else [])]

    def run_program(self, *words, pipe=b"", device="cpu", **options):
        return subprocess.run(
            self.command(*words, device=device),
            input=pipe.encode() if isinstance(pipe, str) else pipe,
            capture_output=True,
            cwd=self.folder,
            check=False,
            **options,
        )

    def output(self, *words, **options):
        done = self.run_program(*words, **options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def objects(self, *words, **options):
        lines = self.output(*words, "--json", **options).splitlines()
        return [json.loads(line, parse_constant=refuse_constant) for line in lines]

    def devices(self):
        """The one that TOKSTEP_TEST_DEVICE names, or else those that have every operation."""
        if "TOKSTEP_TEST_DEVICE" in os.environ:
            return [os.environ["TOKSTEP_TEST_DEVICE"]]
        listed = [found["device"] for found in self.objects("devices", device=None)]
        return [name for name in listed if not name.startswith("vulkan")]

    def assert_close(self, got, wanted, floor=1e-12):
        """Within the kernels' budget. For logarithms, `floor` is 1."""
        self.assertEqual(len(got), len(wanted))
        for value, right in zip(got, wanted, strict=True):
            self.assertAlmostEqual(value, right, delta=1e-5 * max(floor, abs(right)))

    def assert_reads(self, content, rows, *words):
        """From a file and from a pipe, the content gives the logits `rows`."""
        for source, pipe in ((self.write(content), b""), ("-", content)):
            got = self.objects("topk", source, "-k", len(rows[0]), "--log", *words, pipe=pipe)
            self.assertEqual([result["row"] for result in got], list(range(len(rows))))
            for result, row in zip(got, rows, strict=True):
                order = sorted(range(len(row)), key=row.__getitem__, reverse=True)
                self.assertEqual(result["indices"], order)
                logits = [prob + result["lse"] for prob in result["probs"]]
                self.assert_close(logits, [row[i] for i in order], floor=max(1, max(row)))

    def assert_refused(self, words, *causes, **options):
        """Status 2, no results, and one line that holds every cause."""
        done = self.run_program(*words, **options)
        self.assertEqual((done.returncode, done.stdout), (2, b""), done.stderr)
        self.assertRegex(done.stderr.decode(), r"\Atokstep: [^\n]*\n\Z")
        for cause in causes:
            self.assertIn(cause, done.stderr.decode())

    def assert_bad_file(self, content, *causes, words=()):
        self.assert_refused(["softmax", self.write(content), *words], "input: ", *causes)
        self.assert_refused(["topk", *words], "standard input: ", *causes, pipe=content)
