"""Exercise statistics: what everyone's answers so far say of an exercise, and how much stands behind it.

They are sums over each student's first answer to each exercise. An answer's terms follow from its own
student's history alone, so answers can be counted in any order, and a late one moves no other's.

Sums are kept at several levels, from the whole log down to one exercise. At each, the effect on the odds of a
right answer is the Mantel-Haenszel estimate against the students' abilities, shrunk toward the level above.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lfekt.features.answers import Array, offsets
from lfekt.features.tallies import FADING, MEMORIES, Entries, Tally, filled

TRAIL = 3  # answers before a question that tell where in a problem or a lesson it stands
# Each level, and the weight there of the one above.
LEVELS = {
    "log": 4.0,
    "concept": 4.0,
    "set of concepts": 4.0,
    "set, after the last set and outcome": 4.0,
    "set, after the trail of sets": 4.0,
    "exercise": 1.6,
    "exercise, after the last exercise and outcome": 3.0,
}
EXERCISE = list(LEVELS).index("exercise")
TERMS = ("right", "wrong", "answers", "ability", "timed", "pace")
VIEWS = 4 + 2 * len(MEMORIES)  # numbers for each level: see `Statistics.describe`
EFFECT, PACE = 0, 1  # views that add up over the levels
SUPPORT, ABILITY = 2, 3
LATEST = 4  # the first view of the sums that fade
LONGEST_PACE = 1800.0  # seconds: an answer that seems to take longer holds a break
STRAY = 90 * 86_400_000_000  # microseconds after nearly all the answers, from which a date is stray
CHUNK = 50_000  # answers described at a time
RECENT = 512  # entries that are kept apart, so that counting one more is quick

_BITS, _LOG = 8, 0  # levels that a key has room for, and the key of the whole log
AFTER_A_TRAIL = [level for level, name in enumerate(LEVELS) if "after" in name]
# What each of those three levels reads of a trail. Odd factors keep its parts apart.
_STEPS = np.array([[1, 0, 1], [0, 0, 3], [5, 5, 0], [0, 7919, 0], [0, 104_729, 0]], np.uint64)
_ANSWERS = TERMS.index("answers")
_NO_ENTRIES = Entries(np.empty(0, np.uint64), np.empty(0, np.int64), np.empty((0, len(TERMS)), np.float32))


def codes(names: Iterable[str]) -> Array:
    """64 bits for each id, so that one which training never met is the same for every student."""
    digests = (hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def pace(seconds: Array) -> tuple[Array, Array]:
    """Which of some answers' times are usable, and their logarithms, about zero for twenty seconds."""
    usable = (seconds > 0) & (seconds < LONGEST_PACE)
    return usable, np.where(usable, np.log1p(np.abs(seconds)) - 3, 0)


def _toward(logit: Array, weight: float, right: Array, wrong: Array) -> Array:
    """The logit of some counts, with `weight` more that follow `logit`."""
    prior = weight / (1 + np.exp(-logit))
    found: Array = np.log((right + prior) / (wrong + (weight - prior) + 1e-6))
    return found


def _mean(values: Array, link_counts: Array) -> Array:
    if len(values) == len(link_counts):
        return values
    mean: Array = (np.add.reduceat(values, offsets(link_counts)[:-1]).T / link_counts).T
    return mean


def abilities(overall: Array, on_concepts: Array, link_counts: Array) -> Array:
    """A student's logit from their wrong and right answers so far: (2, answers), and (2, links)."""
    general = np.log((overall[1] + 2) / (overall[0] + 2)).repeat(link_counts)
    return 0.8 * _mean(_toward(general, 3, on_concepts[1], on_concepts[0]), link_counts)


def together(concepts: Array, link_counts: Array) -> Array:
    """One code for each answer's set of concepts."""
    found: Array = np.add.reduceat(concepts, offsets(link_counts)[:-1])
    return found


class Questions(NamedTuple):
    """All that the statistics need of some answers before they are given. Ids are `codes`."""

    exercise: Array
    concepts: Array  # one answer's after another's
    link_counts: Array
    # (answers, 2 + TRAIL), of the student's last answers: the outcome, the exercise, and the sets of concepts
    # from the latest back. Zero where there was none.
    trail: Array

    def keys(self) -> Array:
        """Level after level, each in its key's last bits. The concept's has a key for each link."""
        own, steps = together(self.concepts, self.link_counts), self.trail @ _STEPS
        on_concepts = self.concepts, own, own + steps[:, 0], own + steps[:, 1]
        each = self.exercise * 0, *on_concepts, self.exercise, self.exercise + steps[:, 2]
        return np.concatenate([found * _BITS + level for level, found in enumerate(each)])

    def rows(self) -> Array:
        """The answer of each key."""
        answers = np.arange(len(self.exercise))
        return np.concatenate((answers, answers.repeat(self.link_counts), *[answers] * (len(LEVELS) - 2)))

    def entries(
        self, counted: Array, ended: Array, correct: Array, ability: Array, seconds: Array
    ) -> Entries:
        p, rows = 1 / (1 + np.exp(-ability)), self.rows()
        terms = np.column_stack(
            (correct * (1 - p), (1 - correct) * p, np.ones_like(p), ability, *pace(seconds))
        )
        kept = rows[counted[rows]]
        return Entries(self.keys()[counted[rows]], ended[kept], terms.astype(np.float32)[kept])

    def piece(self, rows: slice) -> "Questions":
        begin, own = self.link_counts[: rows.start].sum(), self.link_counts[rows]
        return Questions(self.exercise[rows], self.concepts[begin:][: own.sum()], own, self.trail[rows])


