"""Running sums by key, as they stood at any moment. Times are microseconds."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from lfekt.features.answers import Array, whole_pieces

MEMORIES = np.array([3600e6, 7 * 86400e6])  # over which the fading sums fall to 1/e
FADING = 2  # the first so many terms, which are never negative, also have a sum for each memory
PIECE = 50_000  # rows that are added up at a time, in whole keys
THREADS = 4  # NumPy lets go of the interpreter, and memory is soon the limit
GONE = 30.0  # memories after which nothing is left of a term


class Entries(NamedTuple):
    """What is added to which key, and when."""

    keys: Array
    ended: Array
    terms: Array  # (entries, terms)

    def select(self, chosen: Array) -> "Entries":
        return Entries(*(values[chosen] for values in self))

    def joined(self, other: "Entries") -> "Entries":
        if not len(self.keys) or not len(other.keys):
            return self if len(self.keys) else other
        return Entries(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Tally:
    """A row for each entry, sorted by key and time, with its key's sums so far. The fading ones are last."""

    keys: Array
    ended: Array
    sums: Array

    @classmethod
    def of(cls, entries: Entries) -> "Tally":
        order = entries.ended.argsort()
        order = order[np.argsort(_ranks(entries.keys)[order] * len(order) + np.arange(len(order)))]
        keys, ended, width = entries.keys[order], entries.ended[order], entries.terms.shape[1]
        sums = np.empty((len(keys), width + FADING * len(MEMORIES)), np.float32)
        firsts = np.append(np.flatnonzero(_begins(keys)), len(keys))

        def piece(rows: slice) -> Array:
            terms = entries.terms.take(order[rows], 0).astype(np.float64)
            return _running(_begins(keys[rows]), ended[rows], terms)

        return cls(keys, ended, filled(sums, whole_pieces(firsts, PIECE), piece))

    def arrays(self) -> dict[str, Array]:
        return {f"tally.{part.name}": getattr(self, part.name) for part in fields(self)}

    @classmethod
    def taken_from(cls, arrays: dict[str, Array]) -> "Tally":
        """Its `arrays`, which are removed from among others."""
        return cls(*(arrays.pop(f"tally.{part.name}") for part in fields(cls)))

    def closing(self, until: int) -> "Tally":
        """The last row of each key, of those that had ended by then."""
        late = self.ended > until
        return self.select(np.flatnonzero(np.roll(_begins(self.keys) | late, -1) & ~late))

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
        place = _search(self.keys, keys) * (len(known) + 1) + _search(known, moments)
        return self._read(_search(places, place) - 1, keys, moments)

    def last(self, keys: Array, moments: Array) -> Array:
        """Each key's sums over all its entries."""
        return self._read(_search(self.keys, keys, "right") - 1, keys, moments)

    def covers(self, entries: Entries) -> Array:
        """Which entries are no later than the last of their key here."""
        if not len(self.keys):
            return np.zeros(len(entries.keys), bool)
        rows = _search(self.keys, entries.keys, "right") - 1
        covered: Array = (self.keys[rows] == entries.keys) & (self.ended[rows] >= entries.ended)
        return covered

    def _read(self, rows: Array, keys: Array, moments: Array) -> Array:
        if not len(self.keys):
            return np.zeros((len(keys), self.sums.shape[1]), np.float32)
        sums: Array = self.sums.take(rows, 0)
        sums[(self.keys[rows] != keys) | (rows < 0)] = 0
        age = (moments - self.ended[rows])[:, None]
        sums[:, -FADING * len(MEMORIES) :] *= np.exp(np.abs(age) / -MEMORIES).repeat(FADING, 1)
        return sums


def filled(array: Array, cuts: Sequence[int], piece: Callable[[slice], Array]) -> Array:
    """`array`, with the pieces between some cuts made side by side."""

    def fill(first: int, end: int) -> None:
        array[first:end] = piece(slice(first, end))

    with ThreadPoolExecutor(THREADS) as pool:
        list((pool.map if len(cuts) > 2 else map)(fill, cuts[:-1], cuts[1:]))
    return array


def _begins(keys: Array) -> Array:
    return np.concatenate(([True], keys[1:] != keys[:-1]))[: len(keys)]


def _ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _search(known: Array, values: Array, side: Literal["left", "right"] = "left") -> Array:
    """`searchsorted`, which is many times quicker on many values if they come in order."""
    if len(values) < 1000 or len(known) < 1000:
        return known.searchsorted(values, side)
    order = values.argsort()
    places = np.empty_like(order)
    places[order] = known.searchsorted(values[order], side)
    return places


def _running(begins: Array, ended: Array, terms: Array) -> Array:
    """The sums of a `Tally`, for entries in its order."""
    total = terms.cumsum(0)
    sums = [total - (total - terms)[np.flatnonzero(begins)[begins.cumsum() - 1]]]
    waits = np.where(begins, np.inf, np.diff(ended, prepend=0))
    with np.errstate(divide="ignore"):
        logs = np.log(terms[:, :FADING])
    for memory in MEMORIES:
        age = np.minimum(waits / memory, GONE).cumsum()[:, None]
        faded = np.logaddexp.accumulate(logs + age) - age
        sums.append(np.exp(faded) * (faded > -GONE))  # no subnormal numbers
    return np.concatenate(sums, 1)
