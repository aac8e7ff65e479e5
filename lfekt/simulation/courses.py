"""Courses drawn at random. A course is units, a unit problems, and a problem steps: the exercises."""

from typing import NamedTuple

import numpy as np

from lfekt.features.answers import Array, offsets, ranges

# How a unit's problems are put to a student.
IN_ORDER, SHUFFLED, UNTIL_MASTERED, AT_RANDOM, ADAPTIVE = range(5)
MOST_EXERCISES = 30_000


class Dice:
    """The kinds of range from which a world's traits are drawn."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def chance(self, p: float) -> bool:
        return self.rng.random() < p

    def even(self, low: float, high: float, often: float = 1) -> float:
        """A trait that only some worlds have is 0 in the others."""
        return self.rng.uniform(low, high) * self.chance(often)

    def wide(self, low: float, high: float, often: float = 1) -> float:
        """Even in its logarithm."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high)))) * self.chance(often)

    def count(self, low: float, high: float) -> int:
        return int(self.wide(low, high + 1))


class Course(NamedTuple):
    policy: Array  # of each unit
    first_problem: Array  # of each unit, and one more
    first_step: Array  # of each problem, likewise
    favour: Array  # the log of how often each is chosen
    skills: Array  # (exercises, 2): the second is the first again, unless it needs two
    area: Array  # of each skill
    difficulty: Array  # this and the rest: of each exercise
    slope: Array
    guess: Array
    pace: Array


def draw_course(dice: Dice, length: float, drilled: bool) -> Course:
    """For students who each meet about `length` exercises. Those that are `drilled` mostly have one step."""
    rng = dice.rng
    policies = rng.choice(5, 2, p=[0.3, 0.12, 0.2, 0.26, 0.12])
    steps, fixed = 1 + dice.wide(0.5, 8, 0.1 if drilled else 0.45), policies[0] <= SHUFFLED
    visit = dice.wide(2, 25) / steps**0.5
    units = int(np.clip(length / (visit * steps) * dice.wide(0.7, 2 if fixed else 6), 1, 400))
    policy = policies[(rng.random(units) < dice.even(0, 0.5, 0.35)).astype(int)]
    pool = np.where(policy <= SHUFFLED, 1, dice.wide(1, 2 if drilled else 40)) * visit
    pool = np.minimum(pool * rng.lognormal(0, 0.5, units), MOST_EXERCISES / units / steps)
    problems = np.ceil(pool).astype(np.int64)
    unit = np.arange(units).repeat(problems)

    # The problems of a unit are instances of a few patterns, or each is its own.
    patterns = np.minimum(problems, dice.count(1, 4) if dice.chance(0.35) else problems)
    pattern = offsets(patterns)[unit] + ranges(problems * 0, problems) % patterns[unit]
    sizes = 1 + rng.poisson((steps - 1) * rng.lognormal(-0.2, 0.6, patterns.sum()))
    step = ranges(offsets(sizes)[pattern], sizes[pattern])

    count = int(np.clip(units * dice.wide(0.2, 5), dice.count(1, 20), 300))
    of_pattern = _nearby(dice, np.arange(units).repeat(patterns) * count // units, count)
    skills = _nearby(dice, of_pattern.repeat(sizes), count) if dice.chance(0.6) else of_pattern.repeat(sizes)
    second = np.where(
        rng.random(len(skills)) < dice.even(0.05, 0.7, 0.5), _nearby(dice, skills, count), skills
    )
    skills = np.column_stack((skills, second))[step]
    problem, place = np.arange(len(unit)).repeat(sizes[pattern]), ranges(pattern * 0, sizes[pattern])

    def varied(*spreads: float) -> Array:
        """By skill, unit, problem, step of a pattern, and exercise."""
        groups = skills[:, 0], unit[problem], problem, step, np.arange(len(step))
        parts = [rng.normal(0, sd, ids.max() + 1)[ids] for sd, ids in zip(spreads, groups, strict=True)]
        return np.array(sum(parts))

    spreads = [dice.even(*span) for span in ((0, 1), (0, 0.6), (0, 0.5), (0.2, 1.3), (0.1, 0.8))]
    trend = rng.normal(0, 0.5) * (unit[problem] / units - 0.5) + rng.normal(0, 0.5) * (place > 0)
    choices = rng.random(len(step)) < rng.choice([0, rng.random(), 1])
    return Course(
        policy,
        offsets(problems),
        offsets(sizes[pattern]),
        rng.normal(0, dice.even(0.5, 2.5, 0.6), len(unit)),
        skills,
        rng.integers(dice.count(1, 8), size=count)
        if dice.chance(0.4)
        else np.arange(count) // dice.count(2, 20),
        varied(*spreads) + trend,
        np.exp(varied(0.1, 0.1, 0, 0, dice.even(0, 0.4))),
        np.where(choices, dice.even(0.08, 0.3), dice.even(0, 0.03)),
        varied(0.3, 0.2, 0.2, dice.even(0.1, 0.6), 0.2),
    )


def _nearby(dice: Dice, skills: Array, count: int) -> Array:
    """The same skills, a few neighbouring ones, or any."""
    found: Array = (skills + dice.rng.integers(dice.rng.choice([1, 2, 5, count]), size=len(skills))) % count
    return found


def draw_tags(dice: Dice, course: Course) -> Array | None:
    """(exercises, 3) concepts, or -1, as a log gives them: at best the skills. None if it has none."""
    rng, skills, count = dice.rng, course.skills, len(course.area)
    if dice.chance(0.17):
        return None
    tags = np.column_stack((skills, count + course.area[skills[:, 0]]))
    tags[:, :2] //= dice.count(2, 10) if dice.chance(0.25) else 1
    tags[:, 1:] = np.where([dice.chance(0.7), dice.chance(0.2)], tags[:, 1:], -1)
    astray = rng.random(len(tags)) < dice.even(0, 0.7, 0.4)
    tags[astray, 0] = rng.integers(count, size=astray.sum())
    tags[rng.random(len(tags)) < dice.wide(0.02, 2, 0.2)] = -1
    return tags
