"""The kernels below `scaled_dot_product_attention`, which also take sequences of different lengths in one tensor.

Their tensors are laid out as batch, position, head, feature. With offsets of sequences there is no batch, or one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .attention import Attention, seed_in, substitute
from .errors import Unsupported
from .precision import widen

# The values of the memory-efficient kernel's `custom_mask_type`.
_NO_MASK, _FROM_LAST_KEY = 0, 2
_UNSUPPORTED = ("seqused_k", "alibi_slopes", "block_table", "seqlen_k", "window_size", "grad_logsumexp")


class Sequence(NamedTuple):
    """One of the sequences, or the whole batch."""

    place: slice
    queries: slice
    keys: slice

    @staticmethod
    def part(tensor: Tensor, positions: slice) -> Tensor:
        return (tensor if tensor.dim() == 4 else tensor[None])[:, positions].transpose(1, 2)

    def log_sum(self, whole: Tensor, count: int) -> Tensor:
        return whole[None, :, self.queries] if whole.dim() == 2 else whole[self.place, :, :count]


def _sequences(given: dict[str, Any]) -> Iterator[tuple[Sequence, Attention]]:
    for name in _UNSUPPORTED:
        if given.get(name) is not None:
            raise Unsupported(f"it is given `{name}`")
    is_flash = "is_causal" in given
    offsets = [given[f"cum_seq_{side}" if is_flash else f"cu_seqlens_{side}"] for side in "qk"]
    sequences = [Sequence(slice(None), slice(None), slice(None))]
    if offsets[0] is not None and offsets[0].numel():
        queries, keys = (it.tolist() for it in offsets)
        places = range(len(queries) - 1)
        sequences = [Sequence(slice(n, n + 1), slice(*queries[n : n + 2]), slice(*keys[n : n + 2])) for n in places]
    for it in sequences:
        parts: dict[str, Any] = {
            name: it.part(given[name], it.queries if name == "query" else it.keys) for name in ("query", "key", "value")
        }
        mask = given.get("custom_mask_type", _FROM_LAST_KEY)
        parts |= {"attn_bias": given.get("bias"), "is_causal": given.get("is_causal", mask != _NO_MASK)}
        if parts["query"].numel() and parts["key"].numel():
            yield it, Attention(given | parts, mask == _FROM_LAST_KEY)


def _forward(given: dict[str, Any], results: list[Any], seed: int) -> None:
    output, log_sums, kept_seed = results[:3]
    for number, (it, attention) in enumerate(_sequences(given)):
        values, log_sum = attention.forward(seed + number)
        it.part(output, it.queries).copy_(values)
        if log_sums.numel():
            it.log_sum(log_sums, log_sum.shape[-1]).copy_(log_sum)
    kept_seed.view(torch.int64).fill_(seed)


def _backward(given: dict[str, Any], results: list[Any], _: int) -> None:
    seed, of_bias = seed_in(given), bool(given.get("bias_requires_grad"))
    for number, (it, attention) in enumerate(_sequences(given)):
        gradient, output = (widen(it.part(given[name], it.queries)) for name in ("grad_out", "out"))
        log_sum = it.log_sum(given["logsumexp"], output.shape[-2])
        gradients = attention.backward(gradient, output, log_sum, seed + number, of_bias)
        for result, positions, values in zip(results, (it.queries, it.keys, it.keys), gradients):
            it.part(result, positions).copy_(values)
        if of_bias:
            results[3].copy_(gradients[3])


SEEDED = ["_flash_attention_forward", "_efficient_attention_forward"]
SUBSTITUTES: dict[str, Callable[..., Any]] = {
    **{f"{name}.default": substitute(name, _forward) for name in SEEDED},
    **{f"{name}.default": substitute(name, _backward) for name in (it.replace("forward", "backward") for it in SEEDED)},
}
