"""How a simulated platform leads one student through a course. Times are seconds."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from lfekt.features.answers import Array
from lfekt.kernels.numba.simd import kernel
from lfekt.simulation import pupils
from lfekt.simulation.courses import ADAPTIVE, IN_ORDER, SHUFFLED, UNTIL_MASTERED, Course
from lfekt.simulation.learners import DAY
from lfekt.simulation.pupils import ANSWERS, LAST, MISSED, NOW, QUIRK, WANDER, Learners, Pupil

COLUMNS = ("exercise", "correct", "start", "answer_time", "hints", "problem", "visit")
EXERCISE, PROBLEM, VISIT = map(COLUMNS.index, ("exercise", "problem", "visit"))
MOST_TRIES, FULL = 8, -1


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


class World(NamedTuple):
    course: Course
    who: Learners
    how: Platform


@kernel
def _to_review(rng: Generator, world: World, pupil: Pupil, past: Array) -> int:
    """An earlier problem."""
    chosen, most = 0, -np.inf
    for _ in range(int(world.how.review_choice)):
        row = past[-int(np.exp(rng.random() * min(world.how.review_lag, np.log(len(past) + 1))))]
        item = pupil.exercises[int(row[EXERCISE])]
        need = 2 * item[MISSED] - pupils.recalled(item, world.who.exercise, pupil.state[NOW]) + rng.normal()
        chosen, most = (int(row[PROBLEM]), need) if need > most else (chosen, most)
    return chosen


@kernel
def _adapt(rng: Generator, world: World, pupil: Pupil, problems: Array) -> None:
    """Put first the problem that seems nearest to the target."""
    course, who, how = world
    seeming = [
        pupils.command(course, who, pupil, course.first_step[each]) + rng.normal() for each in problems
    ]
    best = np.abs(np.array(seeming) - how.target).argmin()
    problems[0], problems[best] = problems[best], problems[0]


@kernel
def _solve(rng: Generator, world: World, pupil: Pupil, problem: int, run: int, out: Array) -> int:
    """Each step, with its retries. Returns the run of steps that were right at once, or FULL."""
    course, who, how = world
    shared, first = who.problem_spread * rng.normal(), course.first_step[problem]
    for exercise in range(first, course.first_step[problem + 1]):
        item = pupil.exercises[exercise]
        item[QUIRK] = item[QUIRK] if item[LAST] else who.exercise_spread * rng.normal()
        for tries in range(MOST_TRIES):
            row, start = int(pupil.state[ANSWERS]), pupil.state[NOW]
            if row == len(out):
                return FULL
            helped = shared + who.news * pupils.noise(problem, int(start / DAY)) + how.retry_help * tries
            right, taken, hints = pupils.answer(rng, course, who, pupil, exercise, helped, tries > 0)
            out[row, :VISIT] = float(exercise), 1.0 * right, start, taken, float(hints), float(problem)
            if right or rng.random() >= how.retry:
                break
        at_once = right and not tries
        run = run + 1 if at_once and (run or exercise == first) else 0
        if at_once and exercise == first and rng.random() < how.scaffold:
            break
    return run


@kernel
def _visit(rng: Generator, world: World, pupil: Pupil, unit: int, pause: float, out: Array) -> int:
    """A unit's problems, and reviews between them. Returns as `_solve` does."""
    course, who, how = world
    policy, problems = (
        course.policy[unit],
        np.arange(course.first_problem[unit], course.first_problem[unit + 1]),
    )
    draws = np.log(rng.exponential(1, len(problems))) - course.favour[problems]
    problems, wanted = problems if policy == IN_ORDER else problems[draws.argsort()], float(len(problems))
    if policy > SHUFFLED:
        wanted = min(wanted, 1 + how.visit * rng.exponential() * (1 + 2 * (policy == UNTIL_MASTERED)))
    done = run = 0
    while done < wanted and not (policy == UNTIL_MASTERED and run >= how.mastery):
        if pupil.state[ANSWERS] and rng.random() < how.review:
            problem = _to_review(rng, world, pupil, out[: int(pupil.state[ANSWERS])])
        else:
            if policy == ADAPTIVE:
                _adapt(rng, world, pupil, problems[done : done + 6])
            problem, done = problems[done], done + 1
        run = _solve(rng, world, pupil, problem, run, out)
        if run == FULL:
            break
        pupil.state[NOW] += rng.lognormal(1, 1.3)
        if rng.random() * how.sitting < course.first_step[problem + 1] - course.first_step[problem]:
            pupils.sit_down(rng, who, pupil, pupil.state[NOW] + pause * rng.lognormal(0, 1))
    return run


@kernel
def practise(rng: Generator, world: World, standing: float, origin: float, most: int) -> Array:
    """Rows of COLUMNS, from the time `origin`: `most` of them, unless the course ends first."""
    course, who, how = world
    pupil, out = pupils.new_pupil(rng, course, who, standing), np.zeros((most, len(COLUMNS)))
    lateness, pause = np.exp(0.7 * rng.normal() - how.lateness * standing), how.pause * rng.lognormal(0, 0.7)
    pupil.state[WANDER], units, count = who.wander * rng.normal(), len(course.policy), 0
    unit = int(units * how.placement / (1 + np.exp(-standing)))
    while count < most and unit < units:
        opening = origin + unit * how.timetable + how.delay * lateness * rng.exponential()
        if opening > pupil.state[NOW] and (how.timetable or not count):
            pupils.sit_down(rng, who, pupil, opening)
        run = _visit(rng, world, pupil, unit, pause, out)
        out[count : int(pupil.state[ANSWERS]), VISIT] = count
        count = int(pupil.state[ANSWERS])
        if run == FULL:
            break
        if rng.random() < how.roam:
            unit = int(units * rng.random() ** 1.5)
        elif rng.random() >= how.retake * (1.5 if run < 2 else 0.5):
            unit += rng.geometric(1 - how.skip)
            unit = unit if how.timetable else unit % units
    return out[:count]
