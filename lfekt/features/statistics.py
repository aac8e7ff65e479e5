"""Exercise statistics: what everyone's answers so far say of an exercise, and how much stands behind it."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lfekt.features import levels
from lfekt.features.answers import Array
from lfekt.features.levels import LEVELS
from lfekt.features.questions import LEVEL_BITS, TERMS, Answered, Questions, key, mean_of_links
from lfekt.features.tallies import FADED, TIMELESS, Entries, Sweep, Tally, loops

STRAY = 90 * 86_400_000_000  # microseconds after nearly all the answers, from which a date is stray
RECENT = 512  # entries that are kept apart, so that counting one more is quick
CHUNK, THREADS = 16_000, 4  # answers that are swept at a time, and levels side by side

_ANSWERS, _SUMS, _EACH = TERMS.index("answers"), len(TERMS) + FADED, range(len(LEVELS))
# The sums that a level's views read.
_WIDTHS = {levels.BRIEF: _ANSWERS + 1, levels.LATEST: len(TERMS), levels.FULL: _SUMS}
_NO_ENTRIES = Entries(np.empty(0, np.uint64), np.empty(0, np.int64), np.empty((0, len(TERMS)), np.float32))
NO_TOTALS = Tally.of(_NO_ENTRIES)


def _sums(tallies: Iterable[Tally], keys: Array, moments: Array) -> Array:
    sums = np.zeros((len(keys), _SUMS), np.float32)
    for tally in tallies:
        tally.add_before(keys, moments, sums)
    return sums


def _described(asked: Questions, each_level: Iterable[Array]) -> Array:
    """(answers, columns of `levels`), from each level's sums. All views are zero where there is no answer."""
    found = np.zeros((len(levels.LEVEL_OF), len(asked)), np.float32)
    fitted = {-1: np.zeros((3, len(asked)), np.float32)}
    fitted[-1][0], first = 1, 0
    for number, sums in enumerate(each_level):
        level, top = LEVELS[number], number == levels.LOG
        above, own = fitted[-1 if top else level.above], np.empty_like(fitted[-1])
        sums = np.ascontiguousarray(mean_of_links(sums, asked.link_counts))
        loops().views(sums, level.weight, top, above, own, found[first : first + level.views])
        fitted[number], first = own, first + level.views
    return found.T


