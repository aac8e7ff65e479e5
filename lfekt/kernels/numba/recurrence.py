"""The learn-and-forget recurrence in Numba, forward and backward, for a group of sequences in step.

The live rows of all the group's students lie together, so that each step is one product for each weight.
The backward pass recomputes the forget gates from a state kept every SEGMENT steps.
"""

from typing import Any, NamedTuple

import numpy as np

from lfekt.features.answers import Array
from lfekt.kernels.learn_forget import Plan
from lfekt.kernels.numba.loops import count_active
from lfekt.kernels.numba.simd import add_outer, add_product, kernel, sigmoid

SEGMENT = 8
ONE = np.float32(1)


class LiveRows(NamedTuple):
    rows: Array  # (slots of all students, d), student after student
    tags: Array
    first: Array  # (students + 1,) where each one's rows begin
    gain: Array  # (students, d)


class Saved(NamedTuple):
    """For each answer."""

    read: Array  # q @ S
    acquired: Array  # ka
    absorbed: Array  # equation 10
    pushed: Array  # g @ Weights.gain, of the answer before


@kernel
def _forget(
    old: LiveRows,
    pushed: Array,
    step: int,
    plan: Plan,
    w: Any,
    rule: Any,
    inputs: Array,
    gates: Array,
    new: LiveRows,
) -> None:
    """Equations 12 to 15, keeping the gate's input rows and its values."""
    dim, active = inputs.shape[1], count_active(plan.starts, step)
    gamma, early = np.float32(rule.gamma), np.float32(rule.gain_first)
    rows, gain, by_interval, by_count, out = old.rows, old.gain, w.interval, w.repeats, new.rows
    new.first[0] = 0
    for b in range(active):
        n = plan.starts[b] + step
        interval, known = plan.interval[n], old.first[b + 1] - old.first[b]
        new.first[b + 1] = new.first[b] + plan.live[n]
        for slot in range(plan.live[n]):
            source, r = old.first[b] + (slot if slot < known else 0), new.first[b] + slot
            tag = old.tags[source]
            new.tags[r] = tag & ~1
            q = ONE if tag & 1 else gamma
            before, after, push, count = q * early, q - q * early, q * early + ONE - early, tag >> 1
            for j in range(dim):
                inputs[r, j] = rows[source, j] + before * gain[b, j]
                out[r, j] = after * gain[b, j]
            for j in range(dim):
                gates[r, j] = push * pushed[b, j] + by_interval[interval, j] + by_count[count, j]
        for link in range(plan.link_starts[n], plan.link_starts[n + 1]):
            new.tags[new.first[b] + plan.slot[link]] = plan.tag[link]
    add_product(gates, inputs, w.state, new.first[active])
    flat_gates, flat_inputs, flat_out = gates.reshape(-1), inputs.reshape(-1), out.reshape(-1)
    for i in range(new.first[active] * dim):
        gate = sigmoid(flat_gates[i])
        flat_gates[i] = gate
        flat_out[i] += gate * flat_inputs[i]


@kernel
def _read_weight(tag: int, slot: int, live: int, rule: Any) -> np.float32:
    if slot == 0:
        return np.float32(rule.gamma * max(rule.concepts - live + 1, 0))
    return ONE if tag & 1 else np.float32(rule.gamma)


@kernel
def _at(states: LiveRows, i: int) -> LiveRows:
    return LiveRows(states.rows[i], states.tags[i], states.first[i], states.gain[i])


@kernel
def _copy(source: LiveRows, target: LiveRows, active: int) -> None:
    for r in range(source.first[active]):
        target.tags[r] = source.tags[r]
        for j in range(source.rows.shape[1]):
            target.rows[r, j] = source.rows[r, j]
    for b in range(active):
        target.first[b + 1] = source.first[b + 1]
        for j in range(source.rows.shape[1]):
            target.gain[b, j] = source.gain[b, j]


