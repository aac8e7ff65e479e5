"""The Triton backend: the recurrences of `portable`, for float32 on a GPU, each in one launch.

Where each step works is settled on the host, so nothing is ever read back from the device.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from lfekt.answers import Array, offsets
from lfekt.batching import Batch
from lfekt.kernels import gpu_gradients, gpu_knowledge, gpu_scan
from lfekt.kernels.gpu_gradients import Gradients
from lfekt.kernels.gpu_knowledge import Places, Saved, States, Tape
from lfekt.kernels.knowledge import Drive, Knowledge, Plan, Rule, Weights, blank, widen, widen_all

SEGMENT = 8  # steps between the states that are kept for the backward pass
BLOCK = 64  # columns in a tile
WARPS = 8
# Of the summed gradients. With up to so many sequences each has its own, and the order of sums is fixed.
COPIES = 128


def _launch(kernel: Any, grid: tuple[int, ...], like: Tensor, *arguments: Any, warps: int = WARPS) -> None:
    with torch.cuda.device_of(like):  # Triton launches on the current device, wherever the tensors are
        # One stage: no load is fetched ahead of its turn.
        kernel[grid](*arguments, num_warps=warps, num_stages=1)


def _place(plan: Plan, batch: Batch, given: int, training: bool) -> tuple[dict[str, Array], int]:
    """The rest of `Places`, and the rows of `States` that it takes.

    Those are the `given` rows to start from, two states for each sequence to use in turn, then the kept ones.
    """
    sequence, position, live = batch.sequence, batch.position, plan.live
    first = offsets(live[plan.starts[1:] - 1])
    is_kept = (position % SEGMENT == SEGMENT - 1) & training
    kept = given + 2 * first[-1] + offsets(live * is_kept)
    target = np.where(is_kept, kept[:-1], given + first[sequence] + position % 2 * first[-1])

    def shift(values: Array, initial: int) -> Array:
        return np.where(position > 0, np.roll(values, 1), initial)

    places = {"known": shift(live, given), "previous": shift(np.arange(len(live)), len(live))}
    return places | {"source": shift(target, 0), "target": target, "first": first}, int(kept[-1])


def _tape(rows: int, like: Tensor) -> Tape:
    inputs, gates = like.new_empty(2, rows, like.shape[1])
    return Tape(like.new_empty(rows, dtype=torch.int64), like.new_empty(rows), inputs, gates)


class _Trace(Function):
    @staticmethod
    def forward(
        ctx: Any, rule: Rule, plan: Plan, batch: Batch, training: bool, start: Knowledge, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        packed = [x.contiguous() for x in tensors]
        drive, w, out = Drive(*packed[:3]), Weights(*packed[3:]), torch.empty_like(packed[0])
        (answers, dim), given = out.shape, len(start.rows)
        host, rows = _place(plan, batch, given, training)
        places = Places(**{name: batch.tensor(x) for name, x in (plan._asdict() | host).items()})
        states = States(out.new_empty(rows, dim), start.tags.new_empty(rows))
        saved = Saved(*(out.new_empty(answers + (name == "gain"), dim) for name in Saved._fields))
        states.rows[:given], states.tags[:given], saved.gain[answers] = start.rows, start.tags, start.gain
        # As floats: Triton compiles anew for an integer that is 1, or a multiple of 16.
        floats: list[Any] = [float(x) for x in rule]
        common = Rule(*floats), places, states, saved
        grid, slots = (len(plan.starts) - 1,), int(host["first"][-1])
        _launch(gpu_knowledge.forward, grid, out, drive, w, *common, _tape(slots, out), out, dim, BLOCK)
        ctx.buffers = grid, slots, common
        ctx.save_for_backward(drive.relevance, *w)

        last = int(plan.starts[1] - 1)
        span = slice(host["target"][last], host["target"][last] + plan.live[last])
        end = states.rows[span].clone(), states.tags[span].clone(), saved.gain[last].clone()
        ctx.mark_non_differentiable(*end)
        return out, *end

    @staticmethod
    def backward(ctx: Any, *d_out: Tensor) -> tuple[Tensor | None, ...]:
        (grid, slots, common), (relevance, *weights) = ctx.buffers, ctx.saved_tensors
        del ctx.buffers
        w, wt = Weights(*weights), Weights(*(x.T.contiguous() for x in weights))
        (_, places, _, saved), (answers, dim) = common, relevance.shape
        empty, zeros, tape = relevance.new_empty, relevance.new_zeros, _tape(SEGMENT * slots, relevance)
        heights, d_drive = (dim, len(w.repeats), len(w.interval)), Drive(*empty(3, answers, dim))
        d = Gradients(
            out=d_out[0].contiguous(),
            pushed=empty(answers, dim),
            gain=zeros(*grid, dim),
            carried=zeros(slots, dim),
            rows=empty(slots, dim),
            gates=torch.empty_like(tape.gates),
            tables=zeros(min(*grid, COPIES), sum(heights), dim),
        )
        sizes = dim, BLOCK, SEGMENT, COPIES, *heights[1:]
        _launch(gpu_gradients.backward, grid, relevance, relevance, w, wt, *common, tape, d, d_drive, *sizes)
        d_state, d_count, d_interval = d.tables.sum(0).split(heights)
        d_read = (saved.read * relevance).T @ torch.cat(d_drive[1:], 1)
        d_acquired, d_gain = saved.acquired.T @ d_drive.absorb, saved.gain[places.previous].T @ d.pushed
        return *[None] * 5, *d_drive, d_read, d_acquired, d_gain, d_state, d_interval, d_count


def trace(
    drive: Drive, w: Weights, rule: Rule, plan: Plan, batch: Batch, before: Knowledge | None = None
) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    dim = len(w.state)
    start = before or blank(dim, w.state)
    rows, gain = (widen(x, dim, lanes=BLOCK) for x in (start.rows, start.gain))
    out, rows, tags, gain = _Trace.apply(  # type: ignore[no-untyped-call]
        rule,
        plan,
        batch,
        torch.is_grad_enabled(),
        start._replace(rows=rows, gain=gain),
        *widen_all(drive, w, BLOCK),
    )
    return (out if out.shape[1] == dim else out[:, :dim]), (rows[:, :dim], tags, gain[:dim])


def _chains(previous: Array, like: Tensor) -> tuple[Tensor, ...]:
    """`previous`, the rows chain after chain, and the offset of each chain. A chain may branch."""
    root = np.where(previous < 0, np.arange(len(previous)), previous)
    while not np.array_equal(root, further := root[root]):
        root = further
    host = previous.astype(np.int64), root.argsort(kind="stable"), offsets(np.unique_counts(root).counts)
    return tuple(torch.from_numpy(x).to(like.device, non_blocking=True) for x in host)


def _walk(kernel: Any, chains: tuple[Tensor, ...], *tensors: Tensor) -> None:
    width = tensors[0].shape[1]
    grid = len(chains[-1]) - 1, -(-width // BLOCK)
    _launch(kernel, grid, tensors[0], *chains, *tensors, width, BLOCK, warps=1)


class _Scan(Function):
    @staticmethod
    def forward(ctx: Any, decay: Tensor, inputs: Tensor, previous: Array) -> Tensor:
        decay, inputs, ctx.chains = decay.contiguous(), inputs.contiguous(), _chains(previous, inputs)
        out = torch.empty_like(inputs)
        _walk(gpu_scan.forward, ctx.chains, decay, inputs, out)
        ctx.save_for_backward(decay, out)
        return out

    @staticmethod
    def backward(ctx: Any, *d_out: Tensor) -> tuple[Tensor, Tensor, None]:
        (decay, out), previous = ctx.saved_tensors, ctx.chains[0]
        d_inputs = d_out[0].clone(memory_format=torch.contiguous_format)
        _walk(gpu_scan.backward, ctx.chains, decay, d_inputs)
        return d_inputs * out[previous].masked_fill_(previous[:, None] < 0, 0), d_inputs, None


def scan(decay: Tensor, inputs: Tensor, previous: Array) -> Tensor:
    out: Tensor = _Scan.apply(decay, inputs, previous)  # type: ignore[no-untyped-call]
    return out
