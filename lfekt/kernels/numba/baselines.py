"""The functions of `reference.baselines`, for float32 on a CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from lfekt.features.answers import Array
from lfekt.features.batch import Batch
from lfekt.kernels.numba import baseline_loops as loops
from lfekt.kernels.numba.ops import _host, _run, _widen


def _backward(loop: Any, ctx: Any, inputs: list[Array], d_out: Tensor) -> list[Tensor]:
    gradients = [torch.zeros(x.shape) for x in inputs]
    loop(*inputs[:3], *ctx.layout, inputs[3], _host(d_out), tuple(x.numpy() for x in gradients))
    return gradients


class _Attend(Function):
    @staticmethod
    def forward(ctx: Any, starts: Array, lag: int, *tensors: Tensor) -> Tensor:
        ctx.layout, ctx.inputs, out = (
            (starts, lag),
            [_host(x) for x in tensors],
            torch.empty(tensors[2].shape),
        )
        queries, keys, values, decay = ctx.inputs
        loops.attend_forward(queries, keys, values, starts, lag, decay, out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, *d_out: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_backward(loops.attend_backward, ctx, ctx.inputs, d_out[0])


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, batch: Batch, lag: int, decay: Tensor | None = None
) -> Tensor:
    by_head = [_widen(x, x.shape[2]).transpose(0, 1) for x in (queries, keys, values)]
    decay = torch.full(queries.shape[1:2], -1.0) if decay is None else decay
    out: Tensor = _run(_Attend, batch.answers.starts, lag, *by_head, decay)
    return out.transpose(0, 1)[..., : values.shape[2]]


class _Memory(Function):
    @staticmethod
    def forward(ctx: Any, starts: Array, last: Tensor, *tensors: Tensor) -> Tensor:
        ctx.layout, ctx.inputs, out = (starts,), [_host(x) for x in tensors], torch.zeros(tensors[1].shape)
        weights, erase, add, _ = ctx.inputs
        loops.memory_forward(weights, erase, add, starts, last.numpy(), out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, *d_out: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_backward(loops.memory_backward, ctx, ctx.inputs, d_out[0])


def memory(weights: Tensor, erase: Tensor, add: Tensor, first: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    last = first.detach().clone()
    return _run(_Memory, batch.answers.starts, last, weights, erase, add, first), last
