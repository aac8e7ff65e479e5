"""How long ago a student met an answer's concepts and its exercise, in answers and in time."""

from itertools import accumulate

import numpy as np

from lfekt.features import buckets
from lfekt.features.answers import Array
from lfekt.features.batch import Batch
from lfekt.models.plus.past import Past

_INTERVALS, _COUNTS = len(buckets.INTERVAL), len(buckets.COUNT)
_SIZES = (_INTERVALS, _INTERVALS, len(buckets.ACCURACY), _COUNTS, _COUNTS, _COUNTS, 2 * _COUNTS)
_FIRST_ROWS = np.array([0, *accumulate(_SIZES[:-1])])
TABLE_SIZE = sum(_SIZES)
STAMPS = {"student": 4, "concept": 2, "exercise": 2}  # numbers that an answer leaves in each scope
_SECONDS = np.concatenate(([0, 0], buckets.INTERVAL.edges)).astype(np.int64)  # in each bucket, at least


def tries_before(keys: Array, position: Array) -> Array:
    """How many of the answers just before each were to the same exercise."""
    rows = np.arange(len(keys))
    new = (position == 0) | (keys != keys[rows - 1])
    tries: Array = rows - np.maximum.accumulate(rows * new)
    return tries


def _stamps(batch: Batch, past: Past) -> Array:
    """For each answer, itself included: answers so far, the clock, the exercise, and tries at it in a row."""
    key, seconds = batch.answers.columns["exercise_key"], _SECONDS[batch.answers.columns["interval"]]
    (count, clock, last_key, run), position = past.opening, past.position
    elapsed, tries = seconds.cumsum(), tries_before(key, position)
    elapsed -= (elapsed - seconds)[np.arange(len(batch)) - position]
    tries += run * ((tries == position) & (key == last_key))
    return np.array((count + position + 1, clock + elapsed, key, tries + 1)).T


def recency_rows(batch: Batch, past: Past) -> tuple[Array, Array]:
    """Seven rows of one table for each answer, and the tries in a row before it.

    The first row is the bucket of the time since the answer's concepts were met.
    """
    columns, stamps = batch.answers.columns, _stamps(batch, past)
    past.stamps("student", stamps)  # the next batch's opening
    met = past.stamps("concept", stamps[batch.link_answer, :2])
    met = np.maximum.reduceat(met, batch.answers.link_starts[:-1])  # the latest of its concepts
    tried = past.stamps("exercise", np.column_stack((stamps[:, 0], columns["correct"])))
    count, clock, timed = stamps[:, 0], stamps[:, 1], (columns["interval"] > 0) & (met[:, 0] > 0)
    then = np.array((np.ones_like(count), met[:, 0], tried[:, 0]))
    so_far, since_concept, since_exercise = buckets.COUNT(count - then) * (then > 0)
    away, last_try = buckets.INTERVAL(clock - met[:, 1]) * timed, 2 * since_exercise + tried[:, 1]
    own = columns["interval"], columns["accuracy"], columns["repeats"]
    rows = np.array((away, *own, so_far, since_concept, last_try), np.int64).T.copy()
    return rows + _FIRST_ROWS, stamps[:, 3] - 1
