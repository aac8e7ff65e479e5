"""A wide family of simulated logs, each with its own course, learners, platform and way of recording."""

import numpy as np
import polars as pl

from lfekt.features.answers import Array
from lfekt.simulation.courses import Dice, draw_course, draw_tags
from lfekt.simulation.learners import DAY, FIRST_DAY
from lfekt.simulation.practice import COLUMNS, Platform, World, practise
from lfekt.simulation.pupils import Learners, Memory

MOST_ANSWERS = 60_000
SHARES_RIGHT = 0.2, 0.93  # a world outside them is drawn again


def draw_learners(dice: Dice, drilled: bool) -> Learners:
    even, wide = dice.even, dice.wide
    skill = Memory(
        rate=wide(0.05, 0.4) if drilled else wide(0.02, 0.35),
        from_errors=even(0.2, 1.3),
        most=even(0.5, 3.5, 0.7) if drilled else even(0, 3, 0.8),
        sudden=even(0, 1, 0.4),
        stability=wide(600, 100 * DAY),
        decay=even(0.05, 0.5),
        spacing=even(0, 3),
        fresh=even(0, 1.2 if drilled else 0.5, 0.6),
        freshness=wide(20, 3000),
    )
    exercise = Memory(
        rate=wide(0.1, 0.6),
        from_errors=even(0.2, 1.2),
        most=even(2, 6) if drilled else even(0, 4, 0.8),
        sudden=even(0, 0.6, 0.4),
        stability=wide(60, 10 * DAY),
        decay=even(0.1, 0.7),
        spacing=wide(0.5, 10),
        fresh=even(0.5, 4) if drilled else even(0, 2.5, 0.6),
        freshness=wide(5, 600),
    )
    return Learners(
        level=even(-3, 0.8) if drilled else even(-1.3, 1.6),
        spread=even(0.3, 1.2),
        area_spread=even(0, 0.6),
        skill_spread=wide(0.1, 1.1),
        problem_spread=even(0, 1),
        exercise_spread=even(0.2, 1.5),
        rate_spread=even(0, 0.6),
        mood=even(0, 0.6),
        wander=even(0, 0.7),
        wander_answers=wide(3, 300),
        growth=even(0, 0.3, 0.6),
        news=even(0, 0.5, 0.5),
        slip=wide(0.003, 0.08),
        giving_up=wide(0.003, 0.08, 0.7),
        returning=wide(0.07, 0.5),
        pace=even(1.8, 3) if drilled else even(2.3, 4),
        pace_noise=even(0.3, 1),
        slower_if_wrong=even(-0.2, 1),
        slower_if_hard=even(0.05, 0.3) if drilled else even(-0.05, 0.2),
        skill=skill,
        exercise=exercise,
    )


def _platform(dice: Dice, drilled: bool, length: float) -> Platform:
    even, wide = dice.even, dice.wide
    timetable = wide(0.2 * DAY, 10 * DAY, 0.15 if drilled else 0.5)
    return Platform(
        retry=even(0.1, 1, 0.25),
        retry_help=even(-0.3, 0.8),
        scaffold=float(dice.chance(0.35)),
        review=even(0.5, 0.92) if drilled else wide(0.01, 0.3, 0.5),
        review_lag=even(2.5, 9),
        review_choice=float(dice.count(1, 6)),
        retake=wide(0.02, 0.4, 0.5),
        visit=wide(2, 25),
        mastery=float(dice.count(2, 6)),
        target=even(0, 1.5),
        skip=wide(0.02, 0.5, 0.7),
        roam=0.0 if timetable else min(wide(0.03, 3, 0.7), 1),
        placement=even(0, 0.6, 0.2),
        sitting=wide(8, 150) if dice.chance(0.8) else length,
        pause=wide(0.1 * DAY, 10 * DAY),
        timetable=timetable,
        delay=wide(60, 3 * DAY),
        lateness=even(-0.1, 0.5),
    )


