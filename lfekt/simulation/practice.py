"""One simulated student's way through a course. Times are seconds, and skill is in logits."""

from typing import NamedTuple

import numpy as np

from lfekt.features.answers import Array
from lfekt.kernels.numba.simd import kernel
from lfekt.simulation.courses import ADAPTIVE, IN_ORDER, SHUFFLED, UNTIL_MASTERED, Course

DAY = 86_400.0
COLUMNS = ("exercise", "correct", "start", "answer_time", "hints", "problem", "visit")
GAINED, FRESH, LAST, STABILITY, QUIRK, MISSED = range(6)  # what is kept for a skill, and for an exercise
MOST_TRIES = 8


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


class Platform(NamedTuple):
    """Most are chances."""

    retry: float  # of the same exercise, after a wrong answer
    retry_help: float
    scaffold: float  # that a problem's later steps are shown only after a wrong first
    review: float  # that a problem is an earlier one
    review_lag: float  # the log of the most answers back
    review_choice: float  # earlier problems of which the one most in need is taken
    retake: float  # of a unit
    visit: float  # problems at a time, where a unit does not set them
    mastery: float  # right answers in a row
    target: float  # the logit that adaptive choice aims at
    skip: float  # of a unit
    roam: float  # that the next unit is any one
    placement: float  # how far along the course an abler student begins
    sitting: float  # answers in one
    pause: float  # between sittings
    timetable: float  # between the openings of units; 0 if students go at their own pace
    delay: float  # after an opening
    lateness: float  # how much later the less able come


@kernel
def _kept(state: Array, memory: Memory, now: float) -> float:
    return float((1 + (now - state[LAST]) / (memory.stability * (1 + state[STABILITY]))) ** -memory.decay)


@kernel
def _recalled(state: Array, memory: Memory, now: float) -> float:
    if not state[LAST]:
        return 0.0
    fresh = state[FRESH] / (1 + (now - state[LAST]) / memory.freshness)
    return float(state[GAINED] * _kept(state, memory, now) + fresh)


@kernel
def _learn(
    rng: np.random.Generator, state: Array, memory: Memory, now: float, right: bool, rate: float
) -> None:
    kept, effect = _kept(state, memory, now) if state[LAST] else 1.0, 1.0 if right else memory.from_errors
    share, gained = min(memory.rate * rate * effect, 1.0), state[GAINED] * (1 + kept) / 2
    share = memory.sudden * (rng.random() < share) + (1 - memory.sudden) * share
    fresh = state[FRESH] / (1 + (now - state[LAST]) / memory.freshness)
    state[GAINED], state[FRESH] = gained + share * (memory.most - gained), fresh / 2 + memory.fresh * effect
    state[STABILITY] += (1 + state[STABILITY]) * memory.spacing * (1 - kept) * (1 if right else 0.2)
    state[LAST], state[MISSED] = now, not right


@kernel
def _margin(course: Course, who: Learners, skills: Array, exercise: int, now: float) -> float:
    margin = who.level - course.difficulty[exercise]
    for skill in course.skills[exercise]:
        margin += (
            course.slope[exercise] * skills[skill, QUIRK] + _recalled(skills[skill], who.skill, now)
        ) / 2
    return float(margin)


@kernel
def _reviewed(
    rng: np.random.Generator, how: Platform, who: Learners, past: Array, items: Array, now: float
) -> int:
    """The row of an earlier answer whose problem is put again."""
    chosen, most = 0, -np.inf
    for _ in range(int(how.review_choice)):
        row = len(past) - int(np.exp(rng.random() * min(how.review_lag, np.log(len(past) + 1))))
        item = items[int(past[row, 0])]
        need = 2 * item[MISSED] - _recalled(item, who.exercise, now) + rng.normal()
        chosen, most = (row, need) if need > most else (chosen, most)
    return chosen


@kernel
def _noise(first: int, second: int) -> float:
    """The same for the same two numbers, with a spread of 1."""
    return float((np.sin(first * 12.9898 + second * 78.233) * 43758.5453 % 1 - 0.5) * 3.46)


