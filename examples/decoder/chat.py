"""Answers a prompt, and streams the text. Options that are not listed here go to the decoder.

python examples/decoder/chat.py --model my.gguf --prompt "Why is ice slippery?" --temperature 0.7
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from convert import TYPES, as_gguf
from programs import objects, run_main
from vocabulary import Vocabulary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Why is the sky blue?"


def parser_for(description: str, tokens: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.splitlines()[0], allow_abbrev=False)
    about = "a GGUF file, a checkpoint's folder, or its name on the Hugging Face Hub"
    parser.add_argument("--model", default=MODEL, help=f"{about} (default: %(default)s)")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--system", help="a system prompt, in place of the template's")
    parser.add_argument("-n", "--tokens", type=int, default=tokens, help="the longest answer")
    parser.add_argument("--context", type=int, help="tokens that the cache holds")
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json, in place of a file's own")
    return parser


def parse(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[str]]:
    """Gives the options, and those that are left for the decoder."""
    options, more = parser.parse_known_args()
    for before, word in zip(["=", *more], more, strict=False):
        if not word.startswith("-") and ("=" in before or not before.startswith("-")):
            parser.error(f"put --prompt or --model before {word!r}")
    return options, more


def answer(
    model: Path,
    words: Vocabulary,
    options: argparse.Namespace,
    more: Sequence[str],
    summary: dict[str, Any],
) -> Iterator[str]:
    """The text, piece by piece. Afterwards `summary` holds the decoder's last line."""
    ids = words.encode_chat(options.prompt, options.system)
    tokens = min(options.tokens, max((options.context or words.context) - len(ids) + 1, 1))
    limits = [f"--stop={token}" for token in words.stops]
    limits += [] if options.context is None else [f"--context={options.context}"]

    def drawn() -> Iterator[int]:
        for line in objects("decoder", model, "--tokens", tokens, *limits, *more, ids=ids):
            summary.update(line)
            yield from line.get("tokens", [])

    return words.stream(drawn())


def main() -> None:
    parser = parser_for(__doc__, tokens=256)
    parser.add_argument("--type", choices=TYPES, default="q8_0", help="to convert a checkpoint to")
    options, more = parse(parser)
    model = as_gguf(options.model, options.type)
    summary: dict[str, Any] = {}
    for text in answer(model, Vocabulary(model, options.tokenizer), options, more, summary):
        print(text, end="", flush=True)
    print(flush=True)
    speed = "{drawn_tokens} tokens at {tokens_per_second:.0f} a second on {device}"
    print(speed.format(**summary), file=sys.stderr)


if __name__ == "__main__":
    run_main(main)
