"""The public functions of a mixture of experts."""

from __future__ import annotations

from typing import Any, Literal

from ._functions import Array, Floats, Integers, Out, operation
from ._results import Routing
from ._weights import Weights


def route(
    logits: Array,
    k: int,
    *,
    score: Literal[
        "softmax", "sigmoid", "sqrt_softplus", "sqrt-softplus", "sqrtsoftplus"
    ] = "softmax",
    bias: Floats | None = None,
    groups: int = 1,
    top_groups: int = 1,
    group_score: Literal["max", "top2_sum", "top2-sum", "top2", "sum2"] = "max",
    renormalize: bool = True,
    scale: Floats = 1.0,
    out: Out = None,
) -> Routing:
    """Each token's k experts and their weights, best first, with ties to the lower index.

    Args:
        logits: the router's, [..., experts].
        bias: [experts], added to the scores in float32 to rank them. The weights do not hold it.
        groups: splits the experts into so many runs, of which the `top_groups` best are eligible.
        group_score: ranks a group by its best expert, or by the sum of its two best.
        renormalize: divides the k scores by their sum.
        scale: multiplies the weights last: a number, or [experts].
    """
    result: Routing = operation("route")(
        logits, k, score, bias, groups, top_groups, group_score, renormalize, scale, out
    )
    return result


def combine(
    outputs: Array,
    weights: Floats,
    *,
    indices: Integers | None = None,
    first_expert: int = 0,
    experts: int | None = None,
    shared: Array | None = None,
    shared_gate: Floats | None = None,
    residual: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Any:
    """The sum of weight * output over the slots + sigmoid(shared_gate) * shared + residual.

    Args:
        outputs: the experts', [..., k, width].
        weights: [..., k].
        indices: [..., k]. A slot counts only if its id is one of the `experts` from `first_expert`
            on, so -1 never does. Without them, all count.
        shared: a shared expert's output, [..., width].
        shared_gate: its logit, [...] or [..., 1]. Without it, `shared` is added whole.
        residual: [..., width], of the result's dtype. It may be `out` itself.
        dtype: of the result; by default that of `residual` or `out`, or else float32.
    """
    return operation("combine")(
        outputs, first_expert, experts, dtype, weights, indices, shared, shared_gate, residual, out
    )


def experts(
    gate: Weights,
    up: Weights,
    down: Weights,
    x: Array,
    weights: Floats,
    indices: Integers,
    *,
    activation: Literal["q8_0", "float"] = "q8_0",
    gate_function: Literal["silu", "gelu_tanh"] = "silu",
    first_expert: int = 0,
    shared: Array | None = None,
    shared_gate: Floats | None = None,
    residual: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Any:
    """The routed layer: `combine` of down[e] @ (f(gate[e] @ x) * (up[e] @ x)) for each slot's e.

    `x`, `activation` and `gate_function` are as for `matvec`, and the rest as for `combine`.

    Args:
        gate, up: stacks [experts, expert_width, width], each of any type.
        down: a stack [experts, rows, expert_width]. The result is [..., rows].
        weights, indices: [..., k], as from `route`. An id outside the stacks adds nothing.
        first_expert: the id of the stacks' first expert.
    """
    return operation("experts")(
        x,
        gate,
        up,
        down,
        activation,
        gate_function,
        first_expert,
        dtype,
        weights,
        indices,
        shared,
        shared_gate,
        residual,
        out,
    )
