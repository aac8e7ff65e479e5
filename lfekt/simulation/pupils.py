"""How a simulated student answers, learns and forgets. Times are seconds, and skill is in logits."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from lfekt.features.answers import Array
from lfekt.kernels.numba.simd import kernel
from lfekt.simulation.courses import Course

GAINED, FRESH, LAST, STABILITY, QUIRK, MISSED = range(6)  # what is kept for a skill, and for an exercise
NOW, MOOD, WANDER, GUESSING, ANSWERS = range(5)  # and for the student as a whole


class Memory(NamedTuple):
    """What an answer leaves of a skill, or of the exercise itself."""

    rate: float  # the share of the way to `most` that a right answer goes
    from_errors: float  # and a wrong one, against that
    most: float
    sudden: float  # the share of the learning that comes all at once
    stability: float  # the time after which what was gained begins to fall, as a power
    decay: float
    spacing: float  # how much a late review adds to stability
    fresh: float  # a further gain, which is soon gone
    freshness: float


class Learners(NamedTuple):
    """Spreads are standard deviations."""

    level: float
    spread: float
    area_spread: float
    skill_spread: float
    problem_spread: float  # shared by the steps of one problem
    exercise_spread: float  # lasting, of a student on an exercise
    rate_spread: float
    mood: float  # of a sitting
    wander: float  # the spread of a state that moves with each answer
    wander_answers: float
    growth: float  # over a student's first hundreds of answers
    news: float  # of an exercise on one day, for everyone
    slip: float
    giving_up: float  # the chance of beginning to guess at speed, after a wrong answer
    returning: float
    pace: float  # the log of the usual seconds
    pace_noise: float
    slower_if_wrong: float
    slower_if_hard: float
    skill: Memory
    exercise: Memory


class Pupil(NamedTuple):
    """One of some `Learners`."""

    skills: Array
    exercises: Array
    state: Array
    rate: float
    growth: float
    pace: float
    giving_up: float


@kernel
def new_pupil(rng: Generator, course: Course, who: Learners, standing: float) -> Pupil:
    """`standing` is their ability, in standard deviations."""
    skills, exercises = np.zeros((len(course.area), 6)), np.zeros((len(course.skills), 6))
    areas = who.spread * standing + rng.normal(0, who.area_spread, course.area.max() + 1)
    skills[:, QUIRK] = areas[course.area] + rng.normal(0, who.skill_spread, len(skills))
    rate = np.exp(who.rate_spread * (0.6 * standing + 0.8 * rng.normal()))
    growth, pace = who.growth * rng.normal(1, 1), who.pace + rng.normal(0, 0.3)
    giving_up = who.giving_up * np.exp(rng.normal() - 0.6 * standing)
    return Pupil(skills, exercises, np.zeros(5), rate, growth, pace, giving_up)


@kernel
def sit_down(rng: Generator, who: Learners, pupil: Pupil, now: float) -> None:
    pupil.state[NOW], pupil.state[MOOD], pupil.state[GUESSING] = now, who.mood * rng.normal(), 0


@kernel
def _kept(state: Array, memory: Memory, now: float) -> float:
    return float((1 + (now - state[LAST]) / (memory.stability * (1 + state[STABILITY]))) ** -memory.decay)


@kernel
def recalled(state: Array, memory: Memory, now: float) -> float:
    if not state[LAST]:
        return 0.0
    fresh = state[FRESH] / (1 + (now - state[LAST]) / memory.freshness)
    return float(state[GAINED] * _kept(state, memory, now) + fresh)


@kernel
def _learn(rng: Generator, state: Array, memory: Memory, now: float, right: bool, rate: float) -> None:
    kept, effect = _kept(state, memory, now) if state[LAST] else 1.0, 1.0 if right else memory.from_errors
    share, gained = min(memory.rate * rate * effect, 1.0), state[GAINED] * (1 + kept) / 2
    share = memory.sudden * (rng.random() < share) + (1 - memory.sudden) * share
    fresh = state[FRESH] / (1 + (now - state[LAST]) / memory.freshness)
    state[GAINED], state[FRESH] = gained + share * (memory.most - gained), fresh / 2 + memory.fresh * effect
    state[STABILITY] += (1 + state[STABILITY]) * memory.spacing * (1 - kept) * (1 if right else 0.2)
    state[LAST], state[MISSED] = now, not right


@kernel
def command(course: Course, who: Learners, pupil: Pupil, exercise: int) -> float:
    """Of an exercise's skills, against its difficulty."""
    margin = who.level - course.difficulty[exercise]
    for skill in course.skills[exercise]:
        own = pupil.skills[skill]
        margin += (course.slope[exercise] * own[QUIRK] + recalled(own, who.skill, pupil.state[NOW])) / 2
    return float(margin)


@kernel
def noise(first: int, second: int) -> float:
    """The same for the same two numbers, with a spread of 1."""
    return float((np.sin(first * 12.9898 + second * 78.233) * 43758.5453 % 1 - 0.5) * 3.46)


@kernel
def answer(
    rng: Generator, course: Course, who: Learners, pupil: Pupil, exercise: int, helped: float, retry: bool
) -> tuple[bool, float, int]:
    """Whether it is right, its seconds and its hints. The pupil learns from it, and time moves on."""
    state, item, skills = pupil.state, pupil.exercises[exercise], course.skills[exercise]
    guessing, span = state[GUESSING], who.wander_answers
    state[WANDER] += who.wander * np.sqrt(2 / span) * rng.normal() - state[WANDER] / span
    margin = command(course, who, pupil, exercise) + recalled(item, who.exercise, state[NOW]) + item[QUIRK]
    margin += helped + state[MOOD] + state[WANDER] + pupil.growth * np.log1p(state[ANSWERS] / 50)
    known = (1 - who.slip) / (1 + np.exp(4 * guessing - margin))
    right = rng.random() < known + (1 - known) * course.guess[exercise]

    slower = who.slower_if_wrong * (0.5 - right) - who.slower_if_hard * min(max(margin, -1), 4)
    quicker = 1.6 * guessing + 0.7 * retry + 0.3 * (item[LAST] > 0)
    taken = 1 + rng.lognormal(pupil.pace + course.pace[exercise] + slower - quicker, who.pace_noise)
    hints = 0 if right else rng.binomial(3, 0.9 if guessing else 0.6 * (1 - known))

    now, effort = state[NOW] + taken, pupil.rate * (0.2 if guessing else 1.0)
    _learn(rng, item, who.exercise, now, right, effort)
    for skill in skills[: 0 if retry else 1 + (skills[0] != skills[1])]:
        _learn(rng, pupil.skills[skill], who.skill, now, right, effort)
    state[GUESSING] = rng.random() < (1 - who.returning if guessing else pupil.giving_up * (1 - 0.8 * right))
    state[NOW], state[ANSWERS] = now + rng.exponential(2), state[ANSWERS] + 1
    return right, taken, hints
