"""Converts a transformers checkpoint to GGUF, with llama.cpp's conventions and no PyTorch.

python examples/decoder/convert.py HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --type q8_0
"""

from __future__ import annotations

import argparse
import hashlib
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy
import safetensors
from convert_tokenizer import write_tokenizer
from programs import BUILD, Refusal, run_main

Floats = numpy.ndarray[Any, numpy.dtype[numpy.float32]]

TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q2_0")
ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "mixtral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
}
_EXPERT = re.compile(r"model\.layers\.(\d+)\.\w+\.experts\.(\d+)\.(\w+)\.weight")
_STACKS = {"gate_proj": "gate", "up_proj": "up", "down_proj": "down"}
_STACKS |= {"w1": "gate", "w3": "up", "w2": "down"}
_Q2_0: Any = 42  # newer than the gguf package's list


def _q2_0(rows: Floats) -> numpy.ndarray[Any, Any]:
    """Levels -1 to 2, times a scale of either sign. Each block gets the best of eight tries."""
    blocks = rows.reshape(-1, 64)
    spread = numpy.sqrt((blocks**2).mean(1, keepdims=True)) + 1e-30
    least, scales = numpy.full_like(spread, numpy.inf), numpy.zeros_like(spread)
    codes = numpy.zeros(blocks.shape, numpy.uint8)
    for factor in 0.8, -0.8, 1.0, -1.0, 1.25, -1.25, 1.7, -1.7:
        levels = (blocks / (factor * spread)).round().clip(-1, 2)
        fitted = (levels * blocks).sum(1, keepdims=True) / (levels**2).sum(1, keepdims=True).clip(1)
        error = ((levels * fitted - blocks) ** 2).sum(1, keepdims=True)
        better = (error < least)[:, 0]
        least[better], scales[better] = error[better], fitted[better]
        codes[better] = levels[better] + 1
    packed = codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    return numpy.hstack([scales.astype("<f2").view(numpy.uint8), packed])


def _add_tensor(writer: gguf.GGUFWriter, name: str, values: Floats, kind: str) -> None:
    """Vectors and routers stay f32, and the embeddings and the logits' weights keep 8 bits."""
    if values.ndim == 1 or "ffn_gate_inp" in name:
        kind = "f32"
    if kind.startswith("q") and not name.startswith("blk."):
        kind = "q8_0"
    if kind == "q2_0" and values.shape[-1] % 64:
        kind = "q4_0"
    if kind.startswith("q") and values.shape[-1] % 32:
        kind = "f16"
    if not numpy.isfinite(values).all() or (kind == "f16" and abs(values).max() > 65504):
        raise Refusal(f"{name} has values that {kind} cannot hold")
    number = _Q2_0 if kind == "q2_0" else gguf.GGMLQuantizationType[kind.upper()]
    stored = _q2_0(values) if kind == "q2_0" else gguf.quantize(values, number)
    writer.add_tensor(name, stored.view(numpy.int8), raw_shape=values.shape, raw_dtype=number)


def _tensors(folder: Path, config: dict[str, Any]) -> Iterator[tuple[str, Floats]]:
    """By GGUF's names, with each layer's experts in stacks."""
    architecture = ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else []
    stacks: dict[str, dict[int, Floats]] = {}
    for shard in sorted(set(shards)) or ["model.safetensors"]:
        with safetensors.safe_open(folder / shard, "numpy") as file:
            for name in file.keys():  # noqa: SIM118 (it is no dictionary)
                values = file.get_tensor(name).astype(numpy.float32)
                if expert := _EXPERT.fullmatch(name):
                    own = f"blk.{expert[1]}.ffn_{_STACKS[expert[3]]}_exps.weight"
                    stacks.setdefault(own, {})[int(expert[2])] = values
                    if len(stacks[own]) == _experts(config):
                        yield own, numpy.stack([one for _, one in sorted(stacks.pop(own).items())])
                elif renamed := names.get_name(name, (".weight", ".bias")):
                    yield renamed, values
                elif not name.endswith(".inv_freq"):
                    raise Refusal(f"the tensor {name} has no place in this architecture")
    if stacks:
        raise Refusal(f"{min(stacks)} lacks some of its experts")


def _experts(config: dict[str, Any]) -> int:
    return int(config.get("num_local_experts") or config.get("num_experts") or 0)


