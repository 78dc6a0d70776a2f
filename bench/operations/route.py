"""logits, bias -> weights, indices, best first and renormalized. The bias may be None."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from bench.case import Case
from bench.verify import Check, WrongError, probability_budget, ranked

_DEEPSEEK_V3 = "sigmoid-bias-groups8-top4-sum"
_ALL = [
    *(f"route/{tokens}x256/k8" for tokens in (1, 64, 4096)),
    *(f"route/{tokens}x256/k8/{_DEEPSEEK_V3}" for tokens in (1, 4096)),
]
CASES = {"cpu": _ALL, "cuda": _ALL}
COPIES = False


class Router(NamedTuple):
    k: int
    is_sigmoid: bool  # or else a softmax
    groups: int
    top_groups: int
    summed: int  # how many of a group's best make its value

    @staticmethod
    def of(case: Case) -> Router:
        options = case.options
        groups = int(options.get("groups", 1)), int(options.get("top", 1))
        return Router(case.k, "sigmoid" in options, *groups, 2 if "sum" in options else 1)

    def scores(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.sigmoid() if self.is_sigmoid else logits.softmax(-1)

    def keys(self, scores: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """What experts rank by: -inf outside the best groups."""
        keys = scores if bias is None else scores + bias
        if self.groups == 1:
            return keys
        grouped = keys.view(len(keys), self.groups, -1)
        values = grouped.topk(self.summed).values.sum(-1)
        winners = values.topk(self.top_groups, sorted=False).indices
        loses = torch.ones_like(values, dtype=torch.bool).scatter(1, winners, False)
        return grouped.masked_fill(loses[..., None], -torch.inf).flatten(1)


def accepts(case: Case) -> bool:
    router = Router.of(case)
    return (
        case.options.keys() <= {"k", "sigmoid", "bias", "groups", "top", "sum"}
        and 1 <= router.top_groups <= router.groups <= case.width // router.summed
        and case.width % router.groups == 0
        and 1 <= case.k <= case.width // router.groups * router.top_groups
    )


def make_inputs(case: Case) -> tuple[Any, ...]:
    bias = 0.1 * torch.randn(case.width, device=case.device) if "bias" in case.options else None
    return case.random_logits(), bias


def verify(check: Check, *inputs: Any) -> None:
    router, (logits, bias) = Router.of(check.case), inputs
    weights, indices = (check.rows_of(result) for result in check.compute())
    scores, chosen = router.scores(check.rows_of(logits).double()), indices.long()
    keys = router.keys(scores, None if bias is None else bias.cpu().double())
    best = ranked(keys)[:, : router.k]
    if check.strict and bias is None and router.groups == 1:
        check.equal("indices", chosen, best)
    if (chosen.sort().values.diff() == 0).any():
        raise WrongError("indices repeat")

    # Near ties may fall either way, so the chosen need only rank as high as the best.
    wanted = keys.gather(1, best)
    check.close("the key at indices", keys.gather(1, chosen), wanted, 1e-5 * wanted.abs())
    exact = scores.gather(1, chosen)
    exact /= exact.sum(-1, keepdim=True)
    check.close("weights", weights, exact, probability_budget(exact))
