"""Attention and DKVMN's memory in Numba, each with its backward pass.

Attention takes a block of queries at a time, as the columns of a (keys, queries) matrix. Softmax and AKT's
running sums then go down the rows, a whole vector of queries in each operation.
"""

import numpy as np

from lfekt.features.answers import Array
from lfekt.kernels.numba.simd import LANES, add_outer, add_product, kernel, sigmoid

BLOCK = 64
ZERO, ONE, MASKED = np.float32(0), np.float32(1), np.float32(-1e30)


@kernel
def _exp(x: np.float32) -> np.float32:
    """For x <= 0."""
    share = sigmoid(x)
    return share / (ONE - share) if x > np.float32(-40) else ZERO


@kernel
def _columns(rows: Array, width: int) -> Array:
    columns = np.zeros((rows.shape[1], width), np.float32)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            columns[j, i] = rows[i, j]
    return columns


@kernel
def _softmax(x: Array, reach: int) -> None:
    """Down each column, in place. Column i sees the rows up to `reach` + i."""
    width = x.shape[1]
    top, total = np.full(width, MASKED), np.full(width, np.float32(1e-30))
    for k in range(len(x)):
        for i in range(min(k - reach, width)):
            x[k, i] = np.float32(2) * MASKED
        for i in range(width):
            top[i] = x[k, i] if x[k, i] > top[i] else top[i]
    for k in range(len(x)):
        for i in range(width):
            x[k, i] = _exp(x[k, i] - top[i])
            total[i] += x[k, i]
    total = ONE / total
    for k in range(len(x)):
        for i in range(width):
            x[k, i] *= total[i]


