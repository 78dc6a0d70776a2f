"""Writes each fuzz target's first inputs to FOLDER/TARGET/.

Usage: PYTHONPATH=tests/files python3 tests/fuzz/seeds.py FOLDER
"""

import sys
from pathlib import Path

from gguf_samples import EVERY_VALUE, Q2_0, Q8_0, gguf, shard_keys, tensor
from samples import ID_TEXTS, TEXTS, VALUES, VOCABULARIES, npy, safetensors

TENSORS = [tensor("a", [3, 2]), tensor("b", [32], Q8_0), tensor("c", [4], 99, bytes(5))]

SEEDS = {
    "gguf": [
        gguf(EVERY_VALUE),
        gguf({"general.alignment": ("u32", 8)}, TENSORS, alignment=8),
        gguf({}, [tensor("empty", [0, 2]), tensor("w", [128, 2], Q2_0)], version=2),
        gguf(shard_keys(0, 2, 3), TENSORS[:1]) + gguf(shard_keys(1, 2, 3), TENSORS[1:]),
    ],
    "ids": [
        *(text.encode() for text in (*ID_TEXTS.values(), "id\n1\n2\n")),
        *(
            npy(range(24), (2, 3, 4), dtype, fortran)
            for dtype in ("<u1", ">i2", "<i4", ">u8")
            for fortran in (False, True)
        ),
        *(safetensors({"x": (dtype, [2, 3], range(6))}) for dtype in ("I8", "U16", "I64")),
    ],
    "labels": [content.encode() for content, _ in VOCABULARIES.values()],
    "npy": [
        npy(VALUES * 4, shape, dtype, fortran, version)
        for shape in ((24,), (8, 3), (2, 1, 3, 4))
        for version, dtype in enumerate(("<f2", ">f4", "<f8"), 1)
        for fortran in (False, True)
    ],
    "safetensors": [
        safetensors({name: (dtype, [2, 3], VALUES) for name in names}, {"é\n": "😀"})
        for dtype in ("F32", "F16", "BF16", "F64")
        for names in (["x"], ["w", "x", "xy"])
    ],
    "text": [text.encode() for text in (*TEXTS.values(), "x\n-inf\nnan\n1e-40\n", "1,25\n3,5\n")],
}

for target, seeds in SEEDS.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
