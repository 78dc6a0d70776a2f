"""Reading safetensors files, and the JSON of their headers."""

import struct
import unittest

from samples import ROWS, VALUES, safetensors, safetensors_from_header, tensor_bytes
from support import ProgramTest, softmax

ENTRY = b'"x":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}'
SEVERAL = safetensors(
    {"ids": ("I64", [2], [7, 8]), "logits": ("F32", [1, 2, 3], VALUES), "é": ("F16", [2], [1, 2])}
)


def with_header(header):
    return safetensors_from_header(header, tensor_bytes(VALUES, "F32"))


def with_metadata(value):
    return with_header(b'{"__metadata__":' + value + b"," + ENTRY + b"}")


class Safetensors(ProgramTest):
    def test_types(self):
        for dtype in ("F32", "F16", "BF16", "F64"):
            with self.subTest(dtype):
                data = safetensors({"x": (dtype, [2, 3], VALUES)}, {"format": "pt"})
                self.assert_reads(data, ROWS)
                self.assert_close(self.objects("softmax", pipe=data)[1]["probs"], softmax(ROWS[1]))

    def test_header_length_that_looks_like_another_format(self):
        for length in (0x80, 0x93, 0x8B1F, 0xFEFF):
            self.assert_reads(with_header((b"{" + ENTRY + b"}").ljust(length)), ROWS)

    def test_choosing_a_tensor(self):
        self.assert_reads(SEVERAL, ROWS, "--tensor", "logits")
        self.assert_reads(SEVERAL, [[1, 2]], "--tensor", "é")
        self.assert_bad_file(SEVERAL, '3 tensors; choose one with --tensor: "ids", "logits", "é"')
        self.assert_bad_file(SEVERAL, 'named "z"; it holds "ids"', words=["--tensor", "z"])
        self.assert_bad_file(SEVERAL, 'named "log"; it holds "logits"\n', words=["--tensor=log"])
        self.assert_bad_file(SEVERAL, '"ids" has dtype "I64"', words=["--tensor", "ids"])
        self.assert_bad_file("1 2\n", "--tensor is for safetensors", words=["--tensor", "x"])
        many = safetensors({f"layer.{i}": ("F32", [1], [0]) for i in range(500)})
        self.assert_bad_file(many, '"layer.0", "layer.1"', " more")

    def test_every_truncation(self):
        for length in range(9, len(SEVERAL), 3):
            self.assert_bad_file(SEVERAL[:length], "truncated", words=["--tensor", "logits"])

    def test_bad_headers(self):
        for content, cause in [
            (struct.pack("<Q", 100_000_001) + b"{", "limit is 100000000"),
            (safetensors({}), "no tensors"),
            (with_header(b"{" + ENTRY + b"}") + b"\0", "oversized"),
            (with_header(b"{" + ENTRY.replace(b"[2,3]", b"[2,2]") + b"}"), "need 16"),
            (with_header(b"{" + ENTRY.replace(b"[2,3]", b"[2,3.0]") + b"}"), "no valid shape"),
            (with_header(b"{" + ENTRY.replace(b"[2,3]", b"[-2,3]") + b"}"), "no valid shape"),
            (with_header(b"{" + ENTRY.replace(b"0,24", b"24,0") + b"}"), "no valid data_offsets"),
            (with_header(b"{" + ENTRY.replace(b"0,24", b"4,28") + b"}"), "gaps"),
            (with_header(b"{" + ENTRY.replace(b"dtype", b"type") + b"}"), "no valid dtype"),
        ]:
            with self.subTest(cause):
                self.assert_bad_file(content, cause)
        twice = with_header(b"{" + ENTRY + b"," + ENTRY + b"}")
        self.assert_bad_file(twice, '2 tensors are named "x"', words=["--tensor", "x"])
        self.assert_bad_file(b"\x40\0\0\0", "truncated", words=["--tensor", "x"])

    def test_valid_json(self):
        nested = b"[" * 63 + b"]" * 63
        varied = b'{ "a" : [ -0.5e+3, 1E2, true, false, null, "\\/\\ud83d\\ude00", {} ] }'
        for value in (nested, varied, b'"' + b"x" * 200_000 + b'"'):
            self.assert_reads(with_metadata(value), ROWS)

    def test_invalid_json(self):
        numbers = [b"01", b"1.", b".5", b"1e", b"-", b"+1", b"NaN", b"tru"]
        containers = [b"[1,]", b"[,1]", b"[1 2]", b"[1}", b'{"a"}', b'{"a":1,}', b"{1:2}", b"'a'"]
        strings = [b'"\\x"', b'"\\u12"', b'"\\ud83d"', b'"\\ude00"', b'"\n"', b'"\xc0\x80"']
        for value in numbers + containers + strings:
            with self.subTest(value):
                self.assert_bad_file(with_metadata(value), "malformed JSON at byte")
        self.assert_bad_file(with_metadata(b"[" * 64 + b"]" * 64), "deeper than 64")
        self.assert_bad_file(with_header(b"{" + ENTRY + b"}x"), "expected the end")


if __name__ == "__main__":
    unittest.main()