def as_they_came(answered: Answered, as_of: Array) -> tuple[Array, Tally]:
    """Each answer described by those that had ended before its `as_of`; and the totals after all.

    A stray date is not counted, since nothing is learnt from answers before the end of the totals. Nor is
    a trail in the totals that one answer alone has taken: in a sparse log, most answers have one.
    """
    asked, ended = answered.asked, answered.ended
    by_start, by_end = as_of.argsort(), ended.argsort()
    ends = ended[by_end]
    first = ends.searchsorted(1)
    last = ends.searchsorted(ends[first + (len(ends) - first - 1) * 99 // 100] + STRAY, "right")
    sweeps = [Sweep(len(asked.concepts), _WIDTHS[level.views]) for level in LEVELS]
    found = np.empty((len(levels.LEVEL_OF), len(asked)), np.float32)

    def sums_at(now: Questions, moments: Array, since: Answered, level: int) -> Array:
        keys = now.keys(level)
        sums = np.zeros((len(keys), _SUMS), np.float32)
        sweeps[level].go_on(since.at(level), keys, now.each(level, moments), sums)
        return sums

    def fill(rows: Array, now: Questions, sums: list[Array]) -> None:
        found[:, rows] = _described(now, sums).T

    with ThreadPoolExecutor(THREADS) as pool:
        filled = []
        for rows in np.split(by_start, range(CHUNK, len(asked), CHUNK)):
            end = last if rows[-1] == by_start[-1] else ends.searchsorted(as_of[rows[-1]]).clip(first, last)
            now, since, first = asked.take(rows), answered.take(by_end[first:end]), end
            sums = list(pool.map(partial(sums_at, now, as_of[rows], since), _EACH))
            filled.append(pool.submit(fill, rows, now, sums))
        for each in filled:
            each.result()
    kept = [
        np.flatnonzero(each.sums[: each.used + 1, _ANSWERS] > (at in levels.TRAILS))
        for at, each in enumerate(sweeps)
    ]
    return found.T, Tally.merged([each.totals(rows, _SUMS) for each, rows in zip(sweeps, kept, strict=True)])


@dataclass(frozen=True, eq=False)
class _Run:
    entries: Entries = _NO_ENTRIES

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.entries)

    @cached_property
    def latest(self) -> int:
        return int(self.entries.ended.max(initial=0))


def _answers(keys: Array) -> Array:
    """Which keys are of the level at which every answer counts."""
    habits: Array = keys & LEVEL_BITS == levels.HABIT
    return habits


@dataclass(frozen=True, eq=False)
class Statistics:
    """The totals of a model's training answers, and the answers since then with their times. A value."""

    totals: Tally = NO_TOTALS
    totalled: int = 0  # the end of the last answer in the totals
    older: _Run = _Run()
    recent: _Run = _Run()

    @classmethod
    def of(cls, totals: Tally) -> "Statistics":
        return cls(totals, int(totals.ended.max(initial=0)))

    @classmethod
    def of_log(cls, totals: Tally, entries: Entries) -> "Statistics":
        """The totals and a log's answers. If it has as many up to their end, it replaces them."""
        kept = cls.of(totals)
        whole = (_answers(entries.keys) & (entries.ended <= kept.totalled)).sum() >= kept.answers
        return (cls() if whole else kept).after(entries)

    @property
    def entries(self) -> Entries:
        return self.older.entries.joined(self.recent.entries)

    @property
    def answers(self) -> int:
        totalled = self.totals.sums[_answers(self.totals.keys), _ANSWERS].sum(dtype=np.float64)
        return int(totalled + _answers(self.entries.keys).sum())

    @property
    def present(self) -> int:
        """The first moment that sees every answer; 0 if none has been counted since the totals."""
        latest = max(self.older.latest, self.recent.latest)
        return latest and latest + 1

    def after(self, entries: Entries) -> "Statistics":
        """An entry from before the end of the totals is taken to be among them."""
        later = entries.ended > self.totalled
        recent = self.recent.entries.joined(entries if later.all() else entries.select(later))
        if len(recent.keys) <= RECENT:
            return replace(self, recent=_Run(recent))
        return replace(self, older=_Run(self.older.entries.joined(recent)), recent=_Run())

    def _sums(self, asked: Questions, level: int, as_of: Array) -> Array:
        tallies = self.totals, self.older.tally, self.recent.tally
        return _sums(tallies, asked.keys(level), asked.each(level, as_of))

    def describe(self, asked: Questions, as_of: Array) -> Array:
        """By the answers that had ended before `as_of`; zeros before the end of the totals."""
        as_of = as_of * (as_of > self.totalled)
        return _described(asked, (self._sums(asked, level, as_of) for level in _EACH))

    def with_hindsight(self, answered: Answered, student: Array) -> Array:
        """For whole histories that are counted here: by all but the student's own answers from then on."""
        asked, back = answered.asked, np.arange(len(student), 0, -1)
        own = replace(answered, ended=back)

        def sums_at(level: int) -> Array:
            entries, students = own.at(level), asked.each(level, student)
            entries = entries._replace(keys=key(level, student[-entries.ended], entries.keys))
            to_come = _sums(
                [Tally.of(entries)], key(level, students, asked.keys(level)), asked.each(level, back + 1)
            )
            sums = self._sums(asked, level, np.full(len(asked), TIMELESS + 1))
            sums[:, :-FADED] -= to_come[:, :-FADED]
            return sums

        return _described(asked, map(sums_at, _EACH))
