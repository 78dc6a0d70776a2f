"""The GGUF reader, through tokstep inspect: layouts, shards, and what it refuses."""

import os
import struct
import unittest

from gguf_samples import EVERY_VALUE, Q2_0, Q8_0, gguf, shard_keys, start, tensor, text
from support import ProgramTest

A, B = tensor("a", [3, 2]), tensor("b", [32], Q8_0)


class ModelTest(ProgramTest):
    def read(self, name, kind):
        return [one for one in self.objects("inspect", name, device=None) if one["kind"] == kind]

    def places(self, name):
        return [(one["name"], one["shard"], one["offset"]) for one in self.read(name, "tensor")]

    def refuses(self, name, *causes):
        self.assert_refused(["inspect", name], *causes, device=None, timeout=60)

    def refuses_bytes(self, content, *causes):
        self.refuses(self.write(content), "tokstep: input: ", *causes)


class Layout(ModelTest):
    def test_alignment_16_after_a_header_of_100_bytes(self):
        content = gguf(
            {"general.alignment": ("u32", 16)}, [tensor("eleven_long", [4])], alignment=16
        )
        self.assertEqual(content.index(b"eleven_long") + 11 + 4 + 8 + 4 + 8, 100)
        self.assertEqual(self.read(self.write(content), "model")[0]["data_offset"], 112)
        self.assertEqual(self.places("input"), [("eleven_long", 0, 112)])

    def test_other_alignments(self):
        for alignment, first, second in ((1, 131, 155), (24, 144, 168), (4096, 4096, 8192)):
            content = gguf({"general.alignment": ("u32", alignment)}, [A, B], alignment=alignment)
            self.assertEqual(self.places(self.write(content)), [("a", 0, first), ("b", 0, second)])

    def test_bad_alignments(self):
        for value, cause in (
            (("u32", 0), "is 0, but must be from 1"),
            (("u32", 12), "is 12, but must be a multiple of 8 or a power of two"),
            (("u64", 2**63), "over 2^63 - 1"),
            (("string", "32"), "is of type string, not an integer"),
            (("u32", [32]), "is an array of u32, not an integer"),
        ):
            self.refuses_bytes(gguf({"general.alignment": value}), '"general.alignment"', cause)

    def test_versions(self):
        for version in (2, 3):
            name = self.write(gguf(version=version))
            self.assertEqual(self.read(name, "model")[0]["version"], version)
        for version in (0, 1, 4):
            self.refuses_bytes(gguf(version=version), f"GGUF version {version},")

    def test_padding_at_the_end_is_optional(self):
        self.assertEqual(self.places(self.write(start(0, 0))), [])
        self.assertEqual(self.places(self.write(gguf({}, [A])[:-8])), [("a", 0, 96)])

    def test_tensors_out_of_order_and_empty(self):
        tensors = [A._replace(offset=64), B._replace(offset=0), tensor("none", [0, 5], offset=0)]
        places = self.places(self.write(gguf({}, tensors)))
        self.assertEqual(places, [("a", 0, 224), ("b", 0, 160), ("none", 0, 160)])

    def test_big_endian(self):
        self.refuses_bytes(gguf(EVERY_VALUE, [A], order=">"), "big-endian")

    def test_q2_0_in_groups_of_128(self):
        other = tensor("w", [4096], Q2_0, bytes(4096 // 128 * 34))
        for tensors in ([other], [other, A], [A, other]):
            self.refuses_bytes(gguf({}, tensors), 'tensor "w" has 34-byte groups of 128')
        self.refuses_bytes(gguf({}, [tensor("w", [4096], Q2_0)])[:-1], "cut short")

    def test_bad_tensors(self):
        for tensors, cause in (
            (
                [tensor("w", [48, 2], Q8_0)],
                "is 48 wide, which is no multiple of q8_0's block of 32",
            ),
            ([tensor("w", [1] * 5)], "has 5 dimensions"),
            ([tensor("w", [2**32, 2**32], data=b"")], "has a shape of more than 2^56"),
            ([tensor("w", [0, 2**63], data=b"")], "has a shape of more than 2^56"),
            ([tensor("w", [2**56], data=b"")], "runs to byte"),
            ([tensor("w", [2**56], 99, b"x")], "runs to byte"),
            ([tensor("w", [1], offset=2**64 - 32)], "has the impossible offset"),
            ([tensor("w", [1], offset=4), A], "has the offset 4, which is no multiple"),
            ([tensor("w", [9]), A._replace(offset=32)], "needs 36 bytes, but overlaps"),
            ([tensor("w", [1]), A, tensor("w", [1])], "occurs twice"),
        ):
            self.refuses_bytes(gguf({}, tensors), f'tensor "w" {cause}')

    def test_counts_that_the_file_cannot_hold(self):
        key = start(0, 1) + text("k")
        for count in (100, 2**61, 2**64 - 1):
            self.refuses_bytes(start(count, 0), f"needs {count} tensors")
            self.refuses_bytes(start(0, count), f"needs {count} keys")
            self.refuses_bytes(key + struct.pack("<IQ", 8, count), f'"k" needs {count} bytes')
            for number, items in ((8, "strings"), (9, "arrays"), (10, "elements")):
                content = key + struct.pack("<IIQ", 9, number, count)
                self.refuses_bytes(content, f'key "k" needs {count} {items}')

    def test_bad_keys(self):
        one = text("k") + struct.pack("<IB", 0, 1)
        self.refuses_bytes(start(0, 2) + one + one, 'key "k" occurs twice')
        self.refuses_bytes(start(0, 1) + text("k") + struct.pack("<IB", 13, 1), "value type 13")
        self.refuses_bytes(gguf({"": ("u8", 1)}), "has 0 bytes")
        self.refuses_bytes(gguf({"k" * 65536: ("u8", 1)}), "has 65536 bytes")
        self.refuses_bytes(gguf({"k\0x": ("u8", 1)}), "has a NUL")
        deep = start(0, 1) + text("k") + b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * 100000
        self.refuses_bytes(deep, "nests arrays more than 16 deep")

    def test_a_header_past_the_limit(self):
        name = self.write(start(0, 1) + text("k") + struct.pack("<IIQ", 9, 8, 2**28))
        os.truncate(self.folder / name, 2**32)
        self.refuses(name, "the limit for a header is 1073741824")

    def test_data_past_4_gib(self):
        name = self.write(gguf({}, [tensor("w", [2**31], data=b""), A._replace(offset=2**33)]))
        os.truncate(self.folder / name, 2**33 + 256)
        self.assertEqual(self.places(name), [("w", 0, 128), ("a", 0, 2**33 + 128)])

    def test_what_is_no_model(self):
        self.refuses_bytes(b"", "empty")
        self.refuses_bytes(b"\x93NUMPY", "not a GGUF file")
        self.refuses_bytes(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer")
        self.refuses("absent.gguf", "absent.gguf: cannot open: No such file")
        self.refuses(".", "a folder")
        os.mkfifo(self.folder / "pipe")
        self.refuses("pipe", "a pipe")
        self.refuses("-", "standard input")

    def test_a_long_path_leaves_room_for_the_cause(self):
        other = tensor("blk.10.ffn_down_exps.weight", [4096], Q2_0, bytes(1088))
        name = self.write(gguf({}, [other]), "\n" * 200 + "model.gguf")
        self.refuses(name, "tokstep: ...\\n", "model.gguf: ", "18-byte blocks of 64")


class Shards(ModelTest):
    FIRST, SECOND = "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"

    def setUp(self):
        super().setUp()
        self.write(gguf({**shard_keys(0, 2, 2), "general.name": ("string", "m")}), self.FIRST)
        self.write(gguf(shard_keys(1, 2, 2), [A, B]), self.SECOND)

    def test_shards_of_0_and_2_tensors_from_either_name(self):
        for name in (self.FIRST, self.folder / self.SECOND):
            (model,) = self.read(name, "model")
            self.assertEqual((model["tensors"], model["shards"], model["name"]), (2, 2, "m"))
            self.assertEqual(self.places(name), [("a", 1, 192), ("b", 1, 224)])

    def test_later_shards_padded_either_way(self):
        keys = {**shard_keys(0, 2, 2), "general.alignment": ("u32", 256)}
        self.write(gguf(keys, [A], alignment=256), self.FIRST)
        for alignment, offset in ((256, 256), (32, 160)):
            self.write(gguf(shard_keys(1, 2, 2), [B], alignment=alignment), self.SECOND)
            self.assertEqual(self.places(self.SECOND), [("a", 0, 256), ("b", 1, offset)])

    def test_a_merged_file_has_any_name(self):
        for count in (0, 1):
            name = self.write(gguf(shard_keys(0, count, 1), [A]))
            self.assertEqual(self.read(name, "model")[0]["shards"], 1)

    def test_a_missing_or_renamed_shard(self):
        (self.folder / self.FIRST).rename(self.folder / "x")
        self.refuses(self.SECOND, f"{self.FIRST}: cannot open shard 1 of 2")
        self.refuses("x", "x: is shard 1 of 2, so its name must end in -00001-of-00002.gguf")

    def test_a_shard_of_another_model(self):
        for keys, cause in (
            (shard_keys(0, 2, 2), "should be shard 2 of 2, but says that it is shard 1 of 2"),
            (shard_keys(1, 3, 2), "should be shard 2 of 2, but says that it is shard 2 of 3"),
            ({}, "should be shard 2 of 2, but says that it is shard 1 of 1"),
            (shard_keys(2, 2, 2), 'key "split.no" is 2, but must be from 0 to 1'),
            (shard_keys(1, 2, 7), "is of a model with 7 tensors"),
        ):
            self.write(gguf(keys, [A, B]), self.SECOND)
            self.refuses(self.FIRST, f"{self.SECOND}: {cause}")

    def test_tensors_lost_or_repeated(self):
        self.write(gguf(shard_keys(1, 2, 2), [A]), self.SECOND)
        self.refuses(self.FIRST, "should have 2 tensors, but its shards hold 1")
        self.write(gguf(shard_keys(0, 2, 2), [A]), self.FIRST)
        self.refuses(self.FIRST, 'tensor "a" occurs twice')

    def test_a_shard_cut_short(self):
        self.write(gguf(shard_keys(1, 2, 2), [A, B])[:-40], self.SECOND)
        self.refuses(self.FIRST, f'{self.SECOND}: tensor "b" runs to byte 258', "cut short at 248")


if __name__ == "__main__":
    unittest.main()
