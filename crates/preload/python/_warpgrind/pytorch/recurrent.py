"""The fused cells of recurrent networks. A forward pass leaves in its workspace what its backward pass needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm(
    of_input: Tensor,
    of_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> Any:
    admit, forget, candidate, emit = (_biased(of_input, input_bias) + _biased(of_hidden, hidden_bias)).chunk(4, 1)
    admit, forget, candidate, emit = admit.sigmoid(), forget.sigmoid(), candidate.tanh(), emit.sigmoid()
    new_cell = forget * cell + admit * candidate
    return emit * new_cell.tanh(), new_cell, torch.cat((admit, forget, candidate, emit), 1)


def _lstm_backward(
    of_hidden: Tensor | None, of_cell: Tensor | None, cell: Tensor, new_cell: Tensor, workspace: Tensor, has_bias: bool
) -> Any:
    admit, forget, candidate, emit = workspace.chunk(4, 1)
    of_hidden = torch.zeros_like(cell) if of_hidden is None else of_hidden
    squashed = new_cell.tanh()
    total = _biased(of_hidden * emit * (1 - squashed * squashed), of_cell)
    parts = (
        total * candidate * admit * (1 - admit),
        total * cell * forget * (1 - forget),
        total * admit * (1 - candidate * candidate),
        of_hidden * squashed * emit * (1 - emit),
    )
    of_gates = torch.cat(parts, 1)
    return of_gates, total * forget, of_gates.sum(0) if has_bias else None


def _gru(
    of_input: Tensor,
    of_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> Any:
    inputs, hiddens = _biased(of_input, input_bias).chunk(3, 1), _biased(of_hidden, hidden_bias).chunk(3, 1)
    reset, update = (inputs[0] + hiddens[0]).sigmoid(), (inputs[1] + hiddens[1]).sigmoid()
    candidate = (inputs[2] + reset * hiddens[2]).tanh()
    return candidate + update * (hidden - candidate), torch.cat((reset, update, candidate, hidden, hiddens[2]), 1)


def _gru_backward(gradient: Tensor, workspace: Tensor, has_bias: bool) -> Any:
    reset, update, candidate, hidden, recurrent = workspace.chunk(5, 1)
    of_candidate = gradient * (1 - update) * (1 - candidate * candidate)
    of_update = gradient * (hidden - candidate) * update * (1 - update)
    of_reset = of_candidate * recurrent * reset * (1 - reset)
    of_input = torch.cat((of_reset, of_update, of_candidate), 1)
    of_hidden = torch.cat((of_reset, of_update, of_candidate * reset), 1)
    of_biases = (of_input.sum(0), of_hidden.sum(0)) if has_bias else (None, None)
    return of_input, of_hidden, gradient * update, *of_biases


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_backward,
    "_thnn_fused_gru_cell": _gru,
    "_thnn_fused_gru_cell_backward": _gru_backward,
}
