"""Small seeded random models of every architecture, saved by transformers and then converted."""

import functools

import convert
import tokenizers
import torch
import transformers

VOCAB, WINDOW = 320, 9
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
STRETCHED = {"rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
GEMMA = {
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": WINDOW,
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
        "full_attention": {"rope_type": "linear", "rope_theta": 1e5, "factor": 8.0},
    },
}
MODELS = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama3": (
        "llama",
        {
            "tie_word_embeddings": True,
            "rope_parameters": {
                "rope_type": "llama3",
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                **STRETCHED,
            },
        },
    ),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 24}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 32, "rope_parameters": {"rope_type": "yarn", **STRETCHED}}),
    "qwen3moe": (
        "qwen3_moe",
        {
            "head_dim": 32,
            "num_experts": 8,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 96,
            "norm_topk_prob": True,
        },
    ),
    "gemma3": ("gemma3_text", GEMMA),
    # Of the sizes that exist, only this depth has another scale for its scores.
    "gemma3-62": (
        "gemma3_text",
        GEMMA | {"num_hidden_layers": 62, "layer_types": None, "query_pre_attn_scalar": 16},
    ),
}
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}\n[{{ turn.role }}]{{ turn.content | trim }}"
    "{{ eos_token }}{% endfor %}\n{% if add_generation_prompt %}[assistant]{% endif %}"
)


def tiny_tokenizer(text="the cat sat on the mat, and then the other cat sat there too"):
    made = tokenizers.ByteLevelBPETokenizer()
    made.train_from_iterator([text], VOCAB - 9, special_tokens=["<s>", "</s>"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(made.to_str()),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TEMPLATE,
    )


class Checkpoints:
    def __init__(self, folder):
        self.folder = folder
        self.model, self.gguf = functools.cache(self._model), functools.cache(self._gguf)

    @torch.no_grad()
    def _model(self, name):
        """Norms and biases start as ones and zeros, which would hide their absence."""
        torch.manual_seed(0)
        kind, options = MODELS[name]
        config = transformers.AutoConfig.for_model(kind, **SIZES | options)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
        for own, values in model.named_parameters():
            if values.ndim > 1:
                values.normal_(0, 1.5 * values.shape[-1] ** -0.5)
            else:
                values.add_(0.3 * torch.randn_like(values))
            if config.num_hidden_layers > 9 and ("post_" in own):
                values.mul_(0.1).sub_(0.8)  # or so deep a model would be chaotic
        model.save_pretrained(self.folder / name)
        tiny_tokenizer().save_pretrained(self.folder / name)
        return model

    def checkpoint(self, name):
        self.model(name)
        return self.folder / name

    def _gguf(self, name, kind="f32"):
        path = self.folder / f"{name}-{kind}.gguf"
        convert.convert(self.checkpoint(name), path, kind)
        return path
