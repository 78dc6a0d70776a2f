"""A bad call of attention or its family names the cause, and writes nothing."""

import re

import numpy
import pytest
import torch
from tokstep import attention, attention_apply, attention_merge, attention_scores, kv_append


def attend(x, **changes):
    """Two sequences, and four heads on two."""
    return attention(**{"q": x[:, :4, 0], "k": x, "v": x, **changes})


def append(x, **changes):
    new = x.new_zeros(3, 2, 32)
    cache = {"k": x, "v": x.clone()}
    return kv_append(**{**cache, "new_k": new, "new_v": new, "slots": [0, 1, 2], **changes})


def blocks(x, width):
    return x.new_zeros(2, 8, 2, width, dtype=torch.uint8)


# Each call gets x, a float32 [2, 8, 2, 32].
BAD_VALUES = {
    "q has 2 axes, but needs 3, or 4 with tokens": lambda x: attend(x, q=x[0, 0]),
    "q has 5 axes": lambda x: attend(x, q=x[None]),
    "q has 24 tokens per sequence, but the limit is 16": lambda x: attend(
        x, q=x.repeat(1, 3, 1, 1)
    ),
    "q: heads is 3, but must be a multiple of cache.kv_heads, 2": lambda x: attend(
        x, q=x[:, :3, 0]
    ),
    "key_dim is 12, but for f32": lambda x: attend(x, q=x[:, 0, :, :12], k=x[..., :12]),
    "v: cache.value_dim is 12": lambda x: attend(x, v=x[..., :12]),
    "k has 3 axes, but needs 4": lambda x: attend(x, k=x[0]),
    "k has a head size of 16, but q has 32": lambda x: attend(x, k=x[..., :16]),
    "k has a head size of 64, but q has 32": lambda x: attend(x, k=blocks(x, 68)),
    "k has rows of 32 bytes, which is no multiple of q8_0's": lambda x: attend(x, k=blocks(x, 32)),
    "k: cache.keys_head_stride is 35, but for q8_0 must be even": lambda x: attention_scores(
        x, blocks(x, 35)[..., :34]
    ),
    "k: cache.keys": lambda x: attention_scores(x, blocks(x, 36)[..., 1:35]),
    "k: cache.page_slots is 0": lambda x: attend(x, k=x[:, :0], v=x[:, :0]),
    "v has shape (2, 7, 2, 32), but must have shape (2, 8, 2, 32)": lambda x: attend(x, v=x[:, 1:]),
    "v must have stride 1 on its last axis": lambda x: attend(x, v=x[..., ::2]),
    "k holds 2 sequences, but the batch has 1": lambda x: attend(x, q=x[:1]),
    "v holds 2 sequences, but the batch has 1": lambda x: attention_apply(x[:1, :, :, :8], x),
    "lengths has shape (3,), but must have shape (2,)": lambda x: attend(x, lengths=[1, 2, 3]),
    "sinks has shape (2,), but must have shape (4,)": lambda x: attend(x, sinks=[1, 2]),
    "page_table has 1 axes, but needs 2": lambda x: attend(x, page_table=[0, 1]),
    "page_table has shape (1, 2), but must have shape (2, 2)": lambda x: attend(
        x, page_table=[[0, 1]]
    ),
    "page_table has no columns": lambda x: attend(x, page_table=[[], []]),
    "window is -1": lambda x: attend(x, window=-1),
    "scale is inf": lambda x: attend(x, scale=1e39),
    "softcap is -1": lambda x: attend(x, softcap=-1),
    "a ring needs a window": lambda x: attend(x, ring=True),
    "capacity is 8, but must be at least window + tokens - 1, 9": lambda x: attend(
        x, q=x[:, :2], ring=True, window=8
    ),
    "q has 4 axes, but with query_offsets needs 3": lambda x: attend(
        x, q=x, query_offsets=[0, 1, 2]
    ),
    "query_offsets is empty": lambda x: attend(x, query_offsets=[]),
    "max_tokens is given, but query_offsets is not": lambda x: attend(x, max_tokens=2),
    "max_tokens: tokens is 17": lambda x: attend(x, query_offsets=[0, 1, 2], max_tokens=17),
    "out.out is written, but overlaps k": lambda x: attend(x, q=x * 2, out=(x, None)),
    "out.lse has shape (2,), but must have shape (2, 4)": lambda x: attend(
        x, out=(None, x[:, 0, 0, 0])
    ),
    "out.out must have one stride from token to token": lambda x: attend(
        x * 2, q=x[:, :2] * 2, out=(x[:, :2], None)
    ),
    "v has shape (2, 8, 2, 32), but must have shape (2, 32, 2, 32)": lambda x: attention_apply(
        x, x
    ),
    "lses has shape (2, 8), but must have shape (2, 8, 2)": lambda x: attention_merge(
        x, x[..., 0, 0]
    ),
    "outs: parts is 0": lambda x: attention_merge(x[:0], x[:0, ..., 0]),
    "slots has shape (2,), but must have shape (3,)": lambda x: append(x, slots=[0, 1]),
    "slots has shape (), but": lambda x: append(x, slots=0),
    "v has a head size of 8, but new_v has 32": lambda x: append(x, v=x[..., :8] * 2),
    "k has shape (2, 8, 1, 32), but must have shape (2, 8, 2, 32)": lambda x: append(
        x, k=x[:, :, 1:]
    ),
    "v is given, but new_v is not": lambda x: append(x, new_v=None),
    "new_v is given, but v is not": lambda x: append(x, v=None),
    "k is written, but overlaps v": lambda x: append(x, v=x),
    "k is written, but overlaps new_k": lambda x: append(x, new_k=x[1, :3]),
    "k is written, but its elements share memory": lambda x: append(x, k=x[:1].expand_as(x)),
}

