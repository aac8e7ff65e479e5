"""The backward pass of `recurrence`, under the same rule for barriers.

Each segment of a sequence is replayed onto the tape from the state kept before it, then undone step by step.
"""

# mypy: disable-error-code="untyped-decorator"

from typing import NamedTuple

import triton
import triton.language as tl

from lfekt.kernels.learn_forget import Drive, UpdateRule, Weights
from lfekt.kernels.triton.recurrence import (
    PRECISION,
    ROWS,
    LiveRows,
    Places,
    Saved,
    Tape,
    forget,
    gather,
    rows_times,
    shares,
    times,
)


class Gradients(NamedTuple):
    out: tl.tensor  # (answers, d)
    pushed: tl.tensor  # (answers, d)
    gain: tl.tensor  # (sequences, d), zero at first
    carried: tl.tensor  # (slots, d), zero at first: of the state, from later steps
    rows: tl.tensor  # (slots, d): the same, and from this step's reading
    gates: tl.tensor  # as `Tape.gates`, before the sigmoid
    tables: tl.tensor  # (copies, rows, d), zero at first: of Weights.state, .repeats and .interval in turn


@triton.jit
def _ungate(
    n: tl.tensor,
    at: tl.tensor,
    column: tl.tensor,
    d_read: tl.tensor,
    rule: UpdateRule,
    plan: Places,
    tape: Tape,
    d: Gradients,
    DIM: tl.constexpr,
) -> tl.tensor:
    """Back through equations 7 and 15, for a block of columns. Returns the gradient of the gate's bias."""
    live, first = tl.load(plan.live + n), tl.load(plan.first + tl.program_id(0))
    d_bias = tl.full((ROWS, column.shape[0]), 0, tl.float32)
    d_pushed = d_bias
    r = 0
    while r < live:
        slot = r + tl.arange(0, ROWS)[:, None]
        used, tile = slot < live, slot * DIM + column[None, :]
        d_rows = tl.load(d.carried + first * DIM + tile, used, 0)
        d_rows += tl.load(tape.weight + at + slot, used, 0) * d_read[None, :]
        gates = tl.load(tape.gates + at * DIM + tile, used, 0)
        d_gates = d_rows * tl.load(tape.inputs + at * DIM + tile, used, 0) * gates * (1 - gates)
        tl.store(d.rows + first * DIM + tile, d_rows, used)
        tl.store(d.gates + at * DIM + tile, d_gates, used)
        d_bias += d_gates
        d_pushed += shares(tl.load(tape.tags + at + slot, used, 0), rule)[2] * d_gates
        r += ROWS
    tl.store(d.pushed + n * DIM + column, tl.sum(d_pushed, 0))
    return tl.sum(d_bias, 0)


@triton.jit
def _scatter(
    n: tl.tensor,
    at: tl.tensor,
    column: tl.tensor,
    wt: Weights,
    rule: UpdateRule,
    plan: Places,
    tape: Tape,
    d: Gradients,
    DIM: tl.constexpr,
) -> None:
    """Back through equations 14 to 12, to the rows and the gain of the answer before."""
    live, first = tl.load(plan.live + n), tl.load(plan.first + tl.program_id(0))
    d_gain = tl.full((ROWS, column.shape[0]), 0, tl.float32)
    d_unmet = d_gain  # slot 0 and its new copies
    r = 0
    while r < live:
        slot = r + tl.arange(0, ROWS)[:, None]
        used, tile = slot < live, slot * DIM + column[None, :]
        d_inputs = rows_times(d.gates + (at + slot) * DIM, used, wt.state + column, DIM)
        d_rows = tl.load(d.rows + first * DIM + tile, used, 0)
        d_inputs += d_rows * tl.load(tape.gates + at * DIM + tile, used, 0)
        before, after, _ = shares(tl.load(tape.tags + at + slot, used, 0), rule)
        d_gain += before * d_inputs + after * d_rows
        met = (slot > 0) & (slot < tl.load(plan.known + n))
        d_unmet += tl.where(met, 0.0, d_inputs)
        tl.store(d.carried + first * DIM + tile, d_inputs, met)
        r += ROWS
    tl.store(d.carried + first * DIM + column, tl.sum(d_unmet, 0))
    through_gate = times(d.pushed + n * DIM, wt.gain + column, DIM, DIM)
    tl.store(d.gain + tl.program_id(0) * DIM + column, tl.sum(d_gain, 0) + through_gate)


