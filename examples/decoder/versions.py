"""Compares versions of a model: size, speed, KL and perplexity on a text, and an answer from each.

A checkpoint stands for its full, 8-bit, 4-bit and 2-bit versions. A GGUF file stands for itself,
and is the base for the others. Options that are not listed here go to the decoder.

python examples/decoder/versions.py --model f16.gguf --others q4_k_m.gguf distilled.gguf
"""

from __future__ import annotations

import argparse
import itertools
import json
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy
from chat import answer, parse, parser_for
from convert import as_gguf, is_gguf
from programs import Refusal, objects, run_main
from vocabulary import Vocabulary

KINDS = ("f16", "q8_0", "q4_0", "q2_0")
TIMED_TOKENS = 128
COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "MB": ("bytes", lambda size: f"{size / 1e6:.1f}"),
    "Tokens/s": ("tokens_per_second", "{:.0f}".format),
    "KL": ("kl_mean", "{:.4f}".format),
    "Same top": ("top1_agreement", "{:.1%}".format),
    "Perplexity": ("perplexity", "{:.2f}".format),
}


def describe(
    model: Path, words: Vocabulary, options: argparse.Namespace, more: Sequence[str]
) -> dict[str, Any]:
    """The speed is of a run that no stop token cuts short."""
    ids = words.encode_chat(options.prompt, options.system)
    tokens = min(TIMED_TOKENS, max(words.context - len(ids), 1))
    *_, timed = objects("decoder", model, "--tokens", tokens, *more, ids=ids)
    about, *_ = objects("tokstep", "inspect", model, "--summary")
    return {
        "bytes": about["bytes"],
        "device": timed["device"],
        "tokens_per_second": timed["tokens_per_second"],
        "answer": "".join(answer(model, words, options, more, {})),
    }


def score(base: Path, other: Path, ids: Sequence[int]) -> dict[str, Any]:
    """Both are files of logits. They may be padded to different widths."""
    width = min(numpy.load(path, mmap_mode="r").shape[1] for path in (base, other))
    how = "--targets=-", "--shift", "--quiet", f"--vocab={width}"
    (line,) = objects("tokstep", "compare", base, other, *how, ids=ids)
    return {key: line[key] for key in ("kl_mean", "top1_agreement", "perplexity")}


def print_table(rows: Sequence[dict[str, Any]]) -> None:
    lines = [["Version", *COLUMNS]]
    for row in rows:
        shown = ["-" if row.get(key) is None else form(row[key]) for key, form in COLUMNS.values()]
        lines.append([row["version"], *shown])
    width = max(len(line[0]) for line in lines)
    for name, *cells in lines:
        print(name.ljust(width), *(cell.rjust(11) for cell in cells))


def print_answers(rows: Sequence[dict[str, Any]]) -> None:
    width = max(shutil.get_terminal_size((100, 0)).columns // len(rows) - 3, 16)
    columns = [
        [row["version"][:width], "-" * width, *textwrap.wrap(row["answer"], width)] for row in rows
    ]
    for cells in itertools.zip_longest(*columns, fillvalue=""):
        print(" | ".join(cell.ljust(width) for cell in cells).rstrip())


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise Refusal(f"{path} is not UTF-8: {error}") from None


def main() -> None:
    parser = parser_for(__doc__, tokens=64)
    parser.add_argument("--others", nargs="*", default=[], help="more files or checkpoints")
    parser.add_argument("--text", type=Path, default=Path(__file__).with_name("text.txt"))
    parser.add_argument("--text-tokens", type=int, default=1024, help="the most that are scored")
    parser.add_argument("--json", action="store_true", help="one object for each version")
    options, more = parse(parser)
    text = read_text(options.text)
    own = () if is_gguf(options.model) else KINDS
    models = [(kind, as_gguf(options.model, kind)) for kind in own]
    for source in options.others if own else [options.model, *options.others]:
        models.append((Path(source).name.removesuffix(".gguf"), as_gguf(source, KINDS[0])))
    vocabularies = [Vocabulary(model, options.tokenizer) for _, model in models]
    base = vocabularies[0]
    ids = base.encode(text)[: max(min(options.text_tokens, base.context), 0)]
    if len(ids) < 2:
        raise Refusal(f"{len(ids)} tokens of {options.text} are too few to score")

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        first, later = Path(folder, "base.npy"), Path(folder, "other.npy")
        for (name, model), words in zip(models, vocabularies, strict=True):
            print(f"Running {name}", file=sys.stderr)
            row = {"version": name, **describe(model, words, options, more)}
            if words.tokens == base.tokens:
                logits = first if words is base else later
                list(objects("decoder", model, "--logits", logits, *more, ids=ids))
                row |= score(first, logits, ids)
            rows.append(row)
    if options.json:
        print(*map(json.dumps, rows), sep="\n")
        return
    print(f"On {rows[0]['device']}, over {len(ids)} tokens of {options.text.name}:\n")
    print_table(rows)
    if any("kl_mean" not in row for row in rows):
        print("\nA version with another vocabulary gets only its speed and its answer.")
    print(f"\n{options.prompt}\n")
    print_answers(rows)


if __name__ == "__main__":
    run_main(main)
