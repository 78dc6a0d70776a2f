"""What tokstep inspect prints."""

import math
import unittest

from gguf_samples import EVERY_VALUE, Q8_0, Q8_1, gguf, tensor
from support import ProgramTest

KEYS = {"general.architecture": ("string", "llama"), "general.name": ("string", "Tiny")}
TENSORS = [
    tensor("norm", [64]),
    tensor("up", [64, 100], Q8_0),
    tensor("old", [32, 2], Q8_1),
    tensor("new", [16, 8], 99, bytes(32)),
    tensor("experts", [32, 4, 3], Q8_0),
]

TABLE = """\
"Tiny", architecture "llama"
GGUF version 3, 8.0 kB, 2 keys, 5 tensors, alignment 32

  tensor     type      width x rows              size
  "norm"     f32       64                       256 B
  "up"       q8_0      64 x 100                6.8 kB
  "old"      q8_1      32 x 2                    72 B  unsupported
  "new"      type 99   16 x 8                    32 B  unknown
  "experts"  q8_0      32 x 4 x 3               408 B

  type      tensors        weights       size   bits   share
  q8_0            2           6784     7.2 kB   8.50   95.2%
  f32             1             64      256 B  32.00    3.4%
  q8_1            1             64       72 B   9.00    1.0%  unsupported
  type 99         1            128       32 B   2.00    0.4%  unknown
  all             5           7040     7.6 kB   8.60  100.0%

Unsupported as weights: 2 tensors (104 B) of q8_1, type 99.
"""


class Inspect(ProgramTest):
    def table(self, content, *words):
        return self.output("inspect", self.write(content), *words, device=None).decode()

    def json(self, content, *words):
        return self.objects("inspect", self.write(content), *words, device=None)

    def test_table(self):
        self.assertEqual(self.table(gguf(KEYS, TENSORS)), TABLE)
        title, _, *totals = TABLE.split("\n\n")
        self.assertEqual(
            self.table(gguf(KEYS, TENSORS), "--summary"), "\n\n".join([title, *totals])
        )
        self.assertIn("Every tensor's type is supported.", self.table(gguf(KEYS, TENSORS[:2])))

    def test_json(self):
        content = gguf(KEYS, TENSORS)
        model, *rest = self.json(content)
        self.assertEqual([one["kind"] for one in rest], ["tensor"] * 5 + ["type"] * 4)
        self.assertEqual(
            model,
            {"kind": "model", "file": "input", "name": "Tiny", "architecture": "llama"}
            | {"version": 3, "shards": 1, "alignment": 32, "data_offset": 352, "keys": 2}
            | {"tensors": 5, "unsupported_tensors": 2, "elements": 7040, "bytes": 7568}
            | {"file_bytes": len(content)},
        )
        self.assertEqual(
            rest[3],
            {"kind": "tensor", "name": "new", "shape": [16, 8], "shard": 0, "offset": 7520}
            | {"type": None, "type_id": 99, "elements": 128, "bytes": 32, "supported": False},
        )
        self.assertEqual(
            rest[5],
            {"kind": "type", "tensors": 2, "type": "q8_0", "type_id": 8, "elements": 6784}
            | {"bytes": 7208, "supported": True},
        )

    def test_every_type_of_value(self):
        keys = self.json(gguf(EVERY_VALUE | {"nan": ("f32", math.nan)}), "--metadata")[1:]
        self.assertEqual(
            {key["name"]: (key["type"], key["value"]) for key in keys},
            EVERY_VALUE | {"nested": ("array", [None, None]), "nan": ("f32", None)},
        )

    def test_long_values_are_whole_only_on_request(self):
        content = gguf(
            {"n": ("i32", list(range(9))), "s": ("string", "x" * 500), "e": ("f32", 1e-5)}
        )
        table = self.table(content, "--metadata")
        self.assertRegex(table, r'"n" +i32\[9\] +0, 1, 2, 3, \.\.\.\n')
        self.assertRegex(table, r'"s" +string +"x{50,80}\.\.\."\n')
        self.assertRegex(table, r'"e" +f32 +1e-05\n')
        self.assertEqual(self.table(content, "--key", "n").split(), list("012345678"))
        self.assertEqual(self.table(content, "--key", "s"), f'"{"x" * 500}"\n')
        self.assertEqual([key["value"] for key in self.json(content, "--key", "e")], [1e-5])
        self.assert_refused(["inspect", "input", "--key", "z"], 'key "z" is missing', device=None)

    def test_names_cannot_drive_the_terminal(self):
        name = b'\x1b[2J\n"\xc2\x9b\xe2\x80\xae\xff%n'
        keys = {name: ("string", name), "general.name": ("string", name)}
        content = gguf(keys, [tensor(name, [1])])
        table = self.table(content, "--metadata")
        self.assertEqual(table.count(r'"\u001b[2J\n\"\u009b\u202e\xff%n"'), 5)
        self.assertRegex(table, r"\A[ -~\n]*\Z")
        names = [one["name"] for one in self.json(content)[:2]]
        self.assertEqual(names, [name.decode(errors="replace")] * 2)
        self.write(gguf({}, [tensor(name, [1])] * 2))
        self.assert_refused(["inspect", "input"], r'"\u001b[2J\n\"\u009b', device=None)

    def test_usage(self):
        self.assert_refused(["inspect"], "needs a GGUF file", device=None)
        self.assert_refused(["inspect", "a", "b"], 'unexpected argument "b"', device=None)


if __name__ == "__main__":
    unittest.main()
