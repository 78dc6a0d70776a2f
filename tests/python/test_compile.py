"""torch.compile(fullgraph=True) and torch.export give what direct calls give."""

import gc

import numpy
import pytest
import tokstep
import torch
from calls import (
    CALLS,
    as_out,
    fields,
    on_attention,
    on_experts,
    on_weights,
    small_stacks,
    small_weights,
)
from draws import bitmask
from exact import require_same

pytestmark = pytest.mark.skipif(
    not hasattr(torch.library, "register_fake"), reason="this needs PyTorch 2.4"
)


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def compiled_at_length(function, dynamic):
    """Functionalizing many calls of symbolic sizes is slow, so a short test does that part."""
    return compiled(function, "eager" if dynamic else "aot_eager", dynamic=dynamic)


def everything(x, ids):
    shards = [tokstep.topk_shard(part, 4) for part in (x[..., :3], x[..., 3:])]
    merged = tokstep.topk_merge(*map(torch.stack, zip(*shards, strict=True)), starts=[0, 3])
    drawn = tokstep.sample(x, seed=2**64 - 1, top_k=ids, temperature=[0.5], bias={3: 2.0})
    results = [merged.indices, drawn.tokens]
    for call in CALLS.values():
        results += fields(call(x, ids))
    return tuple(results)


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_function(place, dynamic):
    function = compiled_at_length(everything, dynamic)
    for rows in (3, 5)[: 1 + dynamic]:
        x, ids = torch.randn(rows, 2, 40).to(place), torch.randint(40, (rows, 2)).to(place)
        require_same(function(x.requires_grad_(), ids), everything(x, ids))


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_function_of_weights(place, dynamic):
    def step(weights, x, ids):
        rows = tokstep.unpack(weights, 1, 2, dtype=torch.bfloat16)
        listed = tokstep.embed(weights, [2, 1], dtype=x.dtype)
        return *on_weights(weights, x, ids), rows, listed, *on_experts(stacks, x)

    function = compiled_at_length(step, dynamic)
    weights, stacks = small_weights(place), small_stacks(place)
    for rows in (3, 5)[: 1 + dynamic]:
        x, ids = torch.randn(rows, 2, 64).half().to(place), torch.randint(40, (rows, 2)).to(place)
        require_same(function(weights, x, ids), step(weights, x, ids))


def test_every_function_of_attention(place):
    function = compiled_at_length(on_attention, dynamic=True)
    for rows in 3, 5:
        x, ids = torch.randn(rows, 2, 64).half().to(place), torch.randint(40, (rows, 2)).to(place)
        require_same(function(x, ids), on_attention(x, ids))


def check_decoding(place, **options):
    def step(k, v, x, lengths):
        tokstep.kv_append(k, v, x, x * 2, lengths)
        return tokstep.attention(x, k, v, lengths.add_(1))

    function, states = compiled(step, "inductor", **options), []
    for _ in range(2):
        k, v = (torch.zeros(1, 8, 2, 34, dtype=torch.uint8, device=place) for _ in range(2))
        states.append((k, v, torch.zeros(1, dtype=torch.int32, device=place)))
    for tensor in states[0]:
        torch._dynamo.mark_static_address(tensor)
    for x in torch.randn(5, 1, 2, 32).to(place):
        got, expected = (
            f(k, v, x, n) for f, (k, v, n) in zip([function, step], states, strict=True)
        )
        require_same(got, expected)
    require_same(*states)


def test_inductors_cuda_graphs_of_attention(gpu):
    check_decoding(gpu, mode="reduce-overhead")


def test_inductor_fills_a_cache(place):
    check_decoding(place)


def test_a_layers_small_operations(place):
    def step(k, v, lengths, x, stream):
        _, positions, slots = tokstep.advance(lengths, 4, ring=True, out=(lengths, None, None))
        weight = stream[0] * 2
        y, _ = tokstep.add_rms_norm(x, stream, weight, out=(None, stream))
        q = y.view(-1, 2, 32)
        q = tokstep.rope_append(q, k, v, q[:, :1], q[:, 1:], slots, positions, weight[:8])
        ragged = tokstep.advance(lengths, 9, tokens=2, query_offsets=[0, 2, 3], rows=5)
        return q, *ragged, *tokstep.add_rms_norm(x, stream, after=True, dtype="q8_0")

    function, states = compiled(step), []
    for _ in range(2):
        k, v = (torch.zeros(2, 4, 1, 32, device=place) for _ in range(2))
        states.append((k, v, torch.tensor([0, 3], dtype=torch.int32, device=place)))
    for x, stream in torch.randn(3, 2, 2, 64).to(place):
        got, expected = (
            f(*state, x.half(), stream.clone())
            for f, state in zip([function, step], states, strict=True)
        )
        require_same(got, expected)
    require_same(*states)


def test_layers_share_their_compiled_code(place):
    graphs, x = [], torch.randn(3, 64).to(place)
    function = compiled(tokstep.matvec, lambda graph, _: graphs.append(graph) or graph)
    for weights in [small_weights(place) for _ in range(12)]:
        require_same(function(weights, x), tokstep.matvec(weights, x))
    assert len(graphs) == 2


