"""Continuous batching: one step, captured once on a GPU, serves while sequences come and go."""

import itertools
import random

import pytest
import torch
from caches import every_type, exact_attention, nan_like, require_attention, stored
from exact import require_same
from tokstep import attention, kv_append

BATCH, MAX_TOKENS, HEADS, KV_HEADS, DIM = 3, 4, 4, 2, 64
PAGE_SLOTS, TABLE_WIDTH, STEPS = 16, 260, 12

# The step at which each joins, its place in the batch, its prompt's length, and its steps.
REQUESTS = [(0, 0, 0, 5), (1, 2, 4085, 6), (2, 1, 245, 10), (6, 0, 1017, 5), (8, 2, 60, 3)]


class Server:
    """Its arrays never move, and only their contents tell one step from another."""

    def __init__(self, device, kind, options):
        row, rows = stored(torch.zeros(KV_HEADS, DIM), kind).to(device), BATCH * MAX_TOKENS
        self.free_pages = torch.randperm(2 * TABLE_WIDTH).tolist()
        self.cache = [nan_like(row, len(self.free_pages), PAGE_SLOTS) for _ in range(2)]
        self.q = torch.zeros(rows, HEADS, DIM, device=device)
        self.new = torch.zeros(2, rows, KV_HEADS, DIM, device=device)
        integers = {"dtype": torch.int32, "device": device}
        self.slots = torch.full((rows,), -1, **integers)
        self.table = torch.full((BATCH, TABLE_WIDTH), -1, **integers)
        self.lengths, self.offsets = (
            torch.zeros(BATCH, **integers),
            torch.zeros(BATCH + 1, **integers),
        )
        self.options = {"page_table": self.table, "query_offsets": self.offsets, **options}
        self.step = self._launch
        if device.type == "cuda":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self._launch()
            self.step = graph.replay

    def _launch(self):
        kv_append(*self.cache, *self.new, self.slots)
        self.results = attention(
            self.q, *self.cache, self.lengths, max_tokens=MAX_TOKENS, **self.options
        )


class Sequence:
    def __init__(self, server, place, prompt, last_step):
        self.server, self.place, self.last_step = server, place, last_step
        self.pages, self.history = [], torch.zeros(2, 0, KV_HEADS, DIM)
        new, slots = self.grow(prompt)
        kv_append(*server.cache, *new.to(server.q.device), slots)

    def grow(self, count):
        """Gives the new keys and values, and their slots."""
        new, first = torch.randn(2, count, KV_HEADS, DIM), self.history.shape[1]
        self.history = torch.cat([self.history, new], 1)
        while len(self.pages) * PAGE_SLOTS < first + count:
            self.pages.append(self.server.free_pages.pop())
        pages, positions = torch.tensor(self.pages).int(), torch.arange(first, first + count)
        self.server.table[self.place, : len(pages)] = pages
        self.server.lengths[self.place] = first + count
        return new, pages[positions // PAGE_SLOTS] * PAGE_SLOTS + positions % PAGE_SLOTS

    def leave(self):
        """Its length and its row of the table stay behind, and its pages are used again."""
        self.server.free_pages += self.pages


def check_alone(sequence, rows, kind, options, against_pytorch):
    """Each token decoded by itself, in a dense cache that is just large enough."""
    q, results = sequence.server.q, sequence.server.results
    cache = stored(sequence.history, kind)[:, None].to(q.device)
    for later, row in enumerate(reversed(rows)):
        alone = attention(q[row, None], *cache[:, :, : cache.shape[2] - later], **options)
        require_same(tuple(x[row, None] for x in results), alone)
    if rows and against_pytorch:
        exact = exact_attention(q[None, rows], *cache, **options)
        require_attention([x[None, rows] for x in results], exact)


def serve(device, kind, options):
    server, running, counts_of = Server(device, kind, options), {}, random.Random(0)
    for step in range(STEPS):
        for first_step, place, prompt, steps in REQUESTS:
            if step == first_step:
                running[place] = Sequence(server, place, prompt, step + steps - 1)
        counts = [counts_of.randint(0, MAX_TOKENS) * (at in running) for at in range(BATCH)]
        offsets = [0, *itertools.accumulate(counts)]
        server.offsets.copy_(torch.tensor(offsets))
        server.q.copy_(torch.randn(server.q.shape))
        server.slots.fill_(-1)
        for place, sequence in running.items():
            rows = slice(*offsets[place : place + 2])
            server.new[:, rows], server.slots[rows] = sequence.grow(counts[place])
        server.step()
        for place, sequence in list(running.items()):
            is_last = step == sequence.last_step
            check_alone(sequence, range(*offsets[place : place + 2]), kind, options, is_last)
            if is_last:
                running.pop(place).leave()


@every_type
@pytest.mark.parametrize("window", [0, 250])
def test_one_graph_while_sequences_join_grow_and_leave(gpu, kind, window):
    serve(gpu, kind, {"window": window, "sinks": torch.randn(HEADS).to(gpu)})


def test_the_same_steps_on_a_cpu():
    serve(torch.device("cpu"), "f16", {})
