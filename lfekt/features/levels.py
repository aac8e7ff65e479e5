"""What a model is shown of the exercise statistics: a few views of each level.

Levels run from the whole log down to one exercise. At each, the effect on the odds of a right answer is the
Mantel-Haenszel estimate against the students' abilities, shrunk toward the level above.
"""

from typing import NamedTuple

import numpy as np

from lfekt.features.answers import Array

MEMORIES = np.array([3600e6, 7 * 86400e6])  # microseconds over which the latest answers fade to 1/e
LONGEST_PACE = 1800.0  # seconds: an answer that seems to take longer holds a break

# What a level adds to the logit; the log of its answers; what it adds to the usual pace; how able its
# students were; and for each memory, how far the latest answers differ and how many they are.
EFFECT, SUPPORT, PACE, ABILITY, LATEST = range(5)
BRIEF, FULL = PACE, LATEST + 2 * len(MEMORIES)


class Level(NamedTuple):
    above: int
    weight: float  # of the level above, in answers
    views: int  # it has the first so many


LOG, CONCEPT, SET, STEP, TRAIL, EXERCISE, SEQUEL, HABIT, AGAIN = range(9)
LEVELS = (
    Level(LOG, 4.0, FULL),
    Level(LOG, 4.0, FULL),
    Level(CONCEPT, 4.0, LATEST),  # the set of an answer's concepts
    Level(SET, 4.0, BRIEF),  # that set, after the student's last set and outcome
    Level(STEP, 4.0, BRIEF),  # that set, after their last three
    Level(TRAIL, 1.6, FULL),
    Level(EXERCISE, 3.0, BRIEF),  # the exercise, after the last exercise and outcome
    Level(LOG, 4.0, BRIEF),  # any exercise, for a student who stands as this one does
    Level(HABIT, 4.0, BRIEF),  # the exercise met again, after the last outcome on it
)
TRAILS = (STEP, TRAIL, SEQUEL)
LEVEL_OF = np.arange(len(LEVELS)).repeat([level.views for level in LEVELS])  # each column's
VIEW_OF = np.concatenate([np.arange(level.views) for level in LEVELS])
_STEPS = {view: np.flatnonzero((view == VIEW_OF) & (LEVEL_OF <= EXERCISE)) for view in (EFFECT, PACE)}


def total(described: Array, view: int) -> Array:
    """The logit of a typical student, or the usual pace: that view, added up down to the exercise."""
    found: Array = described[:, _STEPS[view]].sum(1)
    return found


def pace(seconds: Array) -> tuple[Array, Array]:
    """Which of some answers' times are usable, and their logarithms, about zero for twenty seconds."""
    usable = (seconds > 0) & (seconds < LONGEST_PACE)
    return usable, np.where(usable, np.log1p(np.abs(seconds)) - 3, 0)
