"""The LSTM, the linear scan and table look-ups in Numba, each with its backward pass."""

import numpy as np

from lfekt.features.answers import Array
from lfekt.kernels.numba.simd import add_product, kernel, sigmoid, tanh

ONE = np.float32(1)


@kernel
def count_active(starts: Array, step: int) -> int:
    """How many of the sequences, which come longest first, have an answer at this step."""
    count = 0
    while count < len(starts) - 1 and starts[count] + step < starts[count + 1]:
        count += 1
    return count


@kernel
def lstm_forward(gates: Array, weight: Array, starts: Array, state: Array, cells: Array, out: Array) -> None:
    """`gates` holds the inputs' share, in PyTorch's order, and is left holding the gates' values.

    `state` is (output and cell, sequences, d), and is carried in place.
    """
    hidden, cell, dim = state[0], state[1], state.shape[2]
    sums = np.empty((len(hidden), 4 * dim), np.float32)
    for step in range(starts[1] - starts[0]):
        active = count_active(starts, step)
        sums[:active] = 0
        add_product(sums, hidden, weight, active)
        for b in range(active):
            n = starts[b] + step
            for j in range(4 * dim):
                twice = np.float32(1 + (2 * dim <= j < 3 * dim))  # tanh for the third quarter
                gates[n, j] = twice * sigmoid(twice * (gates[n, j] + sums[b, j])) - (twice - ONE)
            for j in range(dim):
                cell[b, j] = gates[n, dim + j] * cell[b, j] + gates[n, j] * gates[n, 2 * dim + j]
                cells[n, j] = cell[b, j]
            for j in range(dim):
                out[n, j] = hidden[b, j] = gates[n, 3 * dim + j] * tanh(cell[b, j])


@kernel
def lstm_backward(gates: Array, transposed: Array, starts: Array, cells: Array, d_out: Array) -> None:
    """For sequences that began from zero. Overwrites `gates` with the gradient of their sums."""
    dim = cells.shape[1]
    carried = np.zeros((2, len(starts) - 1, dim), np.float32)
    d_hidden, d_cell = carried[0], carried[1]
    d_sums = np.empty((len(d_cell), 4 * dim), np.float32)
    for step in range(starts[1] - starts[0] - 1, -1, -1):
        active = count_active(starts, step)
        begun = np.float32(step > 0)
        for b in range(active):
            n = starts[b] + step
            last = n - 1 if step else n
            for j in range(dim):
                d, shown, output = d_hidden[b, j] + d_out[n, j], tanh(cells[n, j]), gates[n, 3 * dim + j]
                d_sums[b, 3 * dim + j] = d * shown * output * (ONE - output)
                d_cell[b, j] += d * output * (ONE - shown * shown)
            for j in range(dim):
                d_sums[b, j] = d_cell[b, j] * gates[n, 2 * dim + j] * gates[n, j] * (ONE - gates[n, j])
            for j in range(dim):
                new = gates[n, 2 * dim + j]
                d_sums[b, 2 * dim + j] = d_cell[b, j] * gates[n, j] * (ONE - new * new)
            for j in range(dim):
                d_cell[b, j] *= gates[n, dim + j]
                d_sums[b, dim + j] = d_cell[b, j] * begun * cells[last, j] * (ONE - gates[n, dim + j])
            for j in range(4 * dim):
                gates[n, j] = d_sums[b, j]
        d_hidden[:active] = 0
        add_product(d_hidden, d_sums, transposed, active)


@kernel
def scan_forward(decay: Array, out: Array, previous: Array) -> None:
    for i in range(len(out)):
        before = previous[i]
        if before >= 0:
            for j in range(out.shape[1]):
                out[i, j] += decay[i, j] * out[before, j]


@kernel
def scan_backward(decay: Array, out: Array, previous: Array, d_out: Array, d_decay: Array) -> None:
    for i in range(len(out) - 1, -1, -1):
        before = previous[i]
        if before >= 0:
            for j in range(out.shape[1]):
                d_decay[i, j] = d_out[i, j] * out[before, j]
            for j in range(out.shape[1]):
                d_out[before, j] += decay[i, j] * d_out[i, j]


@kernel
def lookup_forward(table: Array, rows: Array, out: Array) -> None:
    for i in range(len(rows)):
        for m in range(rows.shape[1]):
            row = rows[i, m]
            if not 0 <= row < len(table):
                raise IndexError("a row beyond the table")
            for j in range(table.shape[1]):
                out[i, j] += table[row, j]


@kernel
def lookup_backward(d_table: Array, rows: Array, d_out: Array) -> None:
    for i in range(len(rows)):
        for m in range(rows.shape[1]):
            row = rows[i, m]
            for j in range(d_table.shape[1]):
                d_table[row, j] += d_out[i, j]
