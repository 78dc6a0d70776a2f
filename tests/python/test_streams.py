"""CUDA streams and graphs."""

import textwrap
import time
import weakref

import pytest
import tokstep
import torch
from blocks import random_blocks
from calls import CALLS, fields, on_experts, on_weights, small_stacks, small_weights
from exact import require_same

LONG = 1 << 21  # rows this long are split over the GPU, which takes a workspace

WIDE_CALLS = {**CALLS, "route": lambda x, ids: CALLS["route"](x[:, :1024], ids)}  # its limit
every_wide_call = pytest.mark.parametrize("call", WIDE_CALLS.values(), ids=WIDE_CALLS)


def stall():
    """Keeps the current stream busy, so that work on a wrong one would run too early."""
    torch.cuda._sleep(20_000_000)


def work(x):
    return (*tokstep.topk(x, 50), *tokstep.sample(x, seed=1, top_p=0.9), tokstep.softmax(x))


def captured(function, *arguments):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function(*arguments)
    return graph, results


@every_wide_call
def test_work_follows_the_current_stream(gpu, call):
    x, ids = torch.randn(2, 50000).to(gpu), torch.tensor([1, 2], device=gpu)
    expected, late = fields(call(x, ids)), torch.zeros_like(x)
    torch.cuda.synchronize()
    stall()
    late.copy_(x)
    require_same(fields(call(late, ids)), expected)


@every_wide_call
def test_a_graph_reads_its_inputs_anew(gpu, call):
    x, ids = torch.zeros(2, 151936, device=gpu), torch.tensor([1, 2], device=gpu).int()
    graph, results = captured(call, x, ids)
    for _ in range(2):
        x.normal_()
        graph.replay()
        require_same(fields(results), fields(call(x, ids)))


def test_attention_on_the_current_stream(gpu):
    q, new = torch.randn(1, 4, 64).to(gpu), torch.randn(2, 1, 9000, 1, 64).half().to(gpu)
    slots, cache = torch.arange(9000, device=gpu)[None], torch.zeros_like(new)
    expected, late = tokstep.attention(q, *new), torch.zeros_like(new)
    torch.cuda.synchronize()
    stall()
    tokstep.kv_append(*cache, *late.copy_(new), slots)
    require_same(tokstep.attention(q, *cache), expected)


def test_weights_on_the_current_stream_and_in_a_graph(gpu):
    blocks = torch.from_numpy(random_blocks("q4_0", 40, 64)).to(gpu)
    x, ids = torch.randn(2, 64).to(gpu), torch.tensor([1, 2], device=gpu)
    expected = on_weights(tokstep.Weights(blocks, "q4_0"), x, ids)
    late = [torch.zeros_like(one) for one in (blocks, x, ids)]
    stall()
    weights = tokstep.Weights(late[0].copy_(blocks), "q4_0")
    graph, results = captured(on_weights, weights, *late[1:])
    stall()
    require_same(on_weights(weights, late[1].copy_(x), late[2].copy_(ids)), expected)
    graph.replay()
    require_same(results, expected)


@pytest.mark.parametrize("tokens", [1, 40])
def test_one_graph_of_route_and_experts_serves_any_routing(gpu, tokens):
    stacks, inputs = small_stacks(gpu), torch.randn(4, tokens, 64).to(gpu)
    x = torch.zeros_like(inputs[0])
    expected = [on_experts(stacks, one) for one in inputs]
    graph, results = captured(on_experts, stacks, x)
    del stacks  # the graph holds all three
    small_stacks(gpu)
    for one, direct in zip(inputs, expected, strict=True):
        x.copy_(one)
        graph.replay()
        require_same(results, direct)


def test_weights_may_be_dropped_under_work_in_flight(gpu):
    weights, x = small_weights(gpu), torch.randn(2, 64).to(gpu)
    expected = tokstep.matvec(weights, x)
    stall()
    got = tokstep.matvec(weights, x)
    del weights
    small_weights(gpu)  # on another stream, and likely in the same memory
    require_same(got, expected)


