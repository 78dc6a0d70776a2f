"""The routers of docs/experts.md and a whole Qwen3.5 block, against transformers' own classes."""

import importlib
import re

import gguf
import pytest
import tokstep
import torch
from blocks import FLOAT_BUDGET, decode, gguf_type, random_blocks, require_within
from conftest import ROOT
from tokstep import experts, matvec, route

WIDTH = 256

# transformers' module and its configuration class, and the values of the model's config.json. Those
# that are not listed are the class's defaults.
MODELS = {
    "Qwen3.5-35B-A3B": ("qwen3_5_moe", "Qwen3_5MoeTextConfig", {}),
    "Qwen3-30B-A3B": ("qwen3_moe", "Qwen3MoeConfig", {"norm_topk_prob": True}),
    "Mixtral": ("mixtral", "MixtralConfig", {}),
    "DeepSeek-V2": (
        "deepseek_v2",
        "DeepseekV2Config",
        {
            "n_routed_experts": 160,
            "num_experts_per_tok": 6,
            "topk_method": "group_limited_greedy",
            "n_group": 8,
            "topk_group": 3,
            "routed_scaling_factor": 16.0,
        },
    ),
    "DeepSeek-V3, R1": ("deepseek_v3", "DeepseekV3Config", {}),
    "DeepSeek-V4-Flash": ("deepseek_v4", "DeepseekV4Config", {}),
    "Kimi K2": (
        "deepseek_v3",
        "DeepseekV3Config",
        {"n_routed_experts": 384, "n_group": 1, "topk_group": 1, "routed_scaling_factor": 2.827},
    ),
    "GLM-4.5": (
        "glm4_moe",
        "Glm4MoeConfig",
        {"n_routed_experts": 160, "routed_scaling_factor": 2.5},
    ),
    "GLM-4.5-Air": ("glm4_moe", "Glm4MoeConfig", {}),
    "GPT-OSS-120B": ("gpt_oss", "GptOssConfig", {}),
    "Gemma 4 26B-A4B": ("gemma4", "Gemma4TextConfig", {"num_experts": 128, "top_k_experts": 8}),
}


def documented():
    """The table of models: each one's cells that are not empty, by column."""
    table = re.search(r"^\| Model .*?\n\n", (ROOT / "docs/experts.md").read_text(), re.M | re.S)
    lines = table[0].strip().splitlines()
    head, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines)
    return {
        row[0]: {key: cell for key, cell in zip(head[1:], row[1:], strict=True) if cell}
        for row in rows
    }


def build(model, pattern, **sizes):
    """The model's layer whose class's name ends in that pattern, with random parameters."""
    family, configuration, values = MODELS[model]
    pytest.importorskip(f"transformers.models.{family}")
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    classes = [kind for name, kind in vars(module).items() if re.search(f"{pattern}$", name)]
    if not classes:
        pytest.skip(f"this transformers has no {pattern} for {model}")
    layer = classes[0](getattr(module, configuration)(hidden_size=WIDTH, **values, **sizes))
    for tensor in layer.requires_grad_(False).state_dict().values():
        tensor.normal_(std=tensor.shape[-1] ** -0.5)
    return layer


def option(router, key, cell):
    if key == "bias":
        return router.e_score_correction_bias
    if cell == "per expert":
        return router.per_expert_scale
    kinds = {"k": int, "groups": int, "top_groups": int, "scale": float}
    return {"yes": True, "no": False}[cell] if key == "renormalize" else kinds.get(key, str)(cell)


@pytest.mark.parametrize("model", {**MODELS, **documented()})
def test_routers(device, model):
    router, cells = build(model, "(Top[Kk]|Text)Router"), documented()[model]
    projections = []
    if hasattr(router, "proj"):  # Gemma's returns no logits
        router.scale.fill_(2 * WIDTH**0.5)
        router.proj.register_forward_hook(lambda module, x, logits: projections.append(logits))
    results = router(2 * torch.randn(100, WIDTH))
    if not isinstance(results, tuple) or len(results) != 3:
        pytest.skip(f"in this transformers, the router of {model} has another interface")
    logits, weights, indices = (*projections, *results[len(projections) :])
    assert logits.shape[-1] == int(cells.pop("Experts"))

    got = route(logits.to(device), **{key: option(router, key, cells[key]) for key in cells})
    # Some of these routers leave their choices unsorted.
    ours, theirs = got.indices.cpu().sort(), indices.sort()
    assert ours.values.tolist() == theirs.values.tolist()
    torch.testing.assert_close(
        got.weights.cpu().gather(1, ours.indices),
        weights.gather(1, theirs.indices),
        rtol=1e-5,
        atol=0,
    )


