"""Running sums by key: as they stood at any moment, or only at the latest. Times are microseconds."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lfekt.features.answers import Array
from lfekt.features.levels import MEMORIES

TIMELESS = 2**62  # the end of an answer that has no time: later than any start, and never among the latest
FADED = 2 * len(MEMORIES)  # more sums: the first two terms, which are never negative, fade by each memory


@cache
def loops() -> Any:
    """Imported late: a bundle opens without Numba, and a log with no clock need not wait for it."""
    import lfekt.kernels.numba.tallies

    return lfekt.kernels.numba.tallies


class Entries(NamedTuple):
    """What is added to which key, and when."""

    keys: Array
    ended: Array
    terms: Array  # (entries, terms)

    def select(self, chosen: Array) -> "Entries":
        return Entries(*(values[chosen] for values in self))

    def joined(self, *others: "Entries") -> "Entries":
        parts = [each for each in (self, *others) if len(each.keys)] or [self]
        return Entries(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]


@dataclass(frozen=True, eq=False)
class Tally:
    """A row for each entry, sorted by key and time, with its key's sums so far. The fading ones are last."""

    keys: Array
    ended: Array
    sums: Array

    @classmethod
    def of(cls, entries: Entries) -> "Tally":
        order = np.lexsort((entries.ended, entries.keys))
        keys, ended, terms = (values.take(order, 0) for values in entries)
        sums = np.empty((len(keys), terms.shape[1] + FADED), np.float32)
        if len(keys):
            loops().accumulate(keys, ended, terms, TIMELESS, sums)
        return cls(keys, ended, sums)

    @classmethod
    def merged(cls, tallies: list["Tally"]) -> "Tally":
        """Of some that share no key."""
        whole = cls(*(np.concatenate([getattr(each, part.name) for each in tallies]) for part in fields(cls)))
        return whole.select(whole.keys.argsort(kind="stable"))

    def arrays(self) -> dict[str, Array]:
        return {f"tally.{part.name}": getattr(self, part.name) for part in fields(self)}

    @classmethod
    def taken_from(cls, arrays: dict[str, Array]) -> "Tally":
        """Its `arrays`, which are removed from among others."""
        return cls(*(arrays.pop(f"tally.{part.name}") for part in fields(cls)))

    def select(self, rows: Array) -> "Tally":
        return Tally(self.keys[rows], self.ended[rows], self.sums.take(rows, 0))

    def add_before(self, keys: Array, moments: Array, sums: Array) -> None:
        """Add to `sums` each key's, over the entries that had ended before its moment."""
        if len(self.keys):
            loops().search(self.keys, self.ended, self.sums, keys, moments, sums)


class Sweep:
    """For entries and questions that come in order of time: each key's latest sums. It is far quicker.

    It keeps the first `width` sums, of at most `room` keys, whose leading bits must be random.
    """

    def __init__(self, room: int, width: int) -> None:
        self.slots, self.used = np.zeros(2 * room + 1, np.int32), 0
        self.keys, self.ended = np.zeros(room + 1, np.uint64), np.zeros(room + 1, np.int64)
        self.sums = np.zeros((room + 1, width))

    def go_on(self, entries: Entries, keys: Array, moments: Array, sums: Array) -> None:
        """`Tally.add_before`, with the next entries."""
        added, self.used = loops().rows_of(self.slots, self.keys, entries.keys, self.used, True)
        asked, _ = loops().rows_of(self.slots, self.keys, keys, self.used, False)
        loops().sweep(self.ended, self.sums, added, entries.ended, entries.terms, asked, moments, sums)

    def totals(self, rows: Array, width: int) -> Tally:
        sums = np.zeros((len(rows), width), np.float32)
        sums[:, : self.sums.shape[1]] = self.sums[rows]
        return Tally(self.keys[rows], self.ended[rows], sums)
