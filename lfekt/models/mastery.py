"""Mastery: a filter over any model's predictions, for each student and concept. See docs/mastery.md."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lfekt.features import levels
from lfekt.features.answers import Answers, Array
from lfekt.features.difficulty import PRIOR_ANSWERS, Difficulty
from lfekt.features.subsequences import previous_rows

DAY = 86_400_000_000  # microseconds
SKILL, STUDENT = 5, 3  # numbers that are kept for a concept, and for the student
USUAL_RATE = 0.7  # of right answers, where nothing is known
FITTED_ON = 40_000  # about so many answers of a part
FIRMNESS, STEPS = 100.0, 6  # of a fit: the precision of the prior about the defaults, and Newton's steps

# The variance of the logit: the least, what is added before any answer, and what each answer does to that;
# and what idle days add, by their logarithm. Chosen on simulated learners.
SURE, UNSURE, TELLING, WIDENING = 0.31, 0.34, 0.2, 0.03
Z90 = 1.645
SECURE_OVER, NEEDY_UNDER = 0.7, 0.8  # where the whole interval must lie
ENOUGH_ANSWERS = 3
LEVELS = ("too early", "needs work", "getting there", "secure")
TOO_EARLY, NEEDS_WORK, GETTING_THERE, SECURE = range(4)
STUCK_ANSWERS, STUCK_EVIDENCE, STUCK_DAYS = 10, 5, 30


@cache
def loops() -> Any:
    import lfekt.kernels.numba.mastery

    return lfekt.kernels.numba.mastery


class Constants(NamedTuple):
    """Fitted to each log. These defaults are from the validation students of six public ones."""

    offset: float = -0.41  # this and the next give a concept's starting point, from its rate of right answers
    slope: float = 0.97
    transfer: float = 0.81  # of the student's general standing
    wander: float = 0.03  # the least step of that standing
    exercise: float = 0.68  # the weight of an exercise's own ease
    trust: float = 0.46  # in the model's prediction
    model_slope: float = 0.73
    model_offset: float = 0.02
    gain: float = 0.43
    slowing: float = 0.01
    retry: float = 0.25
    learning: float = 0.15
    fading: float = 0.03


class Evidence(NamedTuple):
    """Some histories."""

    starts: Array  # of each history, among the answers
    links: Array  # of each answer, among the links
    slot: Array  # for each link: its row of `skills`, and its concept's logit
    base: Array
    correct: Array  # for each answer
    first: Array  # whether the student has not tried the exercise before
    ease: Array  # the logit of its exercise
    logit: Array  # the model's
    day: Array  # 0 if unknown

    @classmethod
    def of(cls, answers: Answers, p: Array, base: Array, day: Array, slot: Array, first: Array) -> "Evidence":
        columns = answers.columns
        ease = np.add.reduceat(base, answers.link_starts[:-1]) / answers.link_counts
        if "statistics" in columns:
            live = columns["statistics"]
            ease = np.where(live[:, levels.SUPPORT] > 0, levels.total(live, levels.EFFECT), ease)
        ease = np.where(columns["support"] > 0, logit(1 - columns["difficulty"]), ease)
        whole = (np.array(each, np.int64) for each in (answers.starts, answers.link_starts, slot))
        return cls(
            *whole,
            *(np.array(each, float) for each in (base, columns["correct"], first, ease, logit(p), day)),
        )

    @classmethod
    def of_whole(cls, answers: Answers, p: Array, base: Array, day: Array) -> "Evidence":
        """Slots are in the order of the students, and then of the concepts' keys."""
        students = answers.students()
        pairs = students.repeat(answers.link_counts) << 32 | answers.links["concept_keys"]
        first = previous_rows(students, answers.columns["exercise_key"]) < 0
        return cls.of(answers, p, base, day, np.unique(pairs, return_inverse=True)[1], first)


class Followed(NamedTuple):
    skills: Array
    students: Array
    before: Array  # mastery as a logit, for each link
    after: Array


class Judged(NamedTuple):
    mastery: Array
    low: Array
    high: Array
    level: Array  # a place in LEVELS
    stuck: Array
    idle_days: Array
    faded: Array  # the mastery that they have taken


