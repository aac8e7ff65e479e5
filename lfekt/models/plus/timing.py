"""Real time: how long ago the student last answered in each scope, and how long that answer took."""

import numpy as np

from lfekt.features import levels
from lfekt.features.answers import Array
from lfekt.features.batch import Batch
from lfekt.models.plus.past import Past

SPANS = np.array([1, 10, 60, 600, 86_400, 864_000])  # seconds over which the views of a wait fall to 1/e
WAIT_VIEWS, PACE_VIEWS = 3 * (2 + len(SPANS)), 4
TIMES = {"student": 4, "concept": 1, "exercise": 1}  # numbers that an answer leaves in each scope
_FINE = 1e6  # which are whole, so fractions are kept in millionths


def views(batch: Batch, past: Past, usual_pace: Array) -> tuple[Array, Array]:
    """Of the waits, and of the last answer's pace. With no time of its own, it took until the next."""
    columns, counts = batch.answers.columns, batch.answers.link_counts
    clock, known = columns["clock"], columns["interval"] > 0
    taken = columns["seconds"] * (columns["answer_time"] > 0)
    own = np.array((clock, usual_pace * _FINE, taken * _FINE, 2.0 * columns["correct"] - 1), np.int64).T
    last = past.stamps("student", own, "times")
    on_concept = past.stamps("concept", own[batch.link_answer, :1], "times")
    then = np.concatenate((last[:, :1], on_concept, past.stamps("exercise", own[:, :1], "times")))[:, 0]
    rows = np.concatenate((np.arange(len(batch)), batch.link_answer, np.arange(len(batch))))
    met = known[rows] & (then > 0)
    waits = np.maximum(clock[rows] - then, 0) / 1e6 * met
    each = np.column_stack((met, np.log1p(waits) / 5, np.exp(waits[:, None] / -SPANS) * met[:, None]))
    scopes = slice(len(batch)), slice(len(batch), -len(batch)), slice(-len(batch), None)
    on_concepts = np.add.reduceat(each[scopes[1]], batch.answers.link_starts[:-1]) / counts[:, None]

    usable, pace = levels.pace(np.where(last[:, 2] > 0, last[:, 2] / _FINE, waits[scopes[0]]))
    slower = (pace - last[:, 1] / _FINE) * usable
    return (
        np.concatenate((each[scopes[0]], on_concepts, each[scopes[2]]), 1),
        np.array((slower, np.abs(slower), slower * last[:, 3], np.abs(slower) * last[:, 3])).T,
    )
