"""Writes gpt2-logits.npy and gpt2-vocab.txt from prompts.txt, all beside this script.

Needs: pip install numpy torch transformers
Prints each prompt's likeliest next tokens as PyTorch computes them, in float64.
"""

import json
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
FOLDER = Path(__file__).parent
SHOWN = 5


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    prompts = (FOLDER / "prompts.txt").read_text(encoding="utf-8").splitlines()

    with torch.inference_mode():
        rows = [model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1] for prompt in prompts]
    logits = torch.stack(rows)
    np.save(FOLDER / "gpt2-logits.npy", logits.numpy())

    # In byte-level BPE's own spelling, where no token holds a space or a line break.
    ids = tokenizer.get_vocab()
    tokens = sorted(ids, key=ids.__getitem__)
    (FOLDER / "gpt2-vocab.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")

    for prompt, row in zip(prompts, logits.double(), strict=True):
        probs, indices = row.softmax(-1).topk(SHOWN)
        best = {
            "prompt": prompt,
            "indices": indices.tolist(),
            "labels": [tokenizer.decode([index]) for index in indices.tolist()],
            "probs": [float(f"{prob:.9g}") for prob in probs.tolist()],
            "lse": float(f"{row.logsumexp(-1).item():.9g}"),
        }
        print(json.dumps(best))


if __name__ == "__main__":
    main()
