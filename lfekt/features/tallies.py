"""Running sums by key, as they stood at any moment. Times are microseconds."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lfekt.features.answers import Array

MEMORIES = np.array([3600e6, 7 * 86400e6])  # over which the fading sums fall to 1/e
FADING = 2  # the first so many terms, which are never negative, also have a sum for each memory
GONE = 30.0  # memories after which nothing is left of a term


class Entries(NamedTuple):
    """What is added to which key, and when."""

    keys: Array
    ended: Array
    terms: Array  # (entries, terms)

    def select(self, chosen: Array) -> "Entries":
        return Entries(*(values[chosen] for values in self))

    def joined(self, other: "Entries") -> "Entries":
        return Entries(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Tally:
    """A row for each entry, sorted by key and time, with its key's sums so far. The fading ones are last."""

    keys: Array
    ended: Array
    sums: Array

    @classmethod
    def of(cls, entries: Entries) -> "Tally":
        order = np.lexsort((entries.ended, entries.keys))
        keys, ended, terms = entries.keys[order], entries.ended[order], entries.terms
        begins = _begins(keys)
        first = np.flatnonzero(begins)[begins.cumsum() - 1]
        sums = np.empty((len(keys), terms.shape[1] + FADING * len(MEMORIES)), np.float32)
        for column, term in enumerate(terms.T):
            total = (own := term[order]).cumsum(dtype=np.float64)
            sums[:, column] = total - (total - own)[first]
        with np.errstate(divide="ignore"):
            logs = np.log(terms[order, :FADING], dtype=np.float64)
        waits = np.where(begins, np.inf, np.diff(ended, prepend=0))
        for place, memory in zip(range(terms.shape[1], sums.shape[1], FADING), MEMORIES, strict=True):
            age = np.minimum(waits / memory, GONE).cumsum()[:, None]
            faded = np.logaddexp.accumulate(logs + age) - age
            sums[:, place : place + FADING] = np.exp(faded) * (faded > -GONE)  # no subnormal numbers
        return cls(keys, ended, sums)

    def arrays(self) -> dict[str, Array]:
        return {f"tally.{part.name}": getattr(self, part.name) for part in fields(self)}

    @classmethod
    def taken_from(cls, arrays: dict[str, Array]) -> "Tally":
        """Its `arrays`, which are removed from among others."""
        return cls(*(arrays.pop(f"tally.{part.name}") for part in fields(cls)))

    def closing(self) -> "Tally":
        """The last row of each key."""
        return self.select(np.roll(_begins(self.keys), -1))

    def select(self, rows: Array) -> "Tally":
        return Tally(self.keys[rows], self.ended[rows], self.sums[rows])

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        """The distinct times, and for each row one number that sorts as its key and time do."""
        moments, rank = np.unique(self.ended, return_inverse=True)
        return moments, self.keys.searchsorted(self.keys) * (len(moments) + 1) + rank

    def before(self, keys: Array, moments: Array) -> Array:
        """Each key's sums over the entries that had ended before its moment."""
        known, places = self._index
        place = self.keys.searchsorted(keys) * (len(known) + 1) + known.searchsorted(moments)
        return self._read(places.searchsorted(place) - 1, keys, moments)

    def last(self, keys: Array, moments: Array) -> Array:
        """Each key's sums over all its entries."""
        return self._read(self.keys.searchsorted(keys, "right") - 1, keys, moments)

    def covers(self, entries: Entries) -> Array:
        """Which entries are no later than the last of their key here."""
        if not len(self.keys):
            return np.zeros(len(entries.keys), bool)
        rows = self.keys.searchsorted(entries.keys, "right") - 1
        covered: Array = (self.keys[rows] == entries.keys) & (self.ended[rows] >= entries.ended)
        return covered

    def _read(self, rows: Array, keys: Array, moments: Array) -> Array:
        if not len(self.keys):
            return np.zeros((len(keys), self.sums.shape[1]), np.float32)
        sums: Array = self.sums[rows] * ((self.keys[rows] == keys) & (rows >= 0))[:, None]
        age = (moments - self.ended[rows])[:, None]
        sums[:, -FADING * len(MEMORIES) :] *= np.exp(np.abs(age) / -MEMORIES).repeat(FADING, 1)
        return sums


def _begins(keys: Array) -> Array:
    return np.concatenate(([True], keys[1:] != keys[:-1]))[: len(keys)]
