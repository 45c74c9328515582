"""The operations, and the forms of operations, that have a kernel only for CUDA. These take and give CPU tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import attention, packed_attention, recurrent
from .precision import widen
from .randomness import kept_by_dropout

aten = torch.ops.aten


def _softmax(overload: Any) -> Callable[..., Any]:
    def softmax(values: Tensor, dimension: int, half_to_float: bool, **out: Tensor) -> Any:
        return overload(values.float() if half_to_float else values, dimension, False, **out)

    return softmax


def _softmax_backward(overload: Any) -> Callable[..., Any]:
    def backward(gradient: Tensor, output: Tensor, dimension: int, dtype: torch.dtype) -> Any:
        return overload(widen(gradient), widen(output), dimension, widen(gradient).dtype).to(dtype)

    return backward


def _product(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A matrix product whose last argument is the result's type."""

    def product(*arguments: Any, out: Tensor | None = None, **options: Any) -> Tensor:
        result = function(*map(widen, arguments[:-1]), **options).to(arguments[-1])
        return result if out is None else out.resize_(result.shape).copy_(result)

    return product


def _dropout(values: Tensor, chance: float, is_training: bool | None, *, seed: int) -> tuple[Tensor, Tensor]:
    if is_training is False:
        return values.clone(), torch.ones_like(values, dtype=torch.bool)
    kept, factors = kept_by_dropout(values, chance, seed)
    return factors.mul_(values).to(values.dtype), kept


def _widened(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if it is None else widen(it) for it in tensors]


def _like(results: tuple[Tensor | None, ...], *models: Tensor | None) -> tuple[Tensor | None, ...]:
    """Gives the first results the types of the models."""
    narrowed = [it if it is None or model is None else it.to(model.dtype) for it, model in zip(results, models)]
    return (*narrowed, *results[len(models) :])


def _layer_norm(values: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, epsilon: float) -> Any:
    """A GPU keeps the statistics in single precision."""
    return _like(aten.native_layer_norm.default(widen(values), shape, *_widened(weight, bias), epsilon), values)


def _layer_norm_backward(gradient: Tensor, values: Tensor, shape: list[int], *rest: Any) -> Any:
    mean, scale, weight, bias, wanted = rest
    results = aten.native_layer_norm_backward.default(
        *_widened(gradient, values), shape, *_widened(mean, scale, weight, bias), wanted
    )
    return _like(results, values, weight, bias)


def _rms_norm_backward(gradient: Tensor, values: Tensor, shape: list[int], scale: Tensor, *rest: Any) -> Any:
    weight, wanted = rest
    dimensions = tuple(range(-len(shape), 0))
    scale = scale.reshape(*values.shape[: -len(shape)], *[1] * len(shape))
    normal = widen(values) * scale
    weighted = widen(gradient) if weight is None else widen(gradient) * weight
    of_values = (weighted - normal * (weighted * normal).mean(dimensions, keepdim=True)) * scale
    of_weight = (widen(gradient) * normal).sum_to_size(shape) if wanted[1] else None
    return _like((of_values.contiguous() if wanted[0] else None, of_weight), values, weight)


def _batch_norm(*arguments: Any) -> Any:
    return *aten.native_batch_norm.default(*arguments), torch.empty(0, dtype=torch.uint8, device="cpu")


def _batch_norm_backward(values: Tensor, gradient: Tensor, *rest: Any) -> Any:
    *tensors, epsilon, _ = rest
    return aten.native_batch_norm_backward.default(gradient, values, *tensors, True, epsilon, [True] * 3)


def _grid_sampler(values: Tensor, grid: Tensor) -> Any:
    return aten.grid_sampler_2d.default(values, grid, 0, 0, True)


def _grid_sampler_backward(values: Tensor, grid: Tensor, gradient: Tensor) -> Any:
    return aten.grid_sampler_2d_backward.default(gradient, values, grid, 0, 0, True, [True] * 2)


def _embedding_bag(overload: Any) -> Callable[..., Any]:
    """A GPU always tells each index's bag, and has indices of maxima only where it takes those."""

    def embedding_bag(weight: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Any:
        output, _, sizes, maxima = overload(weight, indices, offsets, *rest)
        places = torch.arange(len(indices), dtype=indices.dtype, device=indices.device)
        bags = torch.searchsorted(offsets.contiguous(), places, right=True).sub_(1).to(indices.dtype)
        takes_maxima = rest[1:2] == (2,)
        return output, bags, sizes, maxima if takes_maxima else maxima.new_empty(0)

    return embedding_bag


def _histogram(values: Tensor, *arguments: Any) -> Tensor:
    """Only a GPU counts integers."""
    return torch.histc(values if values.is_floating_point() else values.double(), *arguments).to(values.dtype)


# By an overload's name, or by the name of all its overloads.
SUBSTITUTES: dict[str, Callable[..., Any]] = {
    **{f"{name}.default": _softmax(getattr(aten, name).default) for name in ("_softmax", "_log_softmax")},
    **{f"{name}.out": _softmax(getattr(aten, name).out) for name in ("_softmax", "_log_softmax")},
    "_softmax_backward_data.default": _softmax_backward(aten._softmax_backward_data.default),
    "_log_softmax_backward_data.default": _softmax_backward(aten._log_softmax_backward_data.default),
    **{
        f"{name}.{overload}": _product(getattr(torch, name))
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in ("dtype", "dtype_out")
    },
    "native_dropout": _dropout,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "_fused_rms_norm_backward": _rms_norm_backward,
    "cudnn_batch_norm.default": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "cudnn_grid_sampler": _grid_sampler,
    "cudnn_grid_sampler_backward": _grid_sampler_backward,
    **{
        f"{name}.default": _embedding_bag(getattr(aten, name).default)
        for name in ("_embedding_bag", "_embedding_bag_forward_only")
    },
    "histc.default": _histogram,
    **attention.SUBSTITUTES,
    **packed_attention.SUBSTITUTES,
    **recurrent.SUBSTITUTES,
}
# These get a `seed` for their random numbers.
SEEDED = {"native_dropout", *attention.SEEDED, *packed_attention.SEEDED}
