"""The three fused kernels of `scaled_dot_product_attention`: flash, memory-efficient and cuDNN's.

They differ in their arguments and in the layouts of their results, on which compiled code relies. So each result is
laid out as the operation's meta kernel says.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .layouts import Layout, of_results
from .precision import widen
from .randomness import kept_by_dropout

aten = torch.ops.aten


class Attention:
    """One call, in single precision or more. Tensors are laid out as batch, head, position, feature."""

    def __init__(self, given: dict[str, Any], aligns_last_key: bool) -> None:
        self.query, self.key, self.value = (widen(given[name]) for name in ("query", "key", "value"))
        self.bias: Tensor | None = None if given.get("attn_bias") is None else widen(given["attn_bias"])
        self.dropout: float = given["dropout_p"]
        self.is_causal: bool = given["is_causal"]
        self.scale: float = 1 / math.sqrt(self.query.shape[-1]) if given["scale"] is None else given["scale"]
        self.diagonal = self.key.shape[-2] - self.query.shape[-2] if aligns_last_key else 0
        # How many keys a query sees on each side of its own, or `None` for all.
        left, right = (given.get(f"window_size_{side}") for side in ("left", "right"))
        self.left, self.right = (None if it is None or it < 0 else it for it in (left, 0 if self.is_causal else right))
        self.groups = self.query.shape[1] // self.key.shape[1]
        if self.groups > 1:
            self.key, self.value = (it.repeat_interleave(self.groups, 1) for it in (self.key, self.value))

    def _suits_cpu_kernel(self) -> bool:
        is_plain = (
            not self.dropout and self.left is None and (self.right is None or self.is_causal and not self.diagonal)
        )
        return is_plain and self.query.shape[-1] == self.value.shape[-1]

    def _scores(self) -> Tensor:
        scores = (self.query * self.scale) @ self.key.mT
        if self.bias is not None:
            scores += self.bias
        if self.right is not None:
            scores += scores.new_full(scores.shape[-2:], -math.inf).triu_(self.diagonal + self.right + 1)
        if self.left is not None:
            scores += scores.new_full(scores.shape[-2:], -math.inf).tril_(self.diagonal - self.left - 1)
        return scores

    def _kept(self, weights: Tensor, seed: int) -> Tensor | float:
        if not self.dropout:
            return 1.0
        return kept_by_dropout(weights, self.dropout, seed)[1]

    @staticmethod
    def _weights(scores: Tensor, log_sum: Tensor) -> Tensor:
        """A row that is masked throughout gets zeros."""
        return scores.sub_(log_sum.masked_fill(log_sum == -math.inf, 0).unsqueeze(-1)).exp_()

    def forward(self, seed: int) -> tuple[Tensor, Tensor]:
        """The output, and the logarithm of each row's sum."""
        if self._suits_cpu_kernel():
            arguments = (self.query, self.key, self.value, 0.0, self.is_causal)
            kernel = aten._scaled_dot_product_flash_attention_for_cpu.default
            output, log_sum = kernel(*arguments, attn_mask=self.bias, scale=self.scale)
            return output, log_sum
        scores = self._scores()
        log_sum = scores.logsumexp(-1)
        weights = self._weights(scores, log_sum)
        return weights.mul_(self._kept(weights, seed)) @ self.value, log_sum

    def backward(self, gradient: Tensor, output: Tensor, log_sum: Tensor, seed: int, of_bias: bool) -> list[Tensor]:
        """The gradients of the query, the key, the value and perhaps the bias."""
        gradients = self._gradients_by_head(gradient, output, log_sum, seed, of_bias)
        if self.groups > 1:
            gradients[1:3] = (torch.unflatten(it, 1, (-1, self.groups)).sum(2) for it in gradients[1:3])
        return gradients

    def _gradients_by_head(
        self, gradient: Tensor, output: Tensor, log_sum: Tensor, seed: int, of_bias: bool
    ) -> list[Tensor]:
        if self._suits_cpu_kernel() and not of_bias:
            arguments = (gradient, self.query, self.key, self.value, output, log_sum, 0.0, self.is_causal)
            kernel = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
            return list(kernel(*arguments, attn_mask=self.bias, scale=self.scale))
        weights = self._weights(self._scores(), log_sum)
        kept = self._kept(weights, seed)
        of_value = (weights * kept).mT @ gradient
        of_weights = (gradient @ self.value.mT).mul_(kept)
        of_scores = of_weights.sub_((gradient * output).sum(-1, keepdim=True)).mul_(weights)
        of_query = of_scores @ self.key * self.scale
        of_key = of_scores.mT @ self.query * self.scale
        gradients = [of_query, of_key, of_value]
        return [*gradients, of_scores.sum_to_size(self.bias.shape)] if of_bias and self.bias is not None else gradients


def substitute(name: str, fill: Callable[..., None]) -> Callable[..., Any]:
    """`fill` gets the arguments by their names, and the results to fill."""
    overload = getattr(aten, name).default

    def run(*arguments: Any, seed: int = 0, **options: Any) -> Any:
        parameters = overload._schema.arguments
        given = {it.name: it.default_value for it in parameters} | dict(zip((it.name for it in parameters), arguments))
        given |= options
        layouts = of_results(overload, given)
        results = [it.empty("cpu").zero_() if isinstance(it, Layout) else it for it in layouts]
        fill({key.rstrip("_"): value for key, value in given.items()}, results, seed)
        return tuple(results)

    return run


def seed_in(given: dict[str, Any]) -> int:
    """What the forward pass has left for the backward one."""
    kept = given["rng_state" if "rng_state" in given else "philox_seed"]
    return int(kept.view(torch.int64).flatten()[0]) if given["dropout_p"] else 0


def _attention(given: dict[str, Any]) -> Attention:
    """Flash attention, which takes no bias, aligns its causal mask with the last key, and the others with the first."""
    return Attention(given, "attn_bias" not in given)


def _forward(given: dict[str, Any], results: list[Any], seed: int) -> None:
    output, log_sum = _attention(given).forward(seed)
    results[0].copy_(output)
    if isinstance(results[1], Tensor) and results[1].numel():
        results[1].flatten(2)[..., : log_sum.shape[-1]].copy_(log_sum)
    # The seed and the offset come last, or before a mask for debugging.
    results[-2 if len(results) == 4 else -3].view(torch.int64).fill_(seed)


def _backward(given: dict[str, Any], results: list[Any], _: int) -> None:
    gradient, output = widen(given["grad_out"]), widen(given["out"])
    log_sum = given["logsumexp"].flatten(2)[..., : output.shape[-2]]
    of_bias = len(results) == 4 and results[3] is not None
    for result, values in zip(results, _attention(given).backward(gradient, output, log_sum, seed_in(given), of_bias)):
        result.copy_(values)


SEEDED = [f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")]
SUBSTITUTES = {
    **{f"{name}.default": substitute(name, _forward) for name in SEEDED},
    **{f"{name}_backward.default": substitute(f"{name}_backward", _backward) for name in SEEDED},
}
