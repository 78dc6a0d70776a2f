"""Puts a checkpoint's tokenizer and chat template into a GGUF file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import gguf
from programs import Refusal
from tokenizers import Tokenizer
from vocabulary import CONTROL, NORMAL, SPLITTERS, UNUSED, USER_DEFINED, tokenizer_from

_PROBE = "It'S 12345 o'clock:\n\n  (so  \"don't\")\t-wait.\r\n x1 99 cafés!\n"


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _write_for_llama_cpp(writer: gguf.GGUFWriter, tokenizer: Tokenizer, vocab: int) -> None:
    """It reads only lists, and a splitter's name: that of the one that cuts a probe alike."""
    model = json.loads(tokenizer.to_str())["model"]
    known = [tokenizer.id_to_token(index) for index in range(vocab)]
    types = [UNUSED if token is None else NORMAL for token in known]
    for index, added in tokenizer.get_added_tokens_decoder().items():
        if index < vocab:
            types[index] = CONTROL if added.special else USER_DEFINED
    tokens = [token or f"[PAD{index}]" for index, token in enumerate(known)]
    merges = [" ".join(pair) for pair in model.get("merges", [])]
    words = tokenizer.pre_tokenizer.pre_tokenize_str(_PROBE) if tokenizer.pre_tokenizer else None
    for splitter in SPLITTERS if merges else ():
        like = tokenizer_from({"model": "gpt2", "pre": splitter, "merges": []})
        if like.pre_tokenizer.pre_tokenize_str(_PROBE) == words:
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre(splitter)
            writer.add_token_list(tokens)
            writer.add_token_types(types)
            writer.add_token_merges(merges)
            return
    writer.add_tokenizer_model("none")


def write_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    """A checkpoint without tokenizer.json makes a file that takes only token ids."""
    if not (folder / "tokenizer.json").exists():
        writer.add_tokenizer_model("none")
        return
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # which is all that `tokenizers` raises
        raise Refusal(f"{folder / 'tokenizer.json'}: {error}") from None
    writer.add_string("tokenizer.huggingface.json", tokenizer.to_str())
    _write_for_llama_cpp(writer, tokenizer, config["vocab_size"])

    about = _read(folder / "tokenizer_config.json")

    def named(key: str) -> int | None:
        token = about.get(key) or ""
        index: int | None = tokenizer.token_to_id(
            token if isinstance(token, str) else token["content"]
        )
        return index

    if (first := named("bos_token")) is not None:
        writer.add_bos_token_id(first)
        writer.add_add_bos_token(tokenizer.encode("").ids[:1] == [first])
    ends = _read(folder / "generation_config.json").get("eos_token_id", config.get("eos_token_id"))
    ends = [named("eos_token"), *(ends if isinstance(ends, list) else [ends])]
    if ends := [token for token in ends if token is not None]:
        writer.add_eos_token_id(ends[0])
        writer.add_eot_token_id(ends[-1])
    file = folder / "chat_template.jinja"
    if template := file.read_text("utf-8") if file.exists() else about.get("chat_template"):
        writer.add_chat_template(template)
