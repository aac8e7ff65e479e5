"""How long ago a student met an answer's concepts and its exercise, in answers and in time."""

from itertools import accumulate

import numpy as np

from lfekt import buckets
from lfekt.answers import Array
from lfekt.batching import Batch
from lfekt.models.base import State
from lfekt.models.following import Chains

_INTERVALS, _COUNTS = len(buckets.INTERVAL), len(buckets.COUNT)
_SIZES = (_INTERVALS, _INTERVALS, len(buckets.ACCURACY), _COUNTS, _COUNTS, _COUNTS, 2 * _COUNTS)
_FIRST_ROWS = np.array([0, *accumulate(_SIZES[:-1])])
ROWS = sum(_SIZES)
STAMPS = {"student": 4, "concept": 2, "exercise": 2}  # numbers that an answer leaves on each chain
_SECONDS = np.concatenate(([0, 0], buckets.INTERVAL.edges)).astype(np.int64)  # in each bucket, at least


def tries_before(keys: Array, position: Array) -> Array:
    """How many of the answers just before each were to the same exercise."""
    rows = np.arange(len(keys))
    new = (position == 0) | (keys != np.roll(keys, 1))
    tries: Array = rows - np.maximum.accumulate(rows * new)
    return tries


def _stamps(batch: Batch, linked: bool, before: State | None) -> Array:
    """For each answer, itself included: answers so far, the clock, the exercise, and tries at it in a row."""
    key, seconds = batch.answers.columns["exercise_key"], _SECONDS[batch.answers.columns["interval"]]
    count, clock, last_key, run = (0, 0, 0, 0) if before is None else before["student.stamps"][-1].tolist()
    stamps = np.empty((len(batch), 4), np.int64)
    if linked:
        elapsed, tries = seconds.cumsum(), tries_before(key, batch.position)
        stamps[:, 0] = count + batch.position + 1
        stamps[:, 1] = clock + elapsed - (elapsed - seconds)[batch.answers.starts[batch.sequence]]
        stamps[:, 3] = tries + 1 + run * ((tries == batch.position) & (key == last_key))
    else:
        stamps[:, 0], stamps[:, 1], stamps[:, 3] = count + 1, clock + seconds, 1 + run * (key == last_key)
    stamps[:, 2] = key
    return stamps


def history_rows(batch: Batch, chains: Chains, before: State | None) -> tuple[Array, Array]:
    """Seven rows of one table for each answer, and the tries in a row before it.

    The first row is the bucket of the time since the answer's concepts were met.
    """
    columns, stamps = batch.answers.columns, _stamps(batch, chains.student.linked, before)
    if before is not None:
        chains.student.last(stamps)
    met = chains.concept.last(stamps[batch.link_answer, :2])
    met = np.maximum.reduceat(met, batch.answers.link_starts[:-1])  # the latest of its concepts
    tried = chains.exercise.last(np.column_stack((stamps[:, 0], columns["correct"])))
    rows = np.empty((len(batch), len(_SIZES)), np.int64)
    rows[:, 4], rows[:, 5], rows[:, 6] = 1, met[:, 0], tried[:, 0]
    rows[:, 4:] = buckets.COUNT(stamps[:, :1] - rows[:, 4:]) * (rows[:, 4:] > 0)
    rows[:, 6] = 2 * rows[:, 6] + tried[:, 1]
    rows[:, 0] = buckets.INTERVAL(stamps[:, 1] - met[:, 1]) * ((columns["interval"] > 0) & (met[:, 0] > 0))
    rows[:, 1], rows[:, 2], rows[:, 3] = columns["interval"], columns["accuracy"], columns["repeats"]
    return rows + _FIRST_ROWS, stamps[:, 3] - 1