def test_inductors_cuda_graphs_of_weights(gpu):
    weights = small_weights(gpu)

    def layer(x):
        y = x[:, :40] * 2
        return tokstep.matvec(weights, x + 1, residual=y, out=y) * 2

    function = compiled(layer, "inductor", mode="reduce-overhead")
    for x in torch.randn(4, 3, 64).to(gpu):
        require_same(function(x), layer(x))


def test_an_exported_program_needs_its_weights():
    class Model(torch.nn.Module):
        def forward(self, x):
            return tokstep.matvec(held[0], x)

    held, x = [small_weights("cpu")], torch.randn(3, 64)
    program = torch.export.export(Model(), (x * 0,), strict=False).module()
    require_same(program(x), Model()(x))
    held.clear()
    gc.collect()
    with pytest.raises(ValueError, match="weights that were traced no longer exist"):
        program(x)


def test_out(place):
    x, ids = torch.randn(3, 40).to(place), torch.randint(40, (3,)).to(place)
    expected = [fields(call(x, ids)) for call in CALLS.values()]
    outs = [[torch.zeros_like(one) for one in results] for results in expected]

    def fill(x, ids, outs):
        for call, out in zip(CALLS.values(), outs, strict=True):
            call(x, ids, out=as_out(out))
        tokstep.softmax(x, out=x)

    compiled(fill)(x, ids, outs)
    for out, results in zip(outs, expected, strict=True):
        require_same(out, results)
    require_same(x, expected[0][0])


def test_changing_integers_compile_twice(place):
    graphs = []

    def step(x, i):
        return tokstep.sample(x, seed=1000 + i, offset=i, top_k=i)

    function = compiled(step, lambda graph, _: graphs.append(graph) or graph)
    x = torch.randn(3, 40).to(place)
    for i in range(2, 20):
        got = function(x, i)
        assert isinstance(got, tokstep.Sample)
        require_same(got, step(x, i))
    assert len(graphs) == 2


def test_lengths_and_sizes_may_change():
    history = {"seed": 1, "history": torch.arange(30), "presence_penalty": 3.0}

    def step(x, i):
        drawn = tokstep.sample(x, history_lengths=i, prompt_lengths=i - 2, **history)
        return *drawn, tokstep.softmax(x, lengths=i)

    function = compiled(step)
    for i in range(4, 20):
        x = torch.randn(i - 1, 40)
        require_same(function(x, i), step(x, i))


def test_the_temperature_may_change():
    function, x = compiled(tokstep.topk), torch.randn(3, 40)
    for tenths in range(1, 20):
        options = {"temperature": tenths / 10}
        require_same(function(x, 3, **options), tokstep.topk(x, 3, **options))


def test_numpys_integers():
    def step(x, n):
        return *tokstep.topk(x, n), *tokstep.topk(x, numpy.int64(3)), *tokstep.sample(x, seed=n)

    function, x = compiled(step, "eager"), torch.randn(3, 40)
    for n in numpy.arange(4, 6):
        require_same(function(x, n), step(x, n))


def check_steps(place, **options):
    x, mask = torch.randn(2, 3, 40).to(place), bitmask(torch.arange(40) > 5).to(place)

    def step(x, offset, history, lengths):
        state = {"offset": offset, "history": history, "history_lengths": lengths}
        settings = {"seed": 3, "mask": mask, "frequency_penalty": 5.0}
        return tokstep.sample(x[:, -1], advance=True, append=True, **state, **settings)

    function, states = compiled(step, "inductor", **options), []
    for _ in range(2):
        zeros = torch.zeros(2, 8, dtype=torch.int32, device=place)
        states.append((zeros[:, 0].long(), zeros, zeros[:, 0].clone()))
    for tensor in states[0]:
        torch._dynamo.mark_static_address(tensor)
    for _ in range(5):
        require_same(function(x, *states[0]), step(x, *states[1]))
    require_same(*states)


def test_inductor_keeps_the_updates(place):
    check_steps(place)


def test_inductors_cuda_graphs(gpu):
    check_steps(gpu, mode="reduce-overhead")


def test_export():
    class Model(torch.nn.Module):
        def forward(self, x, ids):
            return everything(x, ids)

    x, ids = torch.randn(3, 40), torch.randint(40, (3,))
    program = torch.export.export(Model(), (torch.zeros(3, 40), ids), strict=False)
    require_same(program.module()(x, ids), everything(x, ids))


def test_a_fresh_process_compiles_its_first_call_and_loads_a_saved_program(tmp_path, python):
    """conftest.py imports the two packages in the other order."""

    class Model(torch.nn.Module):
        def forward(self, x):
            return tokstep.topk(x, 2)

    path = str(tmp_path / "topk.pt2")
    torch.export.save(torch.export.export(Model(), (torch.zeros(4),), strict=False), path)
    script = (
        "import sys, torch, tokstep;"
        "f = torch.compile(tokstep.topk_shard, fullgraph=True, backend='eager');"
        "assert f(torch.arange(2.0), 3).indices.tolist() == [1, 0, -1];"
        "import tokstep.torch_ops;"
        "program = torch.export.load(sys.argv[1]).module();"
        "assert program(torch.arange(4.0)).indices.tolist() == [3, 2]"
    )
    python("-c", script, path)


def test_a_bad_value_is_refused_when_it_runs():
    with pytest.raises(ValueError, match="top_p is 2"):
        compiled(lambda x: tokstep.sample(x, seed=0, top_p=2.0), "eager")(torch.zeros(4))
