"""Text to token ids and back, from what a GGUF file says of its tokenizer and chat template."""

from __future__ import annotations

import datetime
import functools
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import jinja2.sandbox
from programs import Refusal, objects
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = 1, 2, 3, 4, 5  # GGUF's types of tokens

# How Llama 3's and Qwen2's tokenizers cut text into words. They differ in the digits that may join.
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPLITTERS = ("llama-bpe", "qwen2", "smollm", "gpt-2")  # by their names in tokenizer.ggml.pre
_ALIASES = {"llama3": "llama-bpe", "llama-v3": "llama-bpe", "deepseek-r1-qwen": "qwen2"}

# Files often name only one of the tokens that end a turn.
_ENDINGS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|endoftext|>")


def _byte_pairs(vocab: dict[str, int], merges: list[str], splitter: str) -> Tokenizer:
    if splitter not in SPLITTERS:
        raise Refusal(f'the pre-tokenizer "{splitter}" is not known here: pass --tokenizer')
    pairs = [(left, right) for left, _, right in (merge.partition(" ") for merge in merges)]
    made = Tokenizer(models.BPE(vocab, pairs, ignore_merges=splitter == "llama-bpe"))
    steps: list[Any] = [pre_tokenizers.Digits(True)] if splitter == "smollm" else []
    has_own_words = splitter in ("llama-bpe", "qwen2")
    if has_own_words:
        words = _WORDS.replace("DIGITS", "{1,3}" if splitter == "llama-bpe" else "")
        steps.append(pre_tokenizers.Split(Regex(words), "isolated"))
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not has_own_words))
    made.pre_tokenizer, made.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    return made


def _sentence_pieces(vocab: dict[str, int], scores: list[float], adds_space: bool) -> Tokenizer:
    """SentencePiece joins whichever neighbours make the best piece, so any split is a merge."""
    pairs = [
        (piece[:cut], piece[cut:])
        for piece in sorted(vocab, key=lambda piece: -scores[vocab[piece]])
        for cut in range(1, len(piece))
        if piece[:cut] in vocab and piece[cut:] in vocab
    ]
    made = Tokenizer(models.BPE(vocab, pairs, byte_fallback=True))
    steps: list[Any] = [normalizers.Prepend("▁")] if adds_space else []
    made.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", "▁")])
    made.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return made


def tokenizer_from(keys: dict[str, Any]) -> Tokenizer:
    """From the keys that follow "tokenizer.ggml."."""
    kind, tokens = keys.get("model", "none"), keys.get("tokens", [])
    vocab = {token: index for index, token in enumerate(tokens)}
    if kind == "gpt2":
        splitter = keys.get("pre", "gpt-2")
        made = _byte_pairs(vocab, keys["merges"], _ALIASES.get(splitter, splitter))
    elif kind == "llama":
        made = _sentence_pieces(vocab, keys["scores"], keys.get("add_space_prefix", True))
    else:
        raise Refusal(f'the tokenizer "{kind}" is not known here: pass --tokenizer')
    made.add_tokens(
        [
            AddedToken(token, special=of != USER_DEFINED, normalized=False)
            for token, of in zip(tokens, keys.get("token_type", []), strict=False)
            if of in (UNKNOWN, CONTROL, USER_DEFINED)
        ]
    )
    return made


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class Vocabulary:
    def __init__(self, model: Path, tokenizer_file: Path | None = None) -> None:
        listed = objects("tokstep", "inspect", model, "--metadata", "--summary")
        keys = {one["name"]: one["value"] for one in listed if one["kind"] == "key"}
        own = {name.removeprefix("tokenizer.ggml."): value for name, value in keys.items()}
        whole = keys.get("tokenizer.huggingface.json")
        try:
            whole = tokenizer_file.read_text("utf-8-sig") if tokenizer_file else whole
            self.tokenizer = Tokenizer.from_str(whole) if whole else tokenizer_from(own)
        except Refusal as refusal:
            raise Refusal(f"{model}: {refusal}") from None
        except OSError:
            raise
        except Exception as error:  # which is all that `tokenizers` raises
            raise Refusal(f"{tokenizer_file or model}: a bad tokenizer: {error!r}") from None
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.template: str | None = keys.get("tokenizer.chat_template")
        self.context: int = keys.get(f"{keys.get('general.architecture')}.context_length", 0)
        self.first, self.last = own.get("bos_token_id"), own.get("eos_token_id")
        is_llamas = own.get("model") == "llama" or own.get("pre") == "llama-bpe"
        adds_first = own.get("add_bos_token", is_llamas)
        self.start: list[int] = [self.first] if adds_first and self.first is not None else []
        stops = [self.last, own.get("eot_token_id"), *map(self.tokenizer.token_to_id, _ENDINGS)]
        self.stops = sorted({token for token in stops if token is not None})

    @functools.cached_property
    def tokens(self) -> dict[str, int]:
        """Without those that only fill the embeddings' last rows."""
        known = self.tokenizer.get_vocab().items()
        return {token: index for token, index in known if not re.fullmatch(r"\[PAD\d+]", token)}

    def encode(self, text: str) -> list[int]:
        try:
            text.encode()
        except UnicodeError:
            raise Refusal("the text is not valid UTF-8") from None
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False).ids
        return ids if ids[:1] == self.start else self.start + ids

    def encode_chat(self, prompt: str, system: str | None = None) -> list[int]:
        if self.template is None:
            print("The model has no chat template, so it continues the prompt.", file=sys.stderr)
            return self.encode(prompt)
        turns = [] if system is None else [{"role": "system", "content": system}]
        # The template comes with the file, and must not be able to run code.
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda value, **how: json.dumps(
            value, ensure_ascii=False, **how
        )
        try:
            text = sandbox.from_string(self.template).render(
                messages=[*turns, {"role": "user", "content": prompt}],
                add_generation_prompt=True,
                bos_token="" if self.first is None else self.tokenizer.id_to_token(self.first),
                eos_token="" if self.last is None else self.tokenizer.id_to_token(self.last),
                raise_exception=_raise,
                strftime_now=datetime.datetime.now().strftime,
            )
        except jinja2.TemplateError as error:
            raise Refusal(f"the chat template failed: {error}") from None
        return self.encode(text)

    def stream(self, ids: Iterable[int]) -> Iterator[str]:
        """A character that takes several tokens comes out whole, with the last of them."""
        # A decoder may strip a text's first space, so each piece is decoded behind a letter.
        letter = self.tokenizer.encode("a", add_special_tokens=False).ids
        skipped = len(self.tokenizer.decode(letter))
        waiting: list[int] = []
        text = ""
        for token in ids:
            waiting += [] if token in self.stops else [token]
            text = self.tokenizer.decode(letter + waiting, skip_special_tokens=False)[skipped:]
            if not text.endswith("\ufffd"):
                yield text
                waiting, text = [], ""
        yield text
