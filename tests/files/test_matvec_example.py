"""examples/matvec.c, which the environment's TOKSTEP_MATVEC_EXAMPLE names, on every device."""

import os
import struct
import subprocess
import unittest

from gguf_samples import Q8_0, Q8_1, gguf, tensor
from support import ROOT, ProgramTest

EXAMPLE = os.environ.get("TOKSTEP_MATVEC_EXAMPLE", ROOT / "build/examples/matvec_example")


class Example(ProgramTest):
    def multiply(self, *words):
        rows = b"".join(2 * struct.pack("<e32b", 0.5, *[code] * 32) for code in (1, -2, 0, 5, 9))
        tensors = [tensor("old", [32, 2], Q8_1), tensor("up", [64, 5], Q8_0, rows)]
        command = [EXAMPLE, self.write(gguf({}, tensors)), *words]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder, check=False)

    def test_sums_of_rows(self):
        for device in self.devices():
            done = self.multiply("up", device)
            self.assertEqual((done.returncode, done.stdout), (0, "5 x 64 q8_0: 32 -64 0 160\n"))

    def test_refusals(self):
        for name, cause in (("down", 'tensor "down" is missing'), ("old", "q8_1")):
            done = self.multiply(name)
            self.assertNotEqual(done.returncode, 0)
            self.assertIn(cause, done.stderr)


if __name__ == "__main__":
    unittest.main()