@kernel
def _weigh(queries: Array, keys: Array, first: int, lag: int, decay: np.float32, room: Array) -> Array:
    """For the queries from position `first`: weights, scores and, if `decay` >= 0, distances and fading."""
    count, width = first + len(queries), -(-len(queries) // LANES) * LANES
    block = room[: 4 * count * width].reshape(4, count, width)
    weights, scores, distance, fading = block[0], block[1], block[2], block[3]
    room[: count * width] = 0
    add_product(weights, keys, _columns(queries, width), count)
    if decay >= 0:
        for k in range(count):
            for i in range(width):
                scores[k, i] = weights[k, i]
        _softmax(weights, first - lag)
        after, place = np.zeros(width, np.float32), np.arange(first, first + width).astype(np.float32)
        for k in range(count - 1, -1, -1):
            for i in range(width):
                distance[k, i] = np.sqrt(after[i] * abs(place[i] - np.float32(k)))
                after[i] += weights[k, i]
            for i in range(width):
                fading[k, i] = _exp(-decay * distance[k, i])
                weights[k, i] = scores[k, i] * fading[k, i]
    _softmax(weights, first - lag)
    return block


@kernel
def attend_forward(q: Array, k: Array, v: Array, starts: Array, lag: int, decay: Array, out: Array) -> None:
    """Arrays are (heads, answers, width), with widths in whole lanes."""
    room = np.empty(4 * BLOCK * np.diff(starts).max(), np.float32)
    for h in range(len(q)):
        for s in range(len(starts) - 1):
            begin = starts[s]
            for at in range(begin, starts[s + 1], BLOCK):
                end = min(at + BLOCK, starts[s + 1])
                weights = _weigh(q[h, at:end], k[h, begin:end], at - begin, lag, decay[h], room)[0]
                read = np.zeros((v.shape[2], weights.shape[1]), np.float32)
                add_outer(read, v[h, begin:end], weights, end - begin)
                for i in range(end - at):
                    for j in range(len(read)):
                        out[h, at + i, j] = read[j, i]


@kernel
def attend_backward(
    q: Array, k: Array, v: Array, starts: Array, lag: int, decay: Array, d_out: Array, d: tuple[Array, ...]
) -> None:
    """Adds to `d`, the gradients of q, k, v and decay. The weights are computed again."""
    room = np.empty(4 * BLOCK * np.diff(starts).max(), np.float32)
    d_q, d_k, d_v, d_decay = d
    for h in range(len(q)):
        for s in range(len(starts) - 1):
            begin = starts[s]
            for at in range(begin, starts[s + 1], BLOCK):
                end = min(at + BLOCK, starts[s + 1])
                block = _weigh(q[h, at:end], k[h, begin:end], at - begin, lag, decay[h], room)
                weights, scores, distance, fading = block[0], block[1], block[2], block[3]
                count, width = weights.shape
                d_scores, mean = np.zeros((count, width), np.float32), np.zeros(width, np.float32)
                add_product(d_scores, v[h, begin:end], _columns(d_out[h, at:end], width), count)
                for n in range(count):
                    for i in range(width):
                        mean[i] += weights[n, i] * d_scores[n, i]
                for n in range(count):
                    for i in range(width):
                        d_scores[n, i] = weights[n, i] * (d_scores[n, i] - mean[i])
                if decay[h] >= 0:
                    mean[:] = 0
                    for n in range(count):
                        for i in range(width):
                            d_scores[n, i] *= fading[n, i]
                            mean[i] += d_scores[n, i] * scores[n, i] * distance[n, i]
                    d_decay[h] -= mean.sum()
                add_product(d_v[h, begin:end], weights, _padded(d_out[h, at:end], width), count)
                add_product(d_k[h, begin:end], d_scores, _padded(q[h, at:end], width), count)
                d_queries = np.zeros((q.shape[2], width), np.float32)
                add_outer(d_queries, k[h, begin:end], d_scores, count)
                for i in range(end - at):
                    for j in range(len(d_queries)):
                        d_q[h, at + i, j] = d_queries[j, i]


@kernel
def _padded(rows: Array, count: int) -> Array:
    if len(rows) == count:
        return rows
    return np.concatenate((rows, np.zeros((count - len(rows), rows.shape[1]), np.float32)))


@kernel
def memory_forward(w: Array, erase: Array, add: Array, starts: Array, state: Array, out: Array) -> None:
    """`state` is the memory to start from, and is left with the first sequence's last."""
    first = state.copy()
    for s in range(len(starts) - 1):
        rows = first.copy() if s else state
        for n in range(starts[s], starts[s + 1]):
            for slot in range(len(rows)):
                share = w[n, slot]
                for j in range(rows.shape[1]):
                    out[n, j] += share * rows[slot, j]
                    rows[slot, j] += share * (add[n, j] - erase[n, j] * rows[slot, j])


@kernel
def memory_backward(
    w: Array, erase: Array, add: Array, starts: Array, first: Array, d_out: Array, d: tuple[Array, ...]
) -> None:
    """Slots do not mix, so each is run again and undone by itself, on a tape that stays in cache."""
    (d_w, d_erase, d_add, d_first), dim = d, first.shape[1]
    tape, d_row = np.empty((np.diff(starts).max() + 1, dim), np.float32), np.empty(dim, np.float32)
    for s in range(len(starts) - 1):
        for slot in range(len(first)):
            tape[0], d_row[:] = first[slot], 0
            for t in range(starts[s + 1] - starts[s]):
                n = starts[s] + t
                share = w[n, slot]
                for j in range(dim):
                    tape[t + 1, j] = tape[t, j] + share * (add[n, j] - erase[n, j] * tape[t, j])
            for t in range(starts[s + 1] - starts[s] - 1, -1, -1):
                n = starts[s] + t
                share, total = w[n, slot], ZERO
                for j in range(dim):
                    total += d_row[j] * add[n, j] + (d_out[n, j] - d_row[j] * erase[n, j]) * tape[t, j]
                d_w[n, slot] = total
                for j in range(dim):
                    d_add[n, j] += share * d_row[j]
                    d_erase[n, j] -= share * d_row[j] * tape[t, j]
                for j in range(dim):
                    d_row[j] += share * (d_out[n, j] - d_row[j] * erase[n, j])
            d_first[slot] += d_row