@kernel
def forward(
    drive: Any,
    w: Any,
    rule: Any,
    plan: Plan,
    states: LiveRows,
    kept: LiveRows,
    saved: Saved,
    work: Array,
    out: Array,
) -> None:
    """`states` stacks two, used in turn from the first; `kept` stacks one for each segment, or none."""
    students, dim = states.gain.shape[1:]
    pushed, read, acquired, absorb = work[0], work[1], work[2], work[3]
    both = np.empty((students, 2 * dim), np.float32)
    relevance, to_acquire, to_absorb = drive
    for step in range(plan.starts[1] - plan.starts[0]):
        active = count_active(plan.starts, step)
        old, new = _at(states, step % 2), _at(states, 1 - step % 2)
        if len(kept.rows) and step % SEGMENT == 0:
            _copy(old, _at(kept, step // SEGMENT), active)
        pushed[:active] = 0
        add_product(pushed, old.gain, w.gain, active)
        _forget(old, pushed, step, plan, w, rule, work[4], work[5], new)
        rows, gain = new.rows, new.gain
        read[:active] = 0
        for b in range(active):
            n = plan.starts[b] + step
            for slot in range(plan.live[n]):
                r = new.first[b] + slot
                q = _read_weight(new.tags[r], slot, plan.live[n], rule)
                for j in range(dim):
                    read[b, j] += q * rows[r, j]  # 7
            for j in range(dim):
                saved.read[n, j], saved.pushed[n, j] = read[b, j], pushed[b, j]
            for j in range(dim):
                read[b, j] *= relevance[n, j]  # 8
                out[n, j] = read[b, j]
            for j in range(dim):
                both[b, j], both[b, dim + j] = to_acquire[n, j], to_absorb[n, j]
        add_product(both, read, w.read, active)
        for b in range(active):
            for j in range(dim):
                acquired[b, j], absorb[b, j] = sigmoid(both[b, j]), both[b, dim + j]  # 9
        add_product(absorb, acquired, w.acquired, active)
        for b in range(active):
            n = plan.starts[b] + step
            for j in range(dim):
                saved.absorbed[n, j] = sigmoid(absorb[b, j])  # 10
            for j in range(dim):
                saved.acquired[n, j] = acquired[b, j]
                gain[b, j] = acquired[b, j] * saved.absorbed[n, j]  # 11


@kernel
def _replay(
    plan: Plan, w: Any, rule: Any, saved: Saved, begin: int, end: int, tape: LiveRows, work: Array
) -> None:
    """From the state in tape[0], the states, gate inputs and gates of a segment's steps."""
    pushed = np.empty_like(tape.gain[0])
    for step in range(begin, end):
        i = step - begin
        new = _at(tape, i + 1)
        for b in range(count_active(plan.starts, step)):
            n = plan.starts[b] + step
            for j in range(pushed.shape[1]):
                pushed[b, j] = saved.pushed[n, j]
                new.gain[b, j] = saved.acquired[n, j] * saved.absorbed[n, j]
        _forget(_at(tape, i), pushed, step, plan, w, rule, work[2 * i], work[2 * i + 1], new)


@kernel
def _unread(
    step: int, plan: Plan, relevance: Array, wt: Any, saved: Saved, d_out: Array, d_gain: Array, d_drive: Any
) -> Array:
    """Back through equations 11 to 8. Returns the gradient of q @ S for each active student."""
    active, dim = count_active(plan.starts, step), d_gain.shape[1]
    d_relevance, d_acquire, d_absorb = d_drive
    shape = active, dim
    absorb, d_acquired = np.empty(shape, np.float32), np.empty(shape, np.float32)
    d_read = np.empty(shape, np.float32)
    both = np.empty((active, 2 * dim), np.float32)
    acquired, absorbed = saved.acquired, saved.absorbed
    for b in range(active):
        n = plan.starts[b] + step
        for j in range(dim):
            d_acquired[b, j] = d_gain[b, j] * absorbed[n, j]
        for j in range(dim):
            absorb[b, j] = d_acquired[b, j] * acquired[n, j] * (ONE - absorbed[n, j])
    add_product(d_acquired, absorb, wt.acquired, active)
    for b in range(active):
        n = plan.starts[b] + step
        for j in range(dim):
            d_acquire[n, j] = both[b, j] = d_acquired[b, j] * acquired[n, j] * (ONE - acquired[n, j])
        for j in range(dim):
            d_absorb[n, j] = both[b, dim + j] = absorb[b, j]
            d_read[b, j] = d_out[n, j]
    add_product(d_read, both, wt.read, active)
    for b in range(active):
        n = plan.starts[b] + step
        for j in range(dim):
            d_relevance[n, j] = d_read[b, j] * saved.read[n, j]
            d_read[b, j] *= relevance[n, j]
    return d_read


@kernel
def backward(
    relevance: Array,
    w: Any,
    wt: Any,
    rule: Any,
    plan: Plan,
    kept: LiveRows,
    saved: Saved,
    tape: LiveRows,
    work: Array,
    d_out: Array,
    d_drive: Any,
    d_pushed: Array,
    d_tables: Any,
) -> None:
    """`wt` holds the transposed weights. Gradients of those that see one row an answer are the caller's."""
    students, dim = tape.gain.shape[1:]
    gamma, early = np.float32(rule.gamma), np.float32(rule.gain_first)
    d_state, d_interval, d_count = d_tables
    d_rows, d_inputs, d_gates = work[-1], work[-2], work[-3]
    scratch = np.zeros((2, students, dim), np.float32)
    d_gain, d_push = scratch[0], scratch[1]
    d_rows[:] = 0
    steps = plan.starts[1] - plan.starts[0]
    for begin in range((steps - 1) // SEGMENT * SEGMENT, -1, -SEGMENT):
        end = min(begin + SEGMENT, steps)
        _copy(_at(kept, begin // SEGMENT), _at(tape, 0), count_active(plan.starts, begin))
        _replay(plan, w, rule, saved, begin, end, tape, work)
        for step in range(end - 1, begin - 1, -1):
            active, i = count_active(plan.starts, step), step - begin
            old, new, inputs, gates = _at(tape, i), _at(tape, i + 1), work[2 * i], work[2 * i + 1]
            d_read = _unread(step, plan, relevance, wt, saved, d_out, d_gain, d_drive)
            d_gain[:active] = 0
            d_push[:active] = 0
            for b in range(active):
                n = plan.starts[b] + step
                interval, known = plan.interval[n], old.first[b + 1] - old.first[b]
                for slot in range(plan.live[n]):
                    r = new.first[b] + slot
                    tag = old.tags[old.first[b] + (slot if slot < known else 0)]
                    weight = _read_weight(new.tags[r], slot, plan.live[n], rule)
                    q = ONE if tag & 1 else gamma
                    after, push, count = q - q * early, q * early + ONE - early, tag >> 1
                    for j in range(dim):
                        d_row = d_rows[r, j] + weight * d_read[b, j]
                        d_rows[r, j] = 0
                        d_inputs[r, j] = d_row * gates[r, j]
                        d_gain[b, j] += after * d_row
                    for j in range(dim):
                        d_gates[r, j] = d_inputs[r, j] * inputs[r, j] * (ONE - gates[r, j])
                    for j in range(dim):
                        d_gate = d_gates[r, j]
                        d_push[b, j] += push * d_gate
                        d_interval[interval, j] += d_gate
                        d_count[count, j] += d_gate
                for j in range(dim):
                    d_pushed[n, j] = d_push[b, j]
            add_product(d_inputs, d_gates, wt.state, new.first[active])
            add_outer(d_state, inputs, d_gates, new.first[active])
            add_product(d_gain, d_push, wt.gain, active)
            for b in range(active):
                known = old.first[b + 1] - old.first[b]
                for slot in range(new.first[b + 1] - new.first[b]):
                    source, r = old.first[b] + (slot if slot < known else 0), new.first[b] + slot
                    before = (ONE if old.tags[source] & 1 else gamma) * early
                    for j in range(dim):
                        d_rows[source, j] += d_inputs[r, j]
                        d_gain[b, j] += before * d_inputs[r, j]