@dataclass(frozen=True, eq=False)
class _Run:
    entries: Entries = _NO_ENTRIES

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.entries)


@dataclass(frozen=True, eq=False)
class Statistics:
    """The totals of a model's training answers, and the answers since then with their times. A value."""

    totals: Tally = _Run().tally
    older: _Run = _Run()
    recent: _Run = _Run()

    @classmethod
    def of(cls, totals: Tally, entries: Entries) -> "Statistics":
        """`entries` replace the totals of a key where they hold as many answers, since they have times."""
        rows = totals.keys.searchsorted(entries.keys[totals.covers(entries)])
        held = np.bincount(rows, minlength=len(totals.keys))
        return cls(totals.select(held < totals.sums[:, _ANSWERS])).after(entries)

    @property
    def entries(self) -> Entries:
        return self.older.entries.joined(self.recent.entries)

    @property
    def answers(self) -> int:
        totalled = self.totals.sums[self.totals.keys == _LOG, _ANSWERS]
        return int(totalled.sum() + (self.entries.keys == _LOG).sum())

    @cached_property
    def _totalled(self) -> int:
        """The end of the last answer that is known only through the totals."""
        return int(self.totals.ended[self.totals.keys == _LOG].max(initial=0))

    def after(self, entries: Entries) -> "Statistics":
        """An entry that is no later than its key's last in the totals is taken to be among them."""
        covered = self.totals.covers(entries)
        recent = self.recent.entries.joined(entries.select(~covered) if covered.any() else entries)
        if len(recent.keys) <= RECENT:
            return replace(self, recent=_Run(recent))
        return Statistics(self.totals, _Run(self.older.entries.joined(recent)))

    def closing(self) -> Tally:
        """The totals of all the entries, for statistics that began with none.

        A trail that one answer alone has taken is left out: in a sparse log, there is one for most answers.
        So is a stray date, since nothing is learnt from answers before the end of the totals.
        """
        tally = (_Run(self.entries) if len(self.recent.entries.keys) else self.older).tally
        totals = tally.closing(
            int(np.quantile(tally.ended[tally.keys == _LOG], 0.99, method="lower") + STRAY)
        )
        return totals.select((totals.sums[:, _ANSWERS] > 1) | ~np.isin(totals.keys % _BITS, AFTER_A_TRAIL))

    def describe(self, asked: Questions, as_of: Array) -> Array:
        """(answers, levels * VIEWS), from the answers that had ended before `as_of`.

        A level's views are what it adds to the logit and to the usual pace, its support, how able its
        students were, and for each memory how far the latest answers differ and how many they are. All are
        zero with no answers; and before the end of the totals, which cannot be taken back to an earlier time.
        """
        if len(as_of) > CHUNK:
            found = np.empty((len(as_of), len(LEVELS) * VIEWS), np.float32)
            cuts = [*range(0, len(as_of), CHUNK), len(as_of)]
            return filled(found, cuts, lambda rows: self.describe(asked.piece(rows), as_of[rows]))
        count, keys, moments = len(as_of), asked.keys(), as_of[asked.rows()]
        sums = self.totals.last(keys, moments)
        for run in self.older, self.recent:
            if len(run.entries.keys):
                sums += run.tally.before(keys, moments)
        if len(keys) > count * len(LEVELS):
            log, concepts, rest = np.split(sums, [count, count + len(asked.concepts)])
            sums = np.concatenate((log, _mean(concepts, asked.link_counts), rest))
        return (as_of > self._totalled)[:, None] * _views(
            sums.T.reshape(-1, len(LEVELS), count).astype(np.float64)
        )


def total(described: Array, view: int) -> Array:
    """The logit of a typical student, or the usual pace: that view, added up down to the exercise."""
    found: Array = described[:, view : (EXERCISE + 1) * VIEWS : VIEWS].sum(1)
    return found


def _views(sums: Array) -> Array:
    """From (sums, levels, answers)."""
    right, wrong, answers, ability, timed, paces = sums[: len(TERMS)]
    effect, usual = np.zeros((2, len(LEVELS) + 1, answers.shape[1]))
    for level, weight in enumerate(LEVELS.values()):
        effect[level + 1] = _toward(effect[level], weight, right[level], wrong[level])
        usual[level + 1] = (paces[level] + usual[level]) / (timed[level] + 1)
    typical = ability[0] / (answers[0] + 1)
    views = np.empty((VIEWS, *answers.shape), np.float32)
    views[EFFECT], views[PACE] = effect[1:] - effect[:-1], usual[1:] - usual[:-1]
    views[EFFECT, 0] += typical
    views[SUPPORT], views[ABILITY] = np.log1p(answers) / 3, (ability - typical * answers) / (answers + 1)
    right, wrong = sums[len(TERMS) :: FADING], sums[len(TERMS) + 1 :: FADING]
    views[LATEST::2] = _toward(effect[1:], 2, right, wrong) - effect[1:]
    views[LATEST + 1 :: 2] = np.log1p(right + wrong) / 2
    return views.T.reshape(answers.shape[1], -1)
