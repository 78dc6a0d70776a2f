"""Reading text: the forms that people save, and a message for each that is in doubt."""

import unittest

from samples import ROWS, TEXTS, npy
from support import ProgramTest

# The text, and what its message must hold.
REFUSED = [
    ("1,2,3\n\n4,5\n", "line 3: 2 values, but line 1 has 3"),
    ("1 2\r\n3 4 5\r\n", "line 2: 3 values, but line 1 has 2"),
    ("1,2,3\n4,,6\n", "line 2: column 2 is empty", "-inf"),
    ("1,2,3\n4;5;6\n", 'line 2: "4;5;6" in column 1', "separate values as in line 1"),
    ("1 2\n3 0x10\n", 'line 2: "0x10" in column 2 is not a number'),
    ("1,2\na,b\n", 'line 2: "a" in column 1'),
    ("1,2\n#N/A,3\n", 'line 2: "#N/A"'),
    ("1,2\n#DIV/0!,3\n", 'line 2: "#DIV/0!"'),
    ("n/a,n/a\n1,2\n", 'line 1: "n/a"', "--skip-lines 1"),
    ("1.5f 2.5f\n1 2\n", 'line 1: "1.5f"'),
    ("(1.5)\n2\n3\n", 'line 1: "(1.5)"'),
    ("tensor(1.5)\n2\n", 'line 1: "tensor(1.5)"'),
    ("\uff11\n2\n", 'line 1: "\uff11"'),
    ('1\n""\n2\n', "line 2: column 1 is empty"),
    (",5,6\n1,2,3\n", "line 1: column 1 is empty"),
    ("x,2,3\n4,5,6\n", 'line 1: "x"'),
    ("[1 2 3\n 4 5 6]\n", 'line 1: "[1"'),
    ("[1 2 ... 5 6]\n", 'line 1: "..."'),
    ("1;2,5\n3.5;4\n", 'line 2: "3.5" has a point, but earlier values have decimal commas'),
    ("1.234,5;2\n", '"1.234,5"'),
    ("1,234\t5\n", 'the comma in "1,234"', "--decimal comma"),
    ("1,000.5,2\n", '"000.5" after a comma', "thousands"),
    ("1,25\n-3,5\n", 'line 1: "1,25" could be one value or two', "--decimal comma"),
    ("logit\n1,5\n2,5\n", "two values under one name", "--decimal comma"),
    ("1\n2,5\n", 'line 2: the comma in "2,5"'),
    ("a,b\n1,5,2,5\n", "line 2: 4 values, but line 1 names 2 columns"),
    ('"a" "b"\n"1" 0.5 0.25\n', "line 2: 3 values, but line 1 names 2 columns"),
    ("0,1,2\n0.5,1.5,2.5\n", "could be column names", "--skip-lines 1", "--skip-lines 0"),
    ("0 1 2\n0.5 1.5 2.5\n", "could be column names"),
    ("0\n-101.5\n-99.25\n", "could be column names", "--skip-lines 1"),
    ("0,1,2\n5,9,3\n1.5,2.5,0.5\n", "could be column names"),
    ("token_id,logit\n464,1.5\n257,2.5\n", 'line 2: "464" stands beside token 0'),
    ("     a    b\n0  1.5  2.5\n1  0.5  0.3\n", "line 2: 3 values, but line 1 names 2 columns"),
    ("-\u221e,-\u221e\n1,2\n", "line 1:", "is not a number"),
    ("1 1e39\n", '"1e39" is too large for f32'),
    ("1 2\n3 \x1b[2J\x9b\n", r'"\u001b[2J\u009b"'),
    ("a,b,c\n\n", "no numbers"),
]


class Text(ProgramTest):
    def test_forms(self):
        for name, text in TEXTS.items():
            with self.subTest(name):
                self.assert_reads(text, ROWS)

    def test_a_column_is_one_row(self):
        self.assert_reads("logit\n1\n\n3\n2\n", [[1, 3, 2]])
        self.assert_reads(",0\n0,1.5\n1,3\n2,2\n", [[1.5, 3, 2]])

    def test_a_header_in_a_comment(self):
        for header in ("# index,a,b", "#,a,b"):
            self.assert_reads(header + "\n7,1.5,2.5\n", [[1.5, 2.5]])
        self.assert_reads("# step 7, final\n7,1.5,2.5\n", [[7, 1.5, 2.5]])

    def test_a_possible_cut_is_noted(self):
        for text, noted in (("1 2\n3 -12", True), ("1 2\n3 -123\n", False), ("1 2", False)):
            done = self.run_program("topk", pipe=text)
            self.assertEqual((done.returncode, b"no final line break" in done.stderr), (0, noted))

    def test_labels_of_another_count_are_noted(self):
        labels = self.write("token\n" * 9, "labels")
        done = self.run_program("topk", "--labels", labels, pipe="1 " * 8)
        self.assertEqual(done.returncode, 0)
        self.assertIn(b"9 labels for 8 values", done.stderr)

    def test_small_whole_numbers_are_values(self):
        self.assert_reads("0,1,2\n5,4,3\n", [[0, 1, 2], [5, 4, 3]])
        self.assert_reads("1,2\n4,3\n", [[1, 2], [4, 3]])
        self.assert_reads("0,10\n", [[0, 10]])

    def test_masks_and_nan(self):
        text = "-inf,2,-Infinity,1\n-1e300,0,-INF,-inf\nNaN,0,0,0\n0,+inf,0,0\n"
        first, second, *broken = self.objects("topk", "-k", 3, pipe=text)
        self.assertEqual(first["indices"], [1, 3, 0])
        self.assert_close(first["probs"], [0.731059, 0.268941, 0])
        self.assertEqual((second["indices"], second["probs"]), ([1, 0, 2], [1, 0, 0]))
        self.assertEqual([row["probs"] for row in broken], [[None] * 3] * 2)

    def test_refusals(self):
        for text, *causes in REFUSED:
            with self.subTest(text):
                self.assert_bad_file(text, *causes)

    def test_the_fixes_that_messages_name(self):
        self.assert_reads("1,25\n-3,5\n", [[1.25, -3.5]], "--decimal", "comma")
        self.assert_reads("1,25\n-3,5\n", [[1, 25], [-3, 5]], "--decimal", "point")
        self.assert_reads("1,234\t5\n", [[1.234, 5]], "--decimal=comma")
        self.assert_reads("0,1\n0.5,2\n", [[0.5, 2]], "--skip-lines", 1)
        self.assert_reads("0,1\n0.5,2\n", [[0, 1], [0.5, 2]], "--skip-lines", 0)
        self.assert_reads("Run 7\n\n1 2\n", [[1, 2]], "--skip-lines", 1)
        self.assert_bad_file("1.5;2\n", "--decimal asks for", words=["--decimal", "comma"])
        self.assert_bad_file(npy([1], (1,)), "are for text", words=["--skip-lines", 1])

    def test_lines_across_the_read_buffer(self):
        row = [i % 251 / 8 for i in range(2000)]
        for padding in (65535, 65536):
            text = "#" * padding + "\r\n" + (",".join(map(str, row)) + "\r\n") * 7
            self.assert_reads(text, [row] * 7)
            self.assert_bad_file(text + "1,2\r\n", "line 9: 2 values")

    def test_limits(self):
        self.assert_refused(["topk"], "4194304 values", pipe="1 " * (2**22 + 1))
        self.assert_refused(["topk"], "line 1 is longer than", pipe=b" " * (2**26 + 1))


if __name__ == "__main__":
    unittest.main()
