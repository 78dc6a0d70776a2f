"""The named tuples that functions return. Each field has the first input's leading axes."""

from typing import Any, NamedTuple


class TopK(NamedTuple):
    probs: Any  # float32 [..., k]
    indices: Any  # int32 [..., k], best first
    lse: Any  # float32: log of the sum of exp(logit / temperature)


class Shard(NamedTuple):
    values: Any  # float32 [..., k]: the best logits as stored
    indices: Any  # int32 [..., k], counted from the shard's first token
    row_max: Any  # float32
    row_sum: Any  # float32: the sum of exp((logit - row_max) / temperature)


class Sample(NamedTuple):
    tokens: Any  # int32
    logprobs: Any  # float32
    valid: Any  # bool; if false, the token is 0 and its log-probability NaN


class Logprobs(NamedTuple):
    logprob: Any  # float32
    rank: Any  # int32, from 1
    entropy: Any  # float32, in nats


class Divergence(NamedTuple):
    kl: Any  # float32, in nats
    same_top: Any  # bool


class Routing(NamedTuple):
    weights: Any  # float32 [..., k]
    indices: Any  # int32 [..., k], best first


class Attention(NamedTuple):
    out: Any  # [..., heads, value_dim]
    lse: Any  # float32 [..., heads]: the natural log of the sum of exp(score), with the sink's


class Normed(NamedTuple):
    y: Any  # like x, unless `dtype` says otherwise
    sum: Any  # like the residual


class Step(NamedTuple):
    lengths: Any  # int32 [batch]: with the new tokens
    positions: Any  # int32 [rows]
    slots: Any  # int32 [rows]; -1 where the cache has no place


# Every operation that native/operations.c lists. One with a single result returns it bare.
RESULTS: dict[str, Any] = {
    "softmax": tuple,
    "topk": TopK,
    "topk_shard": Shard,
    "topk_merge": TopK,
    "sample": Sample,
    "logprobs": Logprobs,
    "compare": Divergence,
    "quantize": tuple,
    "dequantize": tuple,
    "embed": tuple,
    "unpack": tuple,
    "matvec": tuple,
    "route": Routing,
    "combine": tuple,
    "experts": tuple,
    "attention": Attention,
    "attention_merge": Attention,
    "attention_scores": tuple,
    "attention_apply": tuple,
    "kv_append": tuple,
    "rms_norm": tuple,
    "rms_norm_blocks": tuple,
    "add_rms_norm": Normed,
    "add_rms_norm_blocks": Normed,
    "rope": tuple,
    "rope_append": tuple,
    "advance": Step,
}