@kernel
def practise(
    rng: np.random.Generator,
    course: Course,
    who: Learners,
    how: Platform,
    standing: float,
    origin: float,
    out: Array,
) -> int:
    """Fill rows of `out` with COLUMNS, from the time `origin`. Returns how many: a course may end first.

    `standing` is the student's ability, in standard deviations.
    """
    units = len(course.policy)
    skills, items = np.zeros((len(course.area), 6)), np.zeros((len(course.skills), 6))
    areas = who.spread * standing + rng.normal(0, who.area_spread, course.area.max() + 1)
    skills[:, QUIRK] = areas[course.area] + rng.normal(0, who.skill_spread, len(skills))
    rate, growth = (
        np.exp(who.rate_spread * (0.6 * standing + 0.8 * rng.normal())),
        who.growth * rng.normal(1, 1),
    )
    pace, giving_up = who.pace + rng.normal(0, 0.3), who.giving_up * np.exp(rng.normal() - 0.6 * standing)
    lateness, pause = np.exp(0.7 * rng.normal() - how.lateness * standing), how.pause * rng.lognormal(0, 0.7)
    now, mood, wander, guessing, count, visits = origin, 0.0, who.wander * rng.normal(), False, 0, 0
    unit = int(units * how.placement / (1 + np.exp(-standing)))

    while count < len(out) and unit < units:
        opening = origin + unit * how.timetable + how.delay * lateness * rng.exponential()
        if opening > now and (how.timetable or not count):
            now, mood, guessing = opening, who.mood * rng.normal(), False
        policy, first = course.policy[unit], course.first_problem[unit]
        size, run, visits = course.first_problem[unit + 1] - first, 0, visits + 1
        draws = np.log(rng.exponential(1, size)) - course.favour[first : first + size]
        order = first + (np.arange(size) if policy == IN_ORDER else draws.argsort())
        wanted = (
            size
            if policy <= SHUFFLED
            else 1 + how.visit * rng.exponential() * (1 + 2 * (policy == UNTIL_MASTERED))
        )
        done = 0
        while done < min(wanted, size) and not (policy == UNTIL_MASTERED and run >= how.mastery):
            if count and rng.random() < how.review:
                problem = int(out[_reviewed(rng, how, who, out[:count], items, now), 5])
            else:
                if policy == ADAPTIVE:
                    near = order[done : done + 6]
                    misses = [
                        abs(
                            _margin(course, who, skills, course.first_step[each], now)
                            + rng.normal()
                            - how.target
                        )
                        for each in near
                    ]
                    best = np.argmin(np.array(misses))
                    near[0], near[best] = near[best], near[0]
                problem, done = order[done], done + 1
            shared, steps = who.problem_spread * rng.normal(), course.first_step[problem : problem + 2]
            for exercise in range(steps[0], steps[1]):
                item, at_once = items[exercise], False
                item[QUIRK] = item[QUIRK] if item[LAST] else who.exercise_spread * rng.normal()
                for tries in range(MOST_TRIES):
                    if count == len(out):
                        return count
                    wander += (
                        who.wander * np.sqrt(2 / who.wander_answers) * rng.normal()
                        - wander / who.wander_answers
                    )
                    margin = _margin(course, who, skills, exercise, now) + _recalled(item, who.exercise, now)
                    margin += item[QUIRK] + shared + mood + wander + growth * np.log1p(count / 50)
                    margin += who.news * _noise(problem, int(now / DAY)) + how.retry_help * tries
                    known = (1 - who.slip) / (1 + np.exp(4 * guessing - margin))
                    right = rng.random() < known + (1 - known) * course.guess[exercise]
                    slower = who.slower_if_wrong * (0.5 - right) - who.slower_if_hard * min(
                        max(margin, -1), 4
                    )
                    quicker = 1.6 * guessing + 0.7 * (tries > 0) + 0.3 * (item[LAST] > 0)
                    taken = 1 + rng.lognormal(pace + course.pace[exercise] + slower - quicker, who.pace_noise)
                    hints = 0 if right else rng.binomial(3, 0.9 if guessing else 0.6 * (1 - known))
                    for column, value in enumerate((exercise * 1.0, right * 1.0, now, taken, hints * 1.0)):
                        out[count, column] = value
                    out[count, 5], out[count, 6] = problem, visits
                    count, now, effort = count + 1, now + taken, rate * (0.2 if guessing else 1.0)
                    _learn(rng, item, who.exercise, now, right, effort)
                    for place, skill in enumerate(course.skills[exercise]):
                        if not tries and not (place and skill == course.skills[exercise, 0]):
                            _learn(rng, skills[skill], who.skill, now, right, effort)
                    guessing = rng.random() < (
                        1 - who.returning if guessing else giving_up * (1 - 0.8 * right)
                    )
                    at_once, now = at_once or (right and not tries), now + rng.exponential(2)
                    if right or rng.random() >= how.retry:
                        break
                run = run + 1 if at_once and (run or exercise == steps[0]) else 0
                if at_once and exercise == steps[0] and rng.random() < how.scaffold:
                    break
            now += rng.lognormal(1, 1.3)
            if rng.random() * how.sitting < steps[1] - steps[0]:
                now, mood, guessing = now + pause * rng.lognormal(0, 1), who.mood * rng.normal(), False
        if rng.random() < how.roam:
            unit = int(units * rng.random() ** 1.5)
        elif rng.random() >= how.retake * (1.5 if run < 2 else 0.5):
            unit += rng.geometric(1 - how.skip)
            unit = unit if how.timetable else unit % units
    return count