@triton.jit
def _add_outer(
    tables: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    tape: Tape,
    d: Gradients,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    COUNTS: tl.constexpr,
) -> None:
    """tables += [inputs, one-hot count bucket].T @ d.gates, over rows of the tape."""
    for f in range(0, DIM + COUNTS, ROWS):
        feature = f + tl.arange(0, ROWS)[:, None]
        for c in range(0, DIM, BLOCK):
            column = c + tl.arange(0, BLOCK)[None, :]
            total = tl.full((ROWS, BLOCK), 0, tl.float32)
            r = begin
            while r < end:
                row = r + tl.arange(0, ROWS)
                used = row < end
                left = tl.load(tape.inputs + row[None, :] * DIM + feature, used[None, :] & (feature < DIM), 0)
                count = tl.load(tape.tags + row, used, 0)[None, :] >> 1
                right = tl.load(d.gates + row[:, None] * DIM + column, used[:, None], 0)
                left = tl.where(count == feature - DIM, 1.0, left)
                total = tl.dot(left, right, total, input_precision=PRECISION)
                r += ROWS
            tl.atomic_add(tables + feature * DIM + column, total, feature < DIM + COUNTS, sem="relaxed")


@triton.jit
def backward(
    relevance: tl.tensor,
    w: Weights,
    wt: Weights,
    rule: UpdateRule,
    plan: Places,
    states: LiveRows,
    saved: Saved,
    tape: Tape,
    d: Gradients,
    d_drive: Drive,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    SEGMENT: tl.constexpr,
    COPIES: tl.constexpr,
    COUNTS: tl.constexpr,
    INTERVALS: tl.constexpr,
) -> None:
    """`wt` holds the transposed weights. Gradients of those that see one row an answer are the caller's."""
    sequence, lane = tl.program_id(0), tl.arange(0, BLOCK)
    start, end = tl.load(plan.starts + sequence), tl.load(plan.starts + sequence + 1)
    base, d_gain = tl.load(plan.first + sequence) * SEGMENT, d.gain + sequence * DIM
    tables = d.tables + (sequence % COPIES) * ((DIM + COUNTS + INTERVALS) * DIM)
    while end > start:
        begin = end - 1 - (end - 1 - start) % SEGMENT
        n, at = begin, base
        while n < end:
            gather(n, at, rule, plan, states, saved, tape, DIM, BLOCK)
            tl.debug_barrier()
            for c in range(0, DIM, BLOCK):
                forget(n, at, c + lane, w, rule, plan, states, saved, tape, DIM)
            tl.debug_barrier()
            at += tl.load(plan.live + n)
            n += 1
        filled = at
        while n > begin:
            n -= 1
            at -= tl.load(plan.live + n)
            row, d_interval = n * DIM, tables + (DIM + COUNTS + tl.load(plan.interval + n)) * DIM
            for c in range(0, DIM, BLOCK):
                here = row + c + lane
                slope = tl.load(saved.gain + here) * (1 - tl.load(saved.absorbed + here))
                tl.store(d_drive.absorb + here, tl.load(d_gain + c + lane) * slope)  # 11, 10
            tl.debug_barrier()
            for c in range(0, DIM, BLOCK):
                here = row + c + lane
                acquired = tl.load(saved.acquired + here)
                d_acquired = times(d_drive.absorb + row, wt.acquired + c + lane, DIM, DIM)
                d_acquired += tl.load(d_gain + c + lane) * tl.load(saved.absorbed + here)
                tl.store(d_drive.acquire + here, d_acquired * acquired * (1 - acquired))  # 9
            tl.debug_barrier()
            for c in range(0, DIM, BLOCK):
                here = row + c + lane
                d_out = tl.load(d.out + here) + times(d_drive.acquire + row, wt.read + c + lane, DIM, DIM)
                d_out += times(d_drive.absorb + row, wt.read + DIM * DIM + c + lane, DIM, DIM)
                tl.store(d_drive.relevance + here, d_out * tl.load(saved.read + here))  # 8
                d_bias = _ungate(n, at, c + lane, d_out * tl.load(relevance + here), rule, plan, tape, d, DIM)
                tl.atomic_add(d_interval + c + lane, d_bias, sem="relaxed")
            tl.debug_barrier()
            for c in range(0, DIM, BLOCK):
                _scatter(n, at, c + lane, wt, rule, plan, tape, d, DIM)
            tl.debug_barrier()
        _add_outer(tables, base, filled, tape, d, DIM, BLOCK, COUNTS)
        tl.debug_barrier()
        end = begin
