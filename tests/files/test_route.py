"""tokstep route, against routing in Python's doubles."""

import math
import random
import struct
import unittest
from collections import Counter

from samples import npy, npy_start, safetensors
from support import ProgramTest, softmax, split_npy

SCORES = {
    "softmax": softmax,
    "sigmoid": lambda row: [1 / (1 + math.exp(-x)) for x in row],
    "sqrt_softplus": lambda row: [math.sqrt(math.log1p(math.exp(x))) for x in row],
}
THREE = "0 0 -inf -inf\n0 -inf -inf 0\nnan 0 0 1\n"


def numbers(count, spread, seed):
    """Distinct, and exact in f16."""
    return [x * spread / 512 for x in random.Random(seed).sample(range(-512, 512), count)]


def route(row, k, score="softmax", bias=None, groups=1, top_groups=1, best=1):
    """The chosen experts and their scores. A group ranks as the sum of its `best` best."""
    scores, size = SCORES[score](row), len(row) // groups
    keys = [x + bias[e] if bias else x for e, x in enumerate(scores)]
    merits = [sum(sorted(keys[g * size : (g + 1) * size])[-best:]) for g in range(groups)]
    kept = sorted(range(groups), key=lambda g: -merits[g])[:top_groups]
    chosen = sorted((e for e in range(len(row)) if e // size in kept), key=lambda e: -keys[e])[:k]
    return chosen, [scores[e] for e in chosen]


def normalized(weights):
    return [weight / sum(weights) for weight in weights]


class Route(ProgramTest):
    def logits(self, tokens, experts, dtype="<f4"):
        rows = [numbers(experts, 4, seed) for seed in range(tokens)]
        self.write(npy([x for row in rows for x in row], (tokens, experts), dtype))
        return rows

    def assert_routes(self, words, wanted, experts, **options):
        *tokens, load = self.objects("route", "input", *words, **options)
        self.assertEqual([token["row"] for token in tokens], list(range(len(wanted))))
        for token, (indices, weights) in zip(tokens, wanted, strict=True):
            self.assertEqual(token["indices"], indices)
            self.assert_close(token["weights"], weights)
        counts = Counter(e for indices, _ in wanted for e in indices)
        loads = [counts[e] for e in range(experts)]
        self.assertEqual((load["rows"], load["load"]), (len(wanted), loads))
        self.assertEqual((load["busiest"], load["idle"]), (loads.index(max(loads)), loads.count(0)))
        self.assert_close([load["max_over_mean"]], [max(loads) * experts / sum(loads)])

    def test_defaults(self):
        wanted = [route(row, 8) for row in self.logits(20, 256, "<f2")]
        for device in self.devices():
            self.assert_routes([], [(i, normalized(w)) for i, w in wanted], 256, device=device)
        token, load = self.objects("route", pipe="1 3 2", device=None)
        self.assertEqual(list(token), ["row", "indices", "weights", "device"])
        keys = ["rows", "load", "busiest", "idle", "max_over_mean", "nan_rows", "device"]
        self.assertEqual((token["indices"], list(load)), ([1, 2, 0], keys))
        token, _ = self.objects("route", "--groups", 2, pipe="1 3 2 4")
        self.assertEqual(token["indices"], [3, 2])

    def test_scores_as_weights(self):
        rows = self.logits(3, 1024)
        for name in (*SCORES, "sqrt-softplus"):
            wanted = [route(row, 32, name.replace("-", "_")) for row in rows]
            self.assert_routes(["-k32", "--score", name, "--no-renormalize"], wanted, 1024)

    def test_bias_groups_and_scales(self):
        rows, bias, scales = self.logits(12, 64), numbers(64, 0.25, 100), numbers(64, 2, 101)
        tensors = {"gate.bias": ("F16", [64], bias), "other": ("F32", [1], [0])}
        files = ["--bias", self.write(safetensors(tensors), "model") + ":gate.bias"]
        files += ["--expert-scales", "-", "--decimal", "comma"]
        column = "".join(f"{scale}\n" for scale in scales).replace(".", ",")
        for group_score, best in (("max", 1), ("top2_sum", 2)):
            wanted = []
            for indices, scores in (route(row, 6, "sigmoid", bias, 8, 3, best) for row in rows):
                pairs = zip(indices, normalized(scores), strict=True)
                wanted.append((indices, [2.5 * weight * scales[e] for e, weight in pairs]))
            words = ["-k", 6, "--score=sigmoid", "--groups", 8, "--top-groups", 3, "--scale", 2.5]
            words += ["--group-score", group_score, *files]
            self.assert_routes(words, wanted, 64, pipe=column, device=None)

    def test_non_finite(self):
        *_, broken, load = self.objects("route", "-k2", pipe=THREE, device=None)
        self.assertEqual((broken["indices"], broken["weights"]), ([3, 1], [None, None]))
        self.assertEqual((load["load"], load["nan_rows"]), ([2, 2, 0, 2], 1))
        token, _ = self.objects("route", "-k1", "--bias", self.write("-inf 0"), pipe="9 0")
        self.assertEqual(token["indices"], [1])

    def test_table(self):
        words = ["route", "-k2", "--row-labels", self.write("a\nb\nc\n")]
        heading, *lines = self.output(*words, pipe=THREE).decode().splitlines()
        self.assertIn("4 f32 logits a row, on cpu", heading)
        table = [
            "",
            "    row  expert:weight, best first",
            '      0  0:0.5000  1:0.5000  "a"',
            '      1  0:0.5000  3:0.5000  "b"',
            '      2  3:   nan  1:   nan  "c"',
            "",
            " expert     tokens",
            "      0          2  " + "█" * 40,
            "      1          2  " + "█" * 40,
            "      2          0",
            "      3          2  " + "█" * 40,
            "",
            "busiest   0 (2), 1 (2), 3 (2)",
            "idle      1 of 4: 2",
            "max/mean  1.33 (2 / 1.5)",
            "nan       1 row with NaN or +inf, counted above",
        ]
        self.assertEqual(lines, table)
        summary = self.output(*words, "--summary", pipe=THREE).decode().splitlines()
        self.assertEqual(summary, [heading, *table[5:]])

    def test_many_experts_in_many_batches(self):
        rows = {best: struct.pack("<72e", *(e == best for e in range(72))) for best in (1, 9, 70)}
        data = npy_start((30001, 72), "<f2") + rows[9] * 10000 + rows[70] * 20000 + rows[1]
        lines = self.output("route", "-k1", "--summary", pipe=data).decode().splitlines()
        self.assertEqual(
            lines[2:],
            [
                " expert  tokens, from · for none to █ for 20000",
                "      0  ·▁······ ·▄······" + " ········" * 6,
                "     64  ······█·",
                "",
                "busiest   70 (20000), 9 (10000), 1 (1)",
                "idle      69 of 72: 0, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, ...",
                "max/mean  48.00 (20000 / 416.681)",
            ],
        )

    def test_no_rows(self):
        [load] = self.objects("route", pipe=npy([], (0, 3)))
        self.assertEqual((load["load"], load["idle"]), ([0, 0, 0], 3))
        self.assertEqual((load["busiest"], load["max_over_mean"]), (None, None))
        self.assertRegex(
            self.output("route", "--summary", pipe=npy([], (0, 3))), rb"\A0 rows.*\n\Z"
        )

    def test_output(self):
        logits = npy([0, 1, 1, 2, 0, 2], (2, 1, 3))
        said, load = self.objects("route", "-k2", "-o", "out", pipe=logits)
        self.assertEqual((said["output"], load["load"]), ("out", [1, 1, 2]))
        written = (self.folder / "out").read_bytes()
        header, data = split_npy(written)
        fields = [("indices", "<i4", (2,)), ("weights", "<f4", (2,))]
        self.assertEqual((header["descr"], header["shape"]), (fields, (2, 1)))
        first, second = struct.iter_unpack("<2i2f", data)
        self.assertEqual((first[:2], second[:2]), ((1, 2), (0, 2)))
        self.assert_close(first[2:] + second[2:], [0.5] * 4)
        self.assertEqual(self.output("route", "-k2", "-o", "-", pipe=logits), written)

    def test_refusals(self):
        eight, zeros = self.write("1 2 3 4 5 6 7 8\n", "eight"), " 0" * 7
        for words, cause in [
            (["-k", 33], "from 1 to 32"),
            (["-k", 9], "-k is 9, but eight has only 8 experts"),
            (["-k", 5, "--groups", 4, "--top-groups", 2], "-k is 5, but only 4 of the 8 experts"),
            (["--groups", 3], "--groups is 3, which does not divide the 8 experts of eight"),
            (["--top-groups", 2], "--top-groups is 2, but --groups is only 1"),
            (["--groups", 8, "--group-score", "top2-sum"], "top2_sum needs two experts"),
            (["--group-score", "top2"], '--group-score is "top2", but must be max or top2_sum'),
            (["--score", "sigmoids"], '--score is "sigmoids"'),
            (["--scale", "1e39"], "--scale is 1e39, but must be a finite"),
            (["--labels", eight], "--row-labels names the tokens"),
            (["--bias", "missing"], "missing: cannot open"),
            (["--bias", self.write("1 2", "two")], "--bias: two has 2 values a row, but eight has"),
            (["--bias", self.write(f"0{zeros}\n" * 3, "rows")], "--bias: rows has several rows"),
            (["--bias", self.write(npy([], (0, 8)), "none")], "--bias: none has no row"),
            (["--bias", self.write(npy([0] * 7, (8,)), "cut")], "cut: truncated"),
            (["--bias", self.write(zeros + " nan", "bad")], "--bias: bad has nan for expert 7"),
            (["--expert-scales", self.write("inf" + zeros, "big")], "must have a finite number"),
            (["--bias", self.write("1" + zeros, "bias"), "-o", "bias"], "would be lost"),
            (["-o", eight], "would be lost"),
        ]:
            with self.subTest(cause):
                self.assert_refused(["route", eight, *words], cause)
        self.assert_refused(["route"], "route's limit is 1024", pipe=npy_start((1025,)))
        self.assertIn(b"--top-groups", self.output("route", "--help"))


if __name__ == "__main__":
    unittest.main()
