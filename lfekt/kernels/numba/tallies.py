"""The loops of `features.tallies` and `features.statistics`."""

import numpy as np

from lfekt.features.answers import Array
from lfekt.features.levels import ABILITY, EFFECT, LATEST, MEMORIES, PACE, SUPPORT
from lfekt.kernels.numba.simd import kernel

GONE = 30.0  # memories after which nothing is left of a term
LEAST = 1e-12  # of a fading sum, so that none is subnormal
ONE = np.float32(1)


@kernel
def _left(wait: int, memory: int) -> np.float32:
    age = wait / MEMORIES[memory]
    return np.float32(np.exp(np.float32(-age)) if age < GONE else 0)


@kernel
def _add(sums: Array, row: int, terms: Array, entry: int, wait: int, timed: bool) -> None:
    """`sums` may be narrower than the terms. If it is wider, the first two also fade, by each memory."""
    width = terms.shape[1]
    for term in range(min(width, sums.shape[1])):
        sums[row, term] += terms[entry, term]
    for memory in range((sums.shape[1] - width) // 2):
        left = _left(wait, memory)
        for term in range(2):
            faded = sums[row, width + 2 * memory + term] * left + terms[entry, term]
            sums[row, width + 2 * memory + term] = faded if timed and faded > LEAST else 0


@kernel
def _read(sums: Array, row: int, wait: int, out: Array, place: int) -> None:
    width = out.shape[1] - 2 * len(MEMORIES)
    for term in range(min(width, sums.shape[1])):
        out[place, term] += sums[row, term]
    for memory in range((sums.shape[1] - width) // 2):
        left = _left(wait, memory)
        for term in range(width + 2 * memory, width + 2 * memory + 2):
            out[place, term] += sums[row, term] * left


@kernel
def accumulate(keys: Array, ended: Array, terms: Array, timeless: int, sums: Array) -> None:
    total = np.zeros((1, sums.shape[1]))
    for row in range(len(keys)):
        if row and keys[row] != keys[row - 1]:
            total[:] = 0
        _add(total, 0, terms, row, abs(ended[row] - ended[row - 1]), ended[row] < timeless)
        for term in range(sums.shape[1]):
            sums[row, term] = total[0, term]


@kernel
def search(known: Array, ended: Array, sums: Array, keys: Array, moments: Array, out: Array) -> None:
    for i in range(len(keys)):
        row, count = 0, len(known)
        while count:
            half = row + count // 2
            if known[half] < keys[i] or (known[half] == keys[i] and ended[half] < moments[i]):
                row, count = half + 1, (count - 1) // 2
            else:
                count //= 2
        if row and known[row - 1] == keys[i]:
            _read(sums, row - 1, moments[i] - ended[row - 1], out, i)


@kernel
def rows_of(slots: Array, known: Array, keys: Array, used: int, add: bool) -> tuple[Array, int]:
    """In a hash table: each key's row, or 0; and the last row in use, if new keys are to `add` theirs."""
    rows = np.empty(len(keys), np.int32)
    places = (keys >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)
    for i in range(len(keys)):  # in a loop of their own, many of these wait for memory at once
        rows[i] = slots[places[i]]
    for i in range(len(keys)):
        place, row = np.int64(places[i]), rows[i] or slots[places[i]]
        while row and known[row] != keys[i]:
            place = (place + 1) % len(slots)
            row = slots[place]
        if add and not row:
            row = slots[place] = used = used + 1
            known[row] = keys[i]
        rows[i] = row
    return rows, used


@kernel
def sweep(
    last: Array,
    sums: Array,
    added: Array,
    ended: Array,
    terms: Array,
    asked: Array,
    moments: Array,
    out: Array,
) -> None:
    """Entries for the rows `added`, and questions for the rows `asked`, each in order of time."""
    entry = 0
    for i in range(len(asked) + 1):
        while entry < len(added) and (i == len(asked) or ended[entry] < moments[i]):
            _add(sums, added[entry], terms, entry, ended[entry] - last[added[entry]], True)
            last[added[entry]], entry = ended[entry], entry + 1
        if i < len(asked) and asked[i]:
            _read(sums, asked[i], moments[i] - last[asked[i]], out, i)


@kernel
def _toward(odds: np.float32, weight: np.float32, right: np.float32, wrong: np.float32) -> np.float32:
    """The odds of some counts, with `weight` more that follow `odds`."""
    against = weight / (ONE + odds)
    return np.float32((right + against * odds) / (wrong + against))


@kernel
def views(sums: Array, weight: float, top: bool, above: Array, own: Array, out: Array) -> None:
    """A level's views, (views, answers). `above` and `own` hold the odds, the usual pace and ability."""
    for i in range(len(sums)):
        right, wrong, answers = max(sums[i, 0], 0 * ONE), max(sums[i, 1], 0 * ONE), sums[i, 2]
        odds, usual, typical = above[0, i], above[1, i], above[2, i]
        if answers > 0:
            odds = _toward(odds, np.float32(weight), right, wrong)
            typical = sums[i, 3] / (answers + ONE) if top else typical
            out[EFFECT, i] = np.log(odds / above[0, i]) + (typical if top else 0)
            out[SUPPORT, i] = np.log(ONE + answers) / 3
            if len(out) > ABILITY:
                usual = (sums[i, 5] + usual) / (sums[i, 4] + ONE)
                out[PACE, i] = usual - above[1, i]
                out[ABILITY, i] = (sums[i, 3] - typical * answers) / (answers + ONE)
            for view in range(LATEST, len(out), 2):
                right, wrong = sums[i, view + 2], sums[i, view + 3]
                if right + wrong > 0:
                    out[view, i] = np.log(_toward(odds, 2 * ONE, right, wrong) / odds)
                    out[view + 1, i] = np.log(ONE + right + wrong) / 2
        own[0, i], own[1, i], own[2, i] = odds, usual, typical