def test_a_graph_keeps_its_weights_until_it_is_destroyed(gpu):
    memory, x = torch.empty(1 << 16, dtype=torch.uint8, device=gpu), torch.randn(2, 64).to(gpu)
    weights = tokstep.Weights(random_blocks("q4_0", 40, 64), "q4_0", memory=memory)
    expected, reference = tokstep.matvec(weights, x), weakref.ref(memory)
    graph, result = captured(tokstep.matvec, weights, x)
    del weights, memory
    small_weights(gpu)
    assert reference() is not None
    graph.replay()
    require_same(result, expected)
    del graph
    for _ in range(500):  # CUDA reports it from a thread of its own
        small_weights(gpu)
        if reference() is None:
            break
        time.sleep(0.01)
    assert reference() is None


def test_a_capture_survives_weights_that_are_dropped_or_refused(gpu):
    spare, x = [small_weights(gpu)], torch.randn(2, 64).to(gpu)

    def record():
        doubled = x * 2
        spare.clear()
        with pytest.raises(ValueError, match="cannot be packed while a graph is captured"):
            tokstep.Weights(x)
        return doubled + 1

    graph, result = captured(record)
    graph.replay()
    require_same(result, x * 2 + 1)


def test_a_replayed_graph_draws_what_direct_calls_draw(gpu):
    x, offset = torch.zeros(1, 2, device=gpu), torch.zeros(1, dtype=torch.int64, device=gpu)
    graph, result = captured(lambda: tokstep.sample(x, seed=7, offset=offset, advance=True))
    tokens = []
    for _ in range(32):
        graph.replay()
        tokens.append(result.tokens.item())
    assert tokens == [tokstep.sample(x, seed=7, offset=i).tokens.item() for i in range(32)]
    assert set(tokens) == {0, 1}


def test_graphs_from_one_stream_and_direct_calls_run_at_once(gpu):
    inputs = [torch.randn(1, LONG, device=gpu) for _ in range(4)]
    expected = [work(x) for x in inputs]
    graphs, results = zip(*[captured(work, x) for x in inputs[:2]], strict=True)
    streams, start = [torch.cuda.Stream() for _ in inputs], torch.cuda.Event()
    for _ in range(5):
        stall()
        start.record()
        got = list(results)
        for i, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                start.wait()
                if i < 2:
                    graphs[i].replay()
                else:
                    got.append(work(inputs[i]))
        torch.cuda.synchronize()
        for one, alone in zip(got, expected, strict=True):
            require_same(one, alone)


def test_a_workspace_may_grow_under_work_in_flight(gpu):
    inputs = [torch.randn(rows, LONG, device=gpu) for rows in (1, 2, 5)]
    graph, in_graph = captured(lambda: [work(x) for x in inputs])
    stall()
    direct = [work(x) for x in inputs]
    graph.replay()
    for x, first, second in zip(inputs, direct, in_graph, strict=True):
        require_same(first, work(x))
        require_same(second, first)


def test_a_destroyed_graph_gives_its_workspace_back(gpu):
    x = torch.randn(1, LONG, device=gpu)
    out, stream = tokstep.topk(x, 50), torch.cuda.current_stream()

    def free_after(graphs):
        for _ in range(graphs):
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()
            tokstep.topk(x, 50, out=out)
            graph.capture_end()
            graph.replay()
            stream.synchronize()
        return torch.cuda.mem_get_info()[0]

    # A workspace has 16 kB at least, so keeping them all would take over 15 MB.
    assert free_after(20) - free_after(1000) < 8 << 20


def test_the_first_call_may_be_captured(gpu, python):
    script = f"""
        import torch, tokstep
        x, graph = torch.randn(1, {LONG}, device="{gpu}"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            got = tokstep.topk(x, 5)
        graph.replay()
        assert torch.equal(x.gather(1, got.indices.long()), x.topk(5).values)
    """
    python("-c", textwrap.dedent(script))