def _students(dice: Dice, count: int, length: float, how: Platform) -> tuple[Array, Array, Array]:
    """Each one's standing, first moment and number of answers. Classes differ, and begin together."""
    rng, together = dice.rng, how.timetable or dice.chance(0.3)
    classes = rng.integers(dice.count(1, 12), size=count) if together else np.arange(count)
    standing = rng.normal(size=count) + rng.normal(0, dice.even(0, 0.6), classes.max() + 1)[classes]
    standing += rng.normal(0, 0.12) * (standing**2 - 1)
    origins = DAY + dice.wide(DAY, 400 * DAY, 0.5 if how.timetable else 0.9) * rng.random(classes.max() + 1)
    spread = dice.even(0.1, 1.1)
    lengths = length * rng.lognormal(spread * (dice.even(-0.2, 0.5) * standing - spread / 2), spread)
    return standing, origins[classes], np.ceil(lengths).astype(int)


def _recorded(dice: Dice, rows: pl.DataFrame) -> pl.DataFrame:
    """With the clock, the times and the hints that a platform keeps, as the reader would give them."""
    start, taken, none = pl.col("start"), pl.col("answer_time"), pl.lit(None, pl.Float64)
    rows, end = rows.with_columns(end=start + taken), pl.col("end")
    if dice.chance(0.25):  # answers that are sent in together
        sent = pl.struct("student", "problem" if dice.chance(0.5) else "visit").rle_id()
        rows = rows.with_columns(start.min().over(sent), taken.mean().over(sent), end.max().over(sent))
    clocks = [
        {"start": start, "answer_time": taken},
        {"start": start, "answer_time": none},
        {"start": start, "answer_time": none, "end": end},
        {
            "start": end.shift().over("student"),
            "answer_time": taken if dice.chance(0.2) else none,
            "end": end,
        },
        {"start": none, "answer_time": taken if dice.chance(0.3) else none},
    ]
    columns = clocks[dice.rng.choice(len(clocks), p=[0.3, 0.2, 0.05, 0.3, 0.15])]
    times = pl.col(name for name in ("start", "end") if name in columns)
    hints = pl.col("hints") if dice.chance(0.15) else none
    rows = rows.select(pl.exclude("end", "hints", *columns), **columns, hints=hints.cast(pl.Int32))
    return rows.with_columns(
        ((times + FIRST_DAY).round() * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
    )


def _concepts(tags: Array) -> pl.Series:
    return pl.Series(tags).arr.to_list().list.filter(pl.element() >= 0).list.unique().list.sort()


def draw_world(seed: int | list[int]) -> pl.DataFrame:
    """An interaction table: from one student or one quiz to some hundreds of students over a year."""
    rng = np.random.default_rng(seed)
    dice, share = Dice(rng), 0.0
    while not SHARES_RIGHT[0] < share < SHARES_RIGHT[1]:
        length = dice.wide(6, 40) if dice.chance(0.2) else dice.wide(40, 1200)
        students = min(
            dice.count(1, 15) if dice.chance(0.15) else dice.count(15, 600), int(MOST_ANSWERS / length)
        )
        drilled = dice.chance(0.2)
        who, how = draw_learners(dice, drilled), _platform(dice, drilled, length)
        course = draw_course(dice, length * (1 - how.review), drilled)
        each = zip(*_students(dice, students, length, how), strict=True)
        histories = [practise(rng, World(course, who, how), *student) for student in each]
        answers = np.concatenate(histories)
        share = answers[:, COLUMNS.index("correct")].mean()
    rows = pl.DataFrame(answers, COLUMNS, orient="row").cast({"exercise": pl.Int64, "correct": pl.Int8})
    rows = _recorded(dice, rows.with_columns(student=np.arange(students).repeat([*map(len, histories)])))
    own_cards = drilled and dice.chance(0.35)
    exercise = (pl.col("exercise") + pl.col("student") * len(course.skills) * own_cards).cast(pl.String)
    tags = draw_tags(dice, course)
    return rows.select(
        pl.col("student").cast(pl.String).str.zfill(3),
        pl.int_range(pl.len()).over("student").alias("order"),
        exercise,
        pl.concat_list(exercise).alias("concepts")
        if tags is None
        else _concepts(tags).cast(pl.List(pl.String)).gather(rows["exercise"]).alias("concepts"),
        pl.col("^(correct|start|end|answer_time|hints)$"),
    )