def _head_dim(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _adapt(name: str, values: Floats, config: dict[str, Any]) -> Floats:
    architecture = ARCHITECTURES[config["model_type"]]
    if architecture == gguf.MODEL_ARCH.GEMMA3 and name.endswith("norm.weight"):
        return values + 1
    if architecture == gguf.MODEL_ARCH.LLAMA and re.search(r"attn_[qk]\.", name):
        halves = values.reshape(-1, 2, _head_dim(config) // 2, *values.shape[1:])
        return halves.swapaxes(1, 2).reshape(values.shape)  # its rotary pairs are neighbours
    return values


def _write_rope(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    local_base = rope.get("sliding_attention", {}).get("rope_theta")
    rope = rope.get("full_attention", rope)
    base = rope.get("rope_theta") or config.get("rope_theta", 10000)
    writer.add_rope_freq_base(base)
    if local_base := local_base or config.get("rope_local_base_freq"):
        writer.add_rope_freq_base_swa(local_base)
    kind = rope.get("rope_type") or rope.get("type", "default")
    if kind == "llama3":
        pairs = _head_dim(config) // 2
        turns = (
            rope["original_max_position_embeddings"]
            / math.tau
            / base ** (numpy.arange(pairs) / pairs)
        )
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = ((turns - low) / max(high - low, 1e-9)).clip(0, 1)
        divisors = 1 / (kept + (1 - kept) / rope["factor"])
        _add_tensor(writer, "rope_freqs.weight", divisors.astype(numpy.float32), "f32")
    elif kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
        if original := rope.get("original_max_position_embeddings"):
            writer.add_rope_scaling_orig_ctx_len(original)
        plain = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
        _require(rope, plain | dict.fromkeys(["attention_factor", "mscale"]))
    elif kind != "default":
        raise Refusal(f'the rotary scaling "{kind}" is not supported')


def _require(config: dict[str, Any], values: dict[str, Any]) -> None:
    for key, value in values.items():
        if config.get(key) not in (None, value):
            raise Refusal(f"config.json sets {key} to {config[key]!r}, which is not supported")


def _write_config(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(_head_dim(config))
    writer.add_value_length(_head_dim(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _write_rope(writer, config)
    if _experts(config):
        writer.add_expert_count(_experts(config))
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(
            config.get("moe_intermediate_size") or config["intermediate_size"]
        )
    _require(config, {"norm_topk_prob": True, "use_sliding_window": False})
    _require(config, dict.fromkeys(["quantization_config", "final_logit_softcapping"]))
    if config["model_type"] != "gemma3_text":
        _require(config, {"hidden_act": "silu"})
        if config["model_type"] in ("mistral", "mixtral"):
            _require(config, {"sliding_window": None})
        return
    writer.add_sliding_window(config["sliding_window"])
    kinds = [kind == "sliding_attention" for kind in config.get("layer_types") or []]
    writer.add_sliding_window_pattern(kinds or config.get("sliding_window_pattern", 6))
    scalar = config["hidden_size"] // heads if layers == 62 else _head_dim(config)
    _require(config, {"query_pre_attn_scalar": scalar, "hidden_activation": "gelu_pytorch_tanh"})


def convert(folder: Path, output: Path, kind: str) -> None:
    temporary = output.with_name(f"{output.name}.{os.getpid()}.tmp")
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if config.get("model_type") not in ARCHITECTURES:
            raise Refusal(
                f"the model type is {config.get('model_type')!r}, "
                f"but must be one of {', '.join(ARCHITECTURES)}"
            )
        architecture = gguf.MODEL_ARCH_NAMES[ARCHITECTURES[config["model_type"]]]
        writer = gguf.GGUFWriter(temporary, architecture, use_temp_file=True)
        _write_config(writer, config)
        write_tokenizer(writer, folder, config)
        for name, values in _tensors(folder, config):
            _add_tensor(writer, name, _adapt(name, values, config), kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        temporary.replace(output)
    except KeyError as error:
        raise Refusal(f"{folder}: the checkpoint lacks {error}") from None
    except (ValueError, TypeError, safetensors.SafetensorError) as error:
        raise Refusal(f"{folder}: the checkpoint cannot be read: {error}") from None
    finally:
        temporary.unlink(missing_ok=True)


def find_checkpoint(source: str) -> Path:
    """A folder, or a model's name on the Hugging Face Hub."""
    path = Path(source).expanduser()
    if path.is_dir():
        return path
    if path.exists() or source.endswith(".gguf") or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        raise Refusal(f"{source} is no checkpoint's folder, and no name such as owner/model")
    import huggingface_hub

    try:
        wanted = ["*.json", "model*.safetensors", "*.jinja"]
        return Path(huggingface_hub.snapshot_download(source, allow_patterns=wanted))
    except Exception as error:  # the kinds differ from version to version
        raise Refusal(f"{source} could not be fetched: {str(error).splitlines()[0]}") from None


def is_gguf(source: str) -> bool:
    return source.endswith(".gguf") or Path(source).expanduser().is_file()


def as_gguf(source: str, kind: str) -> Path:
    """A GGUF file as it is; anything else is converted once, and kept in the build's folder."""
    if is_gguf(source):
        return Path(source).expanduser()
    folder = Path(source).expanduser()
    files = sorted(folder.resolve().iterdir()) if folder.is_dir() else []
    stamps = repr([source, *((path, path.stat().st_mtime_ns) for path in files if path.exists())])
    digest = hashlib.sha256(stamps.encode()).hexdigest()[:8]
    output = BUILD / "models" / f"{folder.resolve().name}-{digest}-{kind}.gguf"
    if not output.exists():
        checkpoint = find_checkpoint(source)
        print(f"Converting {source} to {output}", file=sys.stderr)
        output.parent.mkdir(parents=True, exist_ok=True)
        convert(checkpoint, output, kind)
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="a checkpoint's folder, or its name on the Hugging Face Hub")
    parser.add_argument("output", type=Path, help="the file to write, which ends in .gguf")
    parser.add_argument("--type", choices=TYPES, default="f16", help="of the matrices")
    options = parser.parse_args()
    if options.output.suffix != ".gguf" or not options.output.parent.is_dir():
        raise Refusal(f"{options.output} must end in .gguf, and its folder must exist")
    convert(find_checkpoint(options.source), options.output, options.type)


if __name__ == "__main__":
    run_main(main)
