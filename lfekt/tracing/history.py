"""The history features of `features.encoding`, an answer at a time. A property test holds the two equal."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from rpds import HashTrieMap

from lfekt.features import buckets
from lfekt.features.answers import Array
from lfekt.features.clock import end_of
from lfekt.features.encoding import SITTING
from lfekt.features.statistics import TRAIL, Questions, Statistics, abilities
from lfekt.features.tallies import Entries

Columns = dict[str, Array]
FAILED_RETRY = 3  # wrong answers that it counts for in a run


class Item(NamedTuple):
    """An exercise and its concepts, as keys."""

    exercise: int
    concepts: tuple[int, ...]
    codes: tuple[int, ...]  # of all of them, the exercise's first, for the exercise statistics


class Answer(NamedTuple):
    exercise: int
    concepts: Sequence[int]
    correct: int
    start: int | None  # microseconds since 1970
    answer_time: float | None
    hints: int | None
    end: int | None = None  # only where the model's clock is not known to mark starts
    codes: Sequence[int] = (0, 0)  # of the exercise and of the set of concepts


class History(NamedTuple):
    """What the features need of a student's answers. Fields are JSON values, or maps from keys to them."""

    answers: int = 0
    start: int | None = None  # of the last answer that had one
    answer_time: float | None = None
    concepts: "HashTrieMap[int, Sequence[int]]" = HashTrieMap()  # see `on`
    exercise: int = 0  # of the last answer
    stamp: int | None = None  # the last `Answer.end`
    settled: int = 0  # the latest end of an answer that told its own
    right: int = 0
    trail: Sequence[int] = (0,) * (2 + TRAIL)  # see `Questions`
    tried: "HashTrieMap[int, int] | None" = None  # the exercises met, if the model has exercise statistics

    def after(self, answers: Iterable[Answer]) -> "History":
        count, start, answer_time, exercise = self.answers, self.start, self.answer_time, self.exercise
        concepts: dict[int, Sequence[int]] = {}
        stamp, hits, trail, tried = self.stamp, self.right, self.trail, {}
        settled = self.settled
        for answer in answers:
            settled = max(settled, answer.end or end_of(answer.start, answer.answer_time or 0) or 0)
            count, hits, tried[answer.exercise] = count + 1, hits + answer.correct, 1
            trail = answer.correct, *answer.codes, *trail[2:-1]
            if answer.start is not None:
                start, answer_time = answer.start, answer.answer_time
            for key in answer.concepts:
                total, right, run = concepts.get(key) or self.on(key)
                if answer.correct:
                    run = max(run, 0) + 1
                else:
                    run = min(run, 0) - (FAILED_RETRY if run < 0 and answer.exercise == exercise else 1)
                concepts[key] = total + 1, right + answer.correct, run
            exercise, stamp = answer.exercise, stamp if answer.end is None else answer.end
        met = None if self.tried is None else self.tried.update(tried)
        return History(
            count,
            start,
            answer_time,
            self.concepts.update(concepts),
            exercise,
            stamp,
            settled,
            hits,
            trail,
            met,
        )

    def on(self, concept: int) -> Sequence[int]:
        """The answers on a concept, how many were right, and the last run: negative if of wrong ones."""
        return self.concepts.get(concept) or (0, 0, 0)

    @property
    def end(self) -> int | None:
        """When the last answer was given."""
        if self.stamp is not None or self.start is None:
            return self.stamp
        return self.start + round((self.answer_time or 0) * 1e6)

    @property
    def latest(self) -> int | None:
        """The last time on the log's own clock."""
        return self.start if self.stamp is None else self.stamp

    def features(self, items: Sequence[Item], start: int | None) -> tuple[Columns, Columns]:
        """The columns and links of each item, if it were put to the student next."""
        repeats: list[int] = []
        mean_repeats, accuracy = [], []
        for item in items:
            totals, rights, _ = zip(*map(self.on, item.concepts), strict=True)
            repeats += totals
            mean_repeats.append(sum(totals) / len(totals))
            accuracy.append(sum(rights) / sum(totals) if any(totals) else np.nan)
        interval = np.nan
        if start is not None and self.start is not None:
            since, taken = (start - self.start) / 1e6, self.answer_time
            interval = max(since, SITTING) if taken is None else max(since - taken, 0)
        columns = {
            "repeats": buckets.COUNT(mean_repeats),
            "accuracy": buckets.ACCURACY(accuracy),
            "interval": buckets.INTERVAL([interval]).repeat(len(items)),
        }
        return columns, {"concept_repeats": np.array(repeats)}

    def live(self, items: Sequence[Item], start: int | None, statistics: Statistics) -> Columns:
        """The columns of `features.live` that are known before the answer."""
        describe = _live_of_one if len(items) == 1 else _live
        return describe(statistics, tuple(self.trail), start or self.start or 0, *items)

    def entries(self, item: Item, answer: Answer, ended: int) -> Entries:
        """What the student's next answer adds to the exercise statistics."""
        asked, (totals, rights, _) = (
            _questions([item], self.trail),
            np.array([*map(self.on, item.concepts)]).T,
        )
        overall = np.array([[self.answers - self.right], [self.right]])
        ability = abilities(overall, np.stack((totals - rights, rights)), asked.link_counts)
        seconds = (
            (ended - (answer.start or np.nan)) / 1e6 if answer.answer_time is None else answer.answer_time
        )
        first = item.exercise not in (self.tried or ())
        counted, end, correct, taken = (
            np.array([each]) for each in (first, max(ended, self.settled), answer.correct, seconds)
        )
        return asked.entries(counted, end, correct, ability, taken)


def _questions(items: Sequence[Item], trail: Sequence[int]) -> Questions:
    exercises = np.array([item.codes[0] for item in items], np.uint64)
    concepts = np.array([code for item in items for code in item.codes[1:]], np.uint64)
    counts = np.array([len(item.concepts) for item in items])
    return Questions(exercises, concepts, counts, np.array([trail], np.uint64).repeat(len(items), 0))


def _live(statistics: Statistics, trail: Sequence[int], moment: int, *items: Item) -> Columns:
    as_of = np.full(len(items), moment)
    return {"statistics": statistics.describe(_questions(items, trail), as_of), "clock": as_of}


_live_of_one = lru_cache(8)(_live)  # an answer is mostly observed just after it was predicted


def outcome(answer: Answer) -> Columns:
    """The columns of `encoding.OUTCOME`."""
    return {
        "correct": np.array([answer.correct]),
        "answer_time": buckets.ANSWER_TIME(np.array([answer.answer_time], float)),
        "hints": buckets.HINTS(np.array([answer.hints], float)),
        "seconds": np.array([answer.answer_time or 0], np.float32),
    }