def logit(p: Any) -> Array:
    held = np.clip(np.asarray(p, float), 1e-4, 1 - 1e-4)
    found: Array = np.log(held / (1 - held))
    return found


def chance(logits: Array) -> Array:
    found: Array = 1 / (1 + np.exp(-logits))
    return found


def concept_logits(difficulty: Difficulty) -> Array:
    """By key. Row 0, for an unknown concept, has the log's."""
    answers, right = difficulty.by_concept
    overall = (right.sum() + 2 * USUAL_RATE) / (answers.sum() + 2)
    return logit((right + PRIOR_ANSWERS * overall) / (answers + PRIOR_ANSWERS))


def follow(
    constants: Constants, evidence: Evidence, skills: Array | None = None, students: Array | None = None
) -> Followed:
    """`skills` and `students` are changed in place. By default they have no answer behind them."""
    found = Followed(
        np.zeros((evidence.slot.max() + 1, SKILL)) if skills is None else skills,
        np.zeros((len(evidence.starts) - 1, STUDENT)) if students is None else students,
        *np.empty((2, len(evidence.slot))),
    )
    loops().follow(constants, evidence, *found)
    return found


def judge(
    constants: Constants, skills: Array, students: Array, base: Array, answers: Array, at: int | None
) -> Judged:
    """With a row for each pair of a student and a concept. `at` is by default the student's last answer."""
    own, (fresh, now) = loops(), np.empty((2, len(skills)))
    general, last, evidence = (
        students[:, own.GENERAL].copy(),
        skills[:, own.LAST].copy(),
        skills[:, own.EVIDENCE],
    )
    day = np.maximum(students[:, own.NOW], (at or 0) / DAY)
    own.values(constants, skills, general, base, last, fresh)
    own.values(constants, skills, general, base, day, now)
    idle, variance = np.maximum(day - last, 0) * (last > 0), SURE + UNSURE / (1 + TELLING * evidence)
    # Time only takes away, so it lowers the bottom of the interval and leaves the top.
    low, high = (
        chance(now - Z90 * np.sqrt(variance + WIDENING * np.log1p(idle))),
        chance(fresh + Z90 * np.sqrt(variance)),
    )
    level = np.select(
        [answers < ENOUGH_ANSWERS, high < NEEDY_UNDER, low >= SECURE_OVER],
        [TOO_EARLY, NEEDS_WORK, SECURE],
        GETTING_THERE,
    )
    recent = skills[:, own.RECENT].astype(np.int64)
    failing = (np.bitwise_count(recent) <= 3) & (np.bitwise_count(recent % 32) <= 1) & (level == NEEDS_WORK)
    moved_on = (last > 0) & (students[:, own.NOW] - last >= STUCK_DAYS)
    stuck = failing & (answers >= STUCK_ANSWERS) & (evidence >= STUCK_EVIDENCE) & ~moved_on
    return Judged(chance(now), low, high, level, stuck, idle, chance(fresh) - chance(now))


def fit(parts: list[Evidence]) -> Constants:
    """By Gauss-Newton, to the log loss on first tries: each is foretold by the mastery before it."""
    counts = [np.diff(each.links) for each in parts]
    first = np.concatenate([each.first.repeat(count) for each, count in zip(parts, counts, strict=True)]) > 0
    correct = np.concatenate([each.correct.repeat(count) for each, count in zip(parts, counts, strict=True)])[
        first
    ]

    def logits(values: Array) -> Array:
        return np.concatenate([follow(Constants(*values.tolist()), each).before for each in parts])[first]

    values = usual = np.array(Constants())
    unit = np.eye(len(usual))
    for _ in range(STEPS):
        p = chance(here := logits(values))
        slopes = np.stack([logits(values + 0.01 * each) - here for each in unit]) / 0.01
        curvature = slopes * (p * (1 - p)) @ slopes.T + FIRMNESS * unit
        values = values + 0.7 * np.linalg.solve(
            curvature, slopes @ (correct - p) - FIRMNESS * (values - usual)
        )
    return Constants(*(values if np.isfinite(values).all() else usual).tolist())
