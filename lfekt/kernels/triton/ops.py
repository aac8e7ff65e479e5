"""The Triton backend: the recurrences of `reference.ops`, for float32 on a GPU, each in one launch.

Where each step works is settled on the host, so nothing is ever read back from the device.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from lfekt.features.answers import Array, offsets
from lfekt.features.batch import Batch
from lfekt.kernels.learn_forget import ConceptRows, Drive, Plan, UpdateRule, Weights, blank, widen, widen_all
from lfekt.kernels.triton import gradients, recurrence, scan_loops
from lfekt.kernels.triton.gradients import Gradients
from lfekt.kernels.triton.recurrence import LiveRows, Places, Saved, Tape

SEGMENT = 8  # steps between the states that are kept for the backward pass
BLOCK = 64  # columns in a tile
WARPS = 8
# Of the summed gradients. With up to so many sequences each has its own, and the order of sums is fixed.
COPIES = 128


def _launch(kernel: Any, grid: tuple[int, ...], like: Tensor, *arguments: Any, warps: int = WARPS) -> None:
    with torch.cuda.device_of(like):  # Triton launches on the current device, wherever the tensors are
        # One stage: no load is fetched ahead of its turn.
        kernel[grid](*arguments, num_warps=warps, num_stages=1)


def _place(plan: Plan, batch: Batch, given: int, keep: bool) -> tuple[dict[str, Array], int]:
    """The rest of `Places`, and the rows of `LiveRows` that it takes.

    Those are the `given` rows to start from, two states for each sequence to use in turn, then the kept ones.
    """
    sequence, position, live = batch.sequence, batch.position, plan.live
    first = offsets(live[plan.starts[1:] - 1])
    is_kept = (position % SEGMENT == SEGMENT - 1) & keep
    kept = given + 2 * first[-1] + offsets(live * is_kept)
    target = np.where(is_kept, kept[:-1], given + first[sequence] + position % 2 * first[-1])

    def shift(values: Array, initial: int) -> Array:
        return np.where(position > 0, np.roll(values, 1), initial)

    places = {"known": shift(live, given), "previous": shift(np.arange(len(live)), len(live))}
    return places | {"source": shift(target, 0), "target": target, "first": first}, int(kept[-1])


def _tape(rows: int, like: Tensor) -> Tape:
    inputs, gates = like.new_empty(2, rows, like.shape[1])
    return Tape(like.new_empty(rows, dtype=torch.int64), like.new_empty(rows), inputs, gates)


class _LearnAndForget(Function):
    @staticmethod
    def forward(
        ctx: Any, rule: UpdateRule, plan: Plan, batch: Batch, keep: bool, start: ConceptRows, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        packed = [x.contiguous() for x in tensors]
        drive, w, out = Drive(*packed[:3]), Weights(*packed[3:]), torch.empty_like(packed[0])
        (answers, dim), given = out.shape, len(start.rows)
        host, rows = _place(plan, batch, given, keep)
        places = Places(**{name: batch.tensor(x) for name, x in (plan._asdict() | host).items()})
        states = LiveRows(out.new_empty(rows, dim), start.tags.new_empty(rows))
        saved = Saved(*(out.new_empty(answers + (name == "gain"), dim) for name in Saved._fields))
        states.rows[:given], states.tags[:given], saved.gain[answers] = start.rows, start.tags, start.gain
        # As floats: Triton compiles anew for an integer that is 1, or a multiple of 16.
        floats: list[Any] = [float(x) for x in rule]
        common = UpdateRule(*floats), places, states, saved
        grid, slots = (len(plan.starts) - 1,), int(host["first"][-1])
        _launch(recurrence.forward, grid, out, drive, w, *common, _tape(slots, out), out, dim, BLOCK)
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
        _launch(gradients.backward, grid, relevance, relevance, w, wt, *common, tape, d, d_drive, *sizes)
        d_state, d_count, d_interval = d.tables.sum(0).split(heights)
        d_read = (saved.read * relevance).T @ torch.cat(d_drive[1:], 1)
        d_acquired, d_gain = saved.acquired.T @ d_drive.absorb, saved.gain[places.previous].T @ d.pushed
        return *[None] * 5, *d_drive, d_read, d_acquired, d_gain, d_state, d_interval, d_count


def learn_and_forget(
    drive: Drive, w: Weights, rule: UpdateRule, plan: Plan, batch: Batch, before: ConceptRows | None = None
) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    dim = len(w.state)
    start = before or blank(dim, w.state)
    rows, gain = (widen(x, dim, lanes=BLOCK) for x in (start.rows, start.gain))
    given = rule, plan, batch, torch.is_grad_enabled(), start._replace(rows=rows, gain=gain)
    out, rows, tags, gain = _LearnAndForget.apply(*given, *widen_all(drive, w, BLOCK))  # type: ignore[no-untyped-call]
    return (out if out.shape[1] == dim else out[:, :dim]), (rows[:, :dim], tags, gain[:dim])


def _subsequences(previous: Array, like: Tensor) -> tuple[Tensor, ...]:
    """`previous`, the rows by subsequence, and the offset of each. One may branch."""
    root = np.where(previous < 0, np.arange(len(previous)), previous)
    while not np.array_equal(root, further := root[root]):
        root = further
    host = previous.astype(np.int64), root.argsort(kind="stable"), offsets(np.unique_counts(root).counts)
    return tuple(torch.from_numpy(x).to(like.device, non_blocking=True) for x in host)


def _walk(kernel: Any, subsequences: tuple[Tensor, ...], *tensors: Tensor) -> None:
    width = tensors[0].shape[1]
    grid = len(subsequences[-1]) - 1, -(-width // BLOCK)
    _launch(kernel, grid, tensors[0], *subsequences, *tensors, width, BLOCK, warps=1)


class _Scan(Function):
    @staticmethod
    def forward(ctx: Any, decay: Tensor, inputs: Tensor, previous: Array) -> Tensor:
        decay, inputs, ctx.walks = (
            decay.contiguous(),
            inputs.contiguous(),
            _subsequences(previous, inputs),
        )
        out = torch.empty_like(inputs)
        _walk(scan_loops.forward, ctx.walks, decay, inputs, out)
        ctx.save_for_backward(decay, out)
        return out

    @staticmethod
    def backward(ctx: Any, *d_out: Tensor) -> tuple[Tensor, Tensor, None]:
        (decay, out), previous = ctx.saved_tensors, ctx.walks[0]
        d_inputs = d_out[0].clone(memory_format=torch.contiguous_format)
        _walk(scan_loops.backward, ctx.walks, decay, d_inputs)
        return d_inputs * out[previous].masked_fill_(previous[:, None] < 0, 0), d_inputs, None


def scan(decay: Tensor, inputs: Tensor, previous: Array) -> Tensor:
    out: Tensor = _Scan.apply(decay, inputs, previous)  # type: ignore[no-untyped-call]
    return out
