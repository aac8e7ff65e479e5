"""Learners who learn, forget, take time and ask for hints."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lfekt.errors import LfektError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

DAY = 86_400
FIRST_DAY = 1_726_444_800  # 2024-09-16, in Unix seconds
GUESS, SLIP = 0.1, 0.04
STAY = 0.8  # the chance that the next exercise is on the same concept
BREAK = 0.08  # the chance that a session ends after an answer


@dataclass(frozen=True)
class _Course:
    """Exercise e belongs to concept e % K."""

    concept_difficulty: Floats  # (K,)
    difficulty: Floats  # (E,), about its concept's
    second: Integers  # (E,) another concept that it needs, or its own
    tagged: NDArray[np.bool_]  # (E,)

    def tags(self) -> pl.Series:
        count = len(self.concept_difficulty)
        lists = [
            sorted({str(exercise % count + 1), str(second + 1)}) if tagged else []
            for exercise, (second, tagged) in enumerate(zip(self.second, self.tagged, strict=True))
        ]
        return pl.Series(lists, dtype=pl.List(pl.String))


def simulate(
    students: int,
    seed: int = 0,
    *,
    exercises: int = 200,
    concepts: int = 20,
    answers: int = 80,
    multi_concept: float = 0.15,
    untagged: float = 0.03,
    half_life_days: float = 7.0,
) -> pl.DataFrame:
    """The interaction table of simulated learners, with the truth behind each answer.

    `answers` is the mean per student; `multi_concept` and `untagged` are shares of the exercises.
    `true_p` is the chance of a right answer. `true_skill`, from 0 to 1, is the student's command of the
    answer's concepts just before it, whatever the difficulty of the exercise.
    """
    if min(students, concepts, answers) < 1 or exercises < concepts:
        raise LfektError(
            "a simulation needs students, answers and concepts, and an exercise for each concept"
        )
    rng = np.random.default_rng(seed)
    own = np.arange(exercises) % concepts
    course = _Course(
        concept_difficulty=rng.normal(0, 0.5, concepts),
        difficulty=rng.normal(0, 0.8, exercises),
        second=np.where(rng.random(exercises) < multi_concept, rng.integers(concepts, size=exercises), own),
        tagged=rng.random(exercises) >= untagged,
    )
    spread = rng.lognormal(0, 0.5, students)
    lengths = np.maximum(np.rint(answers * spread / spread.mean()), min(3, answers)).astype(np.int64)
    steps = _practise(rng, course, lengths, half_life_days)
    return steps.select(
        pl.col("student").cast(pl.String),
        "order",
        (pl.col("exercise") + 1001).cast(pl.String),
        course.tags().gather(steps["exercise"]).alias("concepts"),
        pl.col("correct").cast(pl.Int8),
        (pl.col("start") * 1_000_000).cast(pl.Datetime("us", "UTC")),
        "answer_time",
        pl.col("hints").cast(pl.Int32),
        "true_p",
        "true_skill",
    ).sort("student", "order")


def _practise(rng: np.random.Generator, course: _Course, lengths: Integers, half_life: float) -> pl.DataFrame:
    """One step of the loop is one answer of every student who has any left."""
    students, concepts, exercises = len(lengths), len(course.concept_difficulty), len(course.difficulty)
    ability = rng.normal(-0.2, 0.7, (students, 1)) + rng.normal(0, 0.5, (students, concepts))
    ability -= course.concept_difficulty
    rate, pace = rng.lognormal(-2, 0.4, students), rng.normal(3, 0.3, students)
    learned, practised = np.zeros_like(ability), np.zeros_like(ability)
    clock = FIRST_DAY + rng.integers(14 * DAY, size=students)
    last = np.full((students, concepts), FIRST_DAY)
    topic = rng.integers(concepts, size=students)
    steps = []
    for order in range(lengths.max()):
        who = np.flatnonzero(lengths > order)
        n = len(who)
        topic[who] = np.where(rng.random(n) < STAY, topic[who], rng.integers(concepts, size=n))
        exercise = topic[who] + concepts * rng.integers((exercises - 1 - topic[who]) // concepts + 1)
        cells = who[:, None], np.stack([topic[who], course.second[exercise]], axis=1)  # (n, 2)

        # What was learned halves with time, more slowly the more it was practised.
        days = (clock[who, None] - last[cells]) / DAY
        kept = learned[cells] * 0.5 ** (days / (half_life * (1 + 0.1 * practised[cells])))
        skill = (ability[cells] + kept).mean(axis=1)
        margin = skill - course.difficulty[exercise]
        p = GUESS + (1 - GUESS - SLIP) * _sigmoid(1.3 * margin)
        correct = rng.random(n) < p
        hints = rng.binomial(3, 0.6 * _sigmoid(-margin)) * ~correct
        seconds = np.ceil(rng.lognormal(pace[who] - 0.25 * margin + 0.2 * hints, 0.4))
        columns = {"student": who + 1, "order": np.full(n, order), "exercise": exercise, "correct": correct}
        truth = {"true_p": p, "true_skill": _sigmoid(1.3 * skill)}
        steps.append(
            pl.DataFrame(columns | {"start": clock[who], "answer_time": seconds, "hints": hints} | truth)
        )

        gain = rate[who] * (0.7 + 0.3 * correct + 0.15 * hints)
        learned[cells] = kept + gain[:, None] * (3 - kept)
        practised[cells] += 1
        last[cells] = clock[who, None]
        pause = np.where(rng.random(n) < BREAK, rng.lognormal(np.log(2 * DAY), 1, n), rng.exponential(4, n))
        clock[who] += (seconds + np.ceil(pause)).astype(np.int64)
    return pl.concat(steps, rechunk=True)


def _sigmoid(x: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-x)))
