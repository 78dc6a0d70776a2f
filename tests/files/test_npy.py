"""Reading .npy files."""

import itertools
import math
import unittest

from samples import ROWS, VALUES, npy, npy_header, npy_start
from support import ProgramTest


class Npy(ProgramTest):
    def test_versions_types_and_byte_orders(self):
        for version, order, code in itertools.product((1, 2, 3), "<>", ("f2", "f4", "f8")):
            with self.subTest(version=version, dtype=order + code):
                self.assert_reads(npy(VALUES, (2, 3), order + code, version=version), ROWS)

    def test_leading_dimensions_make_rows(self):
        self.assert_reads(npy(VALUES, (6,)), [VALUES])
        self.assert_reads(npy(VALUES * 2, (2, 1, 2, 3)), ROWS * 2)

    def test_fortran_order(self):
        def value(batch, step, token):
            return batch * 16 + step * 4 + token

        stored = [value(b, s, t) for t in range(4) for s in range(3) for b in range(2)]
        rows = [[value(b, s, t) for t in range(4)] for b in range(2) for s in range(3)]
        for dtype in ("<f2", ">f4", ">f8"):
            self.assert_reads(npy(stored, (2, 3, 4), dtype, fortran=True), rows)

    def test_f64_is_rounded_to_f32(self):
        data = npy([1, 1 + 2**-24, 1 + 2**-24 + 2**-50, -1e300], (4,), "<f8")
        [result] = self.objects("topk", pipe=data)
        self.assertEqual(result["indices"], [2, 0, 1, 3])
        self.assertEqual(result["probs"][3], 0)

    def test_headers_of_other_writers(self):
        header = npy_header('{"shape":(2L,3L),"fortran_order":False,"descr":"<f4"}')
        self.assert_reads(header + npy(VALUES, (6,))[-24:], ROWS)

    def test_no_rows(self):
        self.assertEqual(self.objects("topk", pipe=npy([], (0, 3))), [])
        self.assertIn(b"0 rows of 3", self.output("softmax", pipe=npy([], (2, 0, 3), fortran=True)))

    def test_non_finite_rows(self):
        data = npy([math.nan, math.nan, 0, 1, -math.inf, -math.inf], (3, 2))
        nans, plain, masked = self.objects("topk", pipe=data, device=None)
        self.assertEqual((nans["indices"], nans["probs"], nans["lse"]), ([0, 1], [None] * 2, None))
        self.assert_close(plain["probs"], [0.731059, 0.268941])
        self.assertEqual((masked["probs"], masked["lse"]), ([0, 0], None))

    def test_every_truncation(self):
        data = npy(VALUES, (2, 3))
        for length in range(1, len(data)):
            self.assert_bad_file(data[:length], "truncated")
        self.assert_bad_file(npy(VALUES, (2, 3), fortran=True)[:-1], "truncated")

    def test_other_dtypes_are_named(self):
        names = {"<i8": "integer", "|b1": "bool", "<c8": "complex", "|O": "object", "<V2": "void"}
        for dtype, name in {**names, "<f16": "long double"}.items():
            self.assert_bad_file(npy_start((1,), dtype), dtype, name)
        self.assert_bad_file(npy_start((1,), [("a", "<f4")]), "structured")

    def test_bad_headers(self):
        for content, cause in [
            (npy([1], ()), "scalar"),
            (npy([], (2, 0)), "last dimension is 0"),
            (npy_start((2**40, 2**40)), "too large"),
            (npy_start((10**30,)), "too large"),
            (npy_start((1,) * 65), "more than 64 dimensions"),
            (npy_start((-1, 3)), "expected a size"),
            (npy([1], (1,), version=4), "version is 4.0"),
            (npy_header("{'descr': '<f4', 'shape': (1,)}"), 'no "fortran_order"'),
            (npy_header("{'shape': (1,), 'shape': (1,)}"), 'unexpected key "shape"'),
            (npy_header(" " * 70000, version=2), "limit is 65536"),
            (npy(VALUES, (2, 3)) * 2, "several arrays"),
        ]:
            with self.subTest(cause):
                self.assert_bad_file(content, cause)

    def test_other_formats_are_named(self):
        for content, cause in [
            (b"", "empty"),
            (b"PK\3\4rest", ".npz"),
            (b"\x1f\x8b\x08", "gzip"),
            (b"\x80\x04\x95", "pickle"),
            (b"GGUF\3\0\0\0", "GGUF"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
            ("1,2\n".encode("utf-16"), "UTF-16"),
            (npy(VALUES, (6,))[-24:], "binary data"),
        ]:
            with self.subTest(cause):
                self.assert_bad_file(content, cause)


if __name__ == "__main__":
    unittest.main()
