"""The commands on a device that lacks some operations and types."""

import json
import struct
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "files"))
from gguf_samples import Q8_0, gguf, tensor
from support import ProgramTest, softmax

IQ4_NL = 20
ROW = [0.5, 3, -1, 2]
TEXT = " ".join(map(str, ROW))
LACKED = ["topk_merge", "logprobs", "compare", "dequantize", "experts"]
MODEL = gguf(
    {},
    [
        tensor("output.weight", (32, 512), Q8_0, (struct.pack("<e", 1) + bytes([1] * 32)) * 512),
        tensor("blk.0.attn_q.weight", (32, 3), IQ4_NL, bytes(3 * 18)),
        tensor("blk.1.attn_q.weight", (32, 3), IQ4_NL, bytes(3 * 18)),
    ],
)


class VulkanTest(ProgramTest):
    def run_program(self, *words, **options):
        return super().run_program(*words, **{"device": "vulkan", **options})

    def assert_stops(self, message, *words):
        done = self.run_program(*words)
        self.assertEqual(done.returncode, 2, done.stderr)
        self.assertIn(message, done.stderr.decode())
        return done.stdout.decode()


class Check(VulkanTest):
    def test_what_is_lacked_neither_passes_nor_fails(self):
        *lacked, summary = self.objects("check", "--quick", *LACKED, "advance")
        for line, name in zip(lacked, LACKED, strict=True):
            reason = f"tks_{name} is not supported on vulkan:0"
            wanted = {"operation": name, "device": "vulkan:0", "reason": reason}
            self.assertEqual(line, {"kind": "unsupported", **wanted})
        self.assertEqual((summary["passed"], summary["unsupported_cases"]), (True, 0))

    def test_to_check_nothing_is_an_error(self):
        shown = self.assert_stops("tks_compare is not supported on vulkan:0", "check", "compare")
        self.assertEqual(shown, "compare on vulkan:0: unsupported\n")
        self.assert_stops("only a CPU has", "check", "quantize", "--case", 40)
        self.assert_stops("not supported for weights on vulkan:0", "check", "embed", "--case", 130)


class Bench(VulkanTest):
    def test_skips_what_is_lacked(self):
        done = self.run_program("bench", "logprobs", "advance/3x2", "--once", "--json")
        self.assertRegex(done.stderr, rb"skipping 1 case: tks_logprobs is not supported on vulkan")
        [line] = map(json.loads, done.stdout.splitlines())
        wanted = {"case": "advance/3x2", "device": "vulkan:0", "data": "random", "verified": True}
        self.assertEqual((done.returncode, line), (0, wanted))

    def test_refuses_what_is_named(self):
        self.assert_stops("no case is left", "bench", "experts", "logprobs")
        self.assert_stops("tks_compare is not supported", "bench", "advance/3x2", "compare/2x9")
        self.assert_stops("iq4_nl, which is not", "bench", "advance/3x2", "matvec/8x32/m1/iq4_nl")

    def test_a_model_leaves_out_lacked_types(self):
        done = self.run_program("bench", "--model", self.write(MODEL), "--once", "--json")
        [line] = map(json.loads, done.stdout.splitlines())
        self.assertEqual((line["case"], line["verified"]), ("matvec/512x32/m1/q8_0", True))
        self.assertIn(b"skipping 1 case: type is iq4_nl", done.stderr)


class Files(VulkanTest):
    def test_results(self):
        [result] = self.objects("softmax", pipe=TEXT)
        self.assertEqual(result["device"], "vulkan:0")
        self.assert_close(result["probs"], softmax(ROW))
        [result] = self.objects("route", "-k", 2, pipe=TEXT)[:1]
        self.assertEqual(result["indices"], [1, 3])

    def test_compare_is_refused(self):
        name = self.write(TEXT)
        self.assert_stops("tks_compare is not supported on vulkan:0", "compare", name, name)


class Slow(VulkanTest):
    def test_every_case_is_run_or_counted(self):
        [whole] = self.objects("check", "unpack", "--quick", device="cpu")
        [part] = self.objects("check", "unpack", "--quick")
        self.assertEqual((whole["unsupported_cases"], part["unsupported_cases"]), (0, 6))
        self.assertEqual(part["cases"] + 6, whole["cases"])

    def test_a_models_total(self):
        _, total = self.objects("bench", "--model", self.write(MODEL))
        self.assertEqual((total["count"], total["left_out"]), (1, 2))
        self.assertGreater(total["floor_us"], 0)

    def test_profile(self):
        shape = "--heads", 2, "--head-dim", 8
        lines = self.objects("profile", "attention", "--spans", 16, "--rotate", 1, *shape)
        self.assertEqual([line.get("verified") for line in lines], [None, True, True])
        self.assertNotIn("dependent_launch", lines[0])


if __name__ == "__main__":
    unittest.main()
