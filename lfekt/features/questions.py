"""What the exercise statistics need of some answers: their keys at each level, and their terms.

An answer's terms follow from its own student's history alone, so answers can be counted in any order, and a
late one moves no other's.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lfekt.features import levels
from lfekt.features.answers import Array, offsets, ranges
from lfekt.features.tallies import Entries

SETS = 3  # answers before a question that tell where in a problem or a lesson it stands
TERMS = ("right", "wrong", "answers", "ability", "timed", "pace")
LEVEL_BITS = np.uint64(15)  # of a key
WAITS = np.array([1, 120e6, 3600e6, 2 * 86400e6])  # microseconds since a last try, from which habits differ
PRACTICE = np.array([1, 3, 10])  # and answers on the concepts
_ODD = np.uint64(0x9E3779B97F4A7C15)  # a factor that keeps parts apart, and stirs the leading bits


def codes(names: Iterable[str]) -> Array:
    """64 bits for each id, so that one which training never met is the same for every student."""
    digests = (hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def mean_of_links(values: Array, link_counts: Array) -> Array:
    if len(values) == len(link_counts):
        return values
    sums = np.add.reduceat(values, offsets(link_counts)[:-1])
    mean: Array = (sums.T / link_counts.astype(np.float32)).T
    return mean


def together(concepts: Array, link_counts: Array) -> Array:
    """One code for each answer's set of concepts."""
    found: Array = np.add.reduceat(concepts, offsets(link_counts)[:-1])
    return found


def key(level: int, first: Array, *rest: Array) -> Array:
    for part in rest:
        first = first * _ODD + part
    found: Array = first * _ODD & ~LEVEL_BITS | np.uint64(level)
    return found


@dataclass(frozen=True, eq=False)
class Questions:
    """Some answers before they are given. Ids are `codes`.

    Outcomes are the last two, as digits in base 3: 0 for none, 1 for wrong, 2 for right; the latest is last.
    """

    exercise: Array
    concepts: Array  # one answer's after another's
    link_counts: Array
    trail: Array  # (2 + SETS, answers): the student's outcomes, last exercise, and sets from the latest back
    tried: Array  # their outcomes on this exercise
    wait: Array  # since they last began it; 0 if unknown
    record: Array  # (wrong and right, answers): their answers so far
    on_concepts: Array  # (the same, links)

    def __len__(self) -> int:
        return len(self.exercise)

    @cached_property
    def sets(self) -> Array:
        return together(self.concepts, self.link_counts)

    @cached_property
    def _link_starts(self) -> Array:
        return offsets(self.link_counts)

    def take(self, rows: Array) -> "Questions":
        counts = self.link_counts[rows]
        links = ranges(self._link_starts[rows], counts) if len(self.concepts) > len(self) else rows
        return Questions(
            self.exercise[rows],
            self.concepts[links],
            counts,
            self.trail.take(rows, 1),
            self.tried[rows],
            self.wait[rows],
            self.record.take(rows, 1),
            self.on_concepts.take(links, 1),
        )

    def _habit(self) -> Array:
        outcomes, last, last_set = self.trail[:3]
        practice = PRACTICE.searchsorted(mean_of_links(self.on_concepts.sum(0), self.link_counts), "right")
        new = key(0, practice.view(np.uint64), self.sets == last_set, outcomes)
        wait = WAITS.searchsorted(self.wait, "right").view(np.uint64)
        return np.where(self.tried > 0, key(1, wait, self.exercise == last, self.tried), new)

    def keys(self, level: int) -> Array:
        """One for each answer; for the concept's level, one for each link."""
        outcomes, last, *sets = self.trail
        match level:
            case levels.LOG:
                return np.zeros_like(self.exercise)
            case levels.CONCEPT:
                return key(level, self.concepts)
            case levels.SET:
                return key(level, self.sets)
            case levels.STEP:
                return key(level, self.sets, sets[0], outcomes % 3)
            case levels.TRAIL:
                return key(level, self.sets, *sets)
            case levels.EXERCISE:
                return key(level, self.exercise)
            case levels.SEQUEL:
                return key(level, self.exercise, last, outcomes % 3)
            case levels.HABIT:
                return key(level, self._habit())
        return key(level, self.exercise, self.tried % 3)

    def each(self, level: int, values: Array) -> Array:
        """A value for each of the level's keys, from one for each answer."""
        several = level == levels.CONCEPT and len(self.concepts) > len(self)
        return values.repeat(self.link_counts, 0) if several else values

    def abilities(self) -> Array:
        """The student's logit, by their record overall and on these concepts."""
        wrong, right = self.record.astype(np.float32)
        expected = self.each(levels.CONCEPT, 3 * (right + 2) / (right + wrong + 4))
        wrong, right = self.on_concepts.astype(np.float32)
        return 0.8 * mean_of_links(np.log((right + expected) / (wrong + 3 - expected)), self.link_counts)


@dataclass(frozen=True, eq=False)
class Answered:
    """Questions, and how they went. A student's first answer to an exercise counts at most levels."""

    asked: Questions
    ended: Array  # 0 for one that is not to be counted
    terms: Array

    @classmethod
    def of(cls, asked: Questions, ended: Array, correct: Array, seconds: Array) -> "Answered":
        ability = asked.abilities()
        p = 1 / (1 + np.exp(-ability))
        terms = correct * (1 - p), (1 - correct) * p, np.ones_like(p), ability, *levels.pace(seconds)
        return cls(asked, ended, np.stack(terms, 1, dtype=np.float32))

    def take(self, rows: Array) -> "Answered":
        return Answered(self.asked.take(rows), self.ended[rows], self.terms.take(rows, 0))

    def at(self, level: int) -> Entries:
        asked, counted = self.asked, self.ended > 0
        if level != levels.HABIT:
            counted &= (asked.tried > 0) == (level == levels.AGAIN)
        chosen = np.flatnonzero(asked.each(level, counted))
        rows = asked.each(level, np.arange(len(asked)))[chosen]
        return Entries(asked.keys(level)[chosen], self.ended[rows], self.terms.take(rows, 0))

    def entries(self) -> Entries:
        return Entries.joined(*map(self.at, range(len(levels.LEVELS))))