BAD_TYPES = {
    "q has dtype torch.float64": lambda x: attend(x, q=x.double()),
    "k has dtype torch.int32, but must be float32, float16, bfloat16 or uint8": lambda x: attend(
        x, k=x.int()
    ),
    "v has dtype float16, but k has float32": lambda x: attend(x, v=x.half()),
    "v has dtype uint8, but k has float32": lambda x: append(x, v=blocks(x, 34)),
    "v must be a NumPy, PyTorch, CuPy or JAX array, not NoneType": lambda x: attend(x, v=None),
    "k must be an array to be updated in place, not list": lambda x: append(x, k=[]),
    "lengths must be an array or a rectangular list of integers": lambda x: attend(x, lengths=1.5),
    "window must be an integer, not NoneType": lambda x: attend(x, window=None),
    "probs has dtype torch.float16": lambda x: attention_apply(x[..., :8].half(), x),
    "new_v has dtype torch.float16, but must be float32": lambda x: append(
        x, new_v=x[0, :3].half()
    ),
}


@pytest.mark.parametrize("message", [*BAD_VALUES, *BAD_TYPES])
def test_refusals(place, message):
    x = torch.ones(2, 8, 2, 32, device=place)
    error, call = (ValueError, BAD_VALUES) if message in BAD_VALUES else (TypeError, BAD_TYPES)
    with pytest.raises(error, match=re.escape(message)):
        call[message](x)
    assert (x == 1).all()


def test_numpys_caches_that_would_need_a_copy():
    x = numpy.ones((2, 8, 2, 32), "float32")
    with pytest.raises(ValueError, match="k must be aligned and in native byte order"):
        attend(x, k=x.astype(x.dtype.newbyteorder()))
    x.flags.writeable = False
    with pytest.raises(ValueError, match="k is read-only"):
        kv_append(x, None, x[0].copy(), None, range(8))


def test_a_cache_is_not_uploaded(gpu):
    x = torch.ones(2, 8, 2, 32)
    with pytest.raises(ValueError, match="k is on the CPU, but q is on cuda:0"):
        attend(x, q=x.to(gpu))