def gguf_names(block):
    """A Qwen3.5 block's tensors, under the names that GGUF files give them."""
    gate, up = block.experts.gate_up_proj.chunk(2, dim=1)
    return {
        "gate_inp": block.gate.weight,
        "gate_exps": gate,
        "up_exps": up,
        "down_exps": block.experts.down_proj,
        "gate_inp_shexp": block.shared_expert_gate.weight[0],
        **{
            f"{name}_shexp": getattr(block.shared_expert, f"{name}_proj").weight
            for name in ("gate", "up", "down")
        },
    }


def write(path, block, kinds):
    """Those tensors that have a kind get random blocks, and the block gets their values."""
    writer = gguf.GGUFWriter(path, "qwen35moe")
    for name, tensor in gguf_names(block).items():
        data, kind = tensor.contiguous().numpy(), kinds.get(name, "f32")
        if name in kinds:
            data = random_blocks(kind, *tensor.shape)
            tensor.copy_(decode(data, kind))
        writer.add_tensor(f"blk.0.ffn_{name}.weight", data, raw_dtype=gguf_type(kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


MIXES = {
    "f32": {},
    "quantized": {
        "gate_exps": "q4_0",
        "up_exps": "q4_0",
        "down_exps": "q5_0",
        "gate_shexp": "q4_0",
        "up_shexp": "q4_0",
        "down_shexp": "q5_0",
    },
}


@pytest.fixture(scope="module", params=MIXES)
def qwen(request, tmp_path_factory):
    """All 256 experts, but narrow: the mix, its file, tokens, and transformers' results."""
    torch.manual_seed(0)
    sizes = {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 64}
    block = build("Qwen3.5-35B-A3B", "SparseMoeBlock", experts_implementation="eager", **sizes)
    path = tmp_path_factory.mktemp("qwen") / "block.gguf"
    write(path, block, MIXES[request.param])
    # The logits have an error too, so the eighth expert must be clear of the ninth.
    x = torch.randn(40, WIDTH)
    best = (x @ block.gate.weight.T).topk(9).values
    x = x[best[:, 7] - best[:, 8] > 0.01][:18].view(2, 9, WIDTH)
    return request.param, tokstep.GGUF(path), x, block(x).double()


def run_block(model, x, **path):
    def load(name):
        return model.weights(f"blk.0.ffn_{name}.weight", x.device)

    row = model.tensors["blk.0.ffn_gate_inp_shexp.weight"].blocks.reshape(1, -1)
    hidden = matvec(load("up_shexp"), x, gate=load("gate_shexp"), **path)
    return experts(
        *map(load, ["gate_exps", "up_exps", "down_exps"]),
        x,
        *route(matvec(load("gate_inp"), x), 8),
        shared=matvec(load("down_shexp"), hidden, **path),
        shared_gate=matvec(tokstep.Weights(row, device=x.device), x),
        **path,
    )


def test_a_whole_qwen_block(device, qwen):
    mix, model, x, expected = qwen
    # A CPU keeps f32 weights' activations whole. Elsewhere each of three products rounds them.
    budget = 2e-6 if (mix, device.type) == ("f32", "cpu") else 3 * FLOAT_BUDGET
    require_within(run_block(model, x.to(device), activation="float"), expected, budget)
    # Q8_0 moves each of their activations by about 0.5%.
    batch = run_block(model, x.to(device))
    require_within(batch, expected, budget if mix == "f32" else 0.02)
    # On CUDA, so few slots take other kernels.
    assert torch.equal(run_block(model, x[0, :1].to(device)), batch[0, :1])
