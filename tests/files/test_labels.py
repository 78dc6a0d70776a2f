"""--labels and --row-labels."""

import json
import unittest

from samples import VOCABULARIES, npy
from support import ProgramTest


class Labels(ProgramTest):
    def test_forms(self):
        for name, (content, labels) in VOCABULARIES.items():
            with self.subTest(name):
                self.write(content, "vocab")
                [result] = self.objects("topk", "--labels", "vocab", pipe="1 3 2")
                self.assertEqual(result["labels"], [labels[1], labels[2], labels[0]])
                [result] = self.objects("softmax", "--labels", "vocab", pipe="1 3 2")
                self.assertEqual(result["labels"], labels)

    def test_controls_never_reach_the_terminal(self):
        label = 'a\x1b[2J\x07\0\x7f\x9b\u202e\r\n"\\'
        self.write(json.dumps([label]), "vocab")
        words = ["topk", "--labels", "vocab", "--row-labels", "vocab"]
        shown = r'"a\u001b[2J\u0007\u0000\u007f\u009b\u202e\r\n\"\\"'
        for form in ([], ["--json"]):
            self.assertEqual(self.output(*words, *form, pipe="1").decode().count(shown), 2)
        self.assertEqual(self.objects(*words, pipe="1")[0]["labels"], [label])

    def test_table(self):
        self.write("Ġa\næĹ¥æľ¬\nâĢ\n", "vocab")
        lines = self.output("softmax", "--labels", "vocab", pipe="0 -inf -inf").decode()
        self.assertEqual(
            lines.splitlines()[3:],
            [
                "    index  token            probability",
                '        0  " a"                1.000000  ' + "█" * 40,
                '        1  "日本"              0.000000',
                r'        2  "\xe2\x80"          0.000000',
            ],
        )

    def test_a_padded_vocabulary(self):
        self.write("\n".join("abcdefg"), "vocab")
        [result] = self.objects("topk", "-k2", "--labels", "vocab", pipe="1 2 3 4 5 6 7 8")
        self.assertEqual(result["labels"], [None, "g"])

    def test_captions_are_not_tokens(self):
        self.write("Ġa\nĠb\n", "rows")
        results = self.objects("topk", "--row-labels", "rows", pipe="1 2\n3 4")
        self.assertEqual([result["row_label"] for result in results], ["Ġa", "Ġb"])

    def test_captions_must_match_the_rows(self):
        words = ["topk", "--row-labels", self.write("a\nb\n", "rows")]
        self.assert_refused(words, "2 labels", "has 1 row", pipe="1 2")
        self.assert_refused(words, "2 labels", "has 3 rows", pipe="1 2\n" * 3)
        self.assert_refused(words, "2 labels", "has 3 rows", pipe=npy([0] * 6, (3, 2)))

    def test_bad_files(self):
        for content, cause in [
            ("a\nb\n", "2 labels, but the rows of standard input have 3 values"),
            ("a\nb\nc\nd\n", "4 labels"),
            ("", "no labels"),
            ('["a", 2, "c"]', "item 1 of the list is not a string"),
            ('["a", "b"', "truncated JSON"),
            ('{"a": 0, "b": 0}', '"b" has number 0, which another has too'),
            ('{"a": -1}', '"a" needs a whole number'),
            ('{"a": 4194304}', "from 0 to 4194303"),
            ('{"vocab_size": 3, "model_type": "gpt2"}', "no vocabulary"),
            ('{"added_tokens": [{"id": 0}]}', "no content"),
            (json.dumps(["x" * 70000]), "limit is 65536"),
            (("x" * 60000 + "\n") * 300, "limit of 16777216"),
            (b"\n\x0e\n\x05<unk>\x15\0\0\0\0", "binary"),
        ]:
            with self.subTest(cause):
                words = ["topk", "--labels", self.write(content, "vocab")]
                self.assert_refused(words, "vocab", cause, pipe="1 2 3")


if __name__ == "__main__":
    unittest.main()
