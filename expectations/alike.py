"""Signs that one outcome stands in several rows."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from lfekt.expectations.signs import CORRECT, EXAMPLES, NEGLIGIBLE, Sign, seconds
from lfekt.features.subsequences import previous_rows

SLIGHT = 0.05  # the share of answers below which late copies, which a model finds harder to use, only warn
# How alike honest repeats may be, as a correlation: in any log, and in one that has no others to show it.
USUAL_LIKENESS, MOST_LIKENESS = 0.25, 0.5
FAR = (10, 15, 20)  # rows apart: answers that have little in common but their student

_GAP, _ALIKE = pl.col("gap"), pl.col("earlier") == CORRECT


def _previous(rows: pl.DataFrame, key: pl.Expr) -> np.ndarray:
    student, keys = rows.select(pl.col("student").rle_id(), key.cast(pl.Int64).alias("key"))
    return previous_rows(student.to_numpy(), keys.to_numpy())


def _paired(rows: pl.DataFrame, key: pl.Expr) -> pl.DataFrame:
    """Each row that has one `before` it with the same student and key."""
    pairs = rows.with_columns(before=_previous(rows, key)).filter(pl.col("before") >= 0)
    before = rows[pairs["before"]]
    return pairs.select(
        "index",
        "before",
        "correct",
        earlier=before["correct"],
        gap=seconds(pl.col("time") - before["time"]).abs(),
        same_time_taken=pl.col("answer_time") == before["answer_time"],
        other_exercise=pl.col("exercise") != before["exercise"],
        other_concepts=pl.col("concepts") != before["concepts"],
    )


def _run(column: pl.Expr) -> pl.Expr:
    """A key for a value and the two before it."""
    return pl.struct(column, last=column.shift(), second=column.shift(2)).hash() % 2**32


def _likeness(pairs: pl.DataFrame) -> tuple[float, float]:
    """The chance of a right answer after a right one, less that after a wrong one; and its standard error."""
    sides = [pairs["correct"].filter(pairs["earlier"] == outcome) for outcome in (1, 0)]
    rates = [(float(side.sum()) + 0.5) / (len(side) + 1) for side in sides]
    variance = sum(rate * (1 - rate) / (len(side) + 1) for rate, side in zip(rates, sides, strict=True))
    return rates[0] - rates[1], math.sqrt(variance)


def _copied(pairs: pl.DataFrame, others: pl.DataFrame, answers: int) -> float:
    """The share of `pairs` that would have to be copies, for them to be so much more alike than `others`."""
    if len(pairs) < max(20, NEGLIGIBLE * answers):
        return 0.0
    (likeness, error), (usual, usual_error) = _likeness(pairs), _likeness(others)
    usual = (
        min(max(usual + usual_error, USUAL_LIKENESS), MOST_LIKENESS) if usual_error < 0.1 else MOST_LIKENESS
    )
    return (likeness - 2 * error - usual) / (1 - usual)


def _share_alike(pairs: pl.DataFrame) -> str:
    return f"{len(pairs.filter(_ALIKE)) / len(pairs):.0%} of them with the same outcome"


def _shown(rows: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    some = pairs.filter(_ALIKE).head(EXAMPLES // 2).select("before", "index")
    return rows[[index for pair in some.rows() for index in pair]]


def repeats(rows: pl.DataFrame, answers: int) -> Iterator[tuple[str, Sign]]:
    """Rows that are sent again, or written once for each concept."""
    exercise = pl.col("exercise").to_physical()
    pairs = _paired(rows, exercise)
    delay = min(pairs["gap"].filter(pairs["gap"] > 2).round().mode(), default=0)
    at_once, in_runs = "at the same time, or within two seconds", "after the same two exercises"
    untimed, adjacent = "in the next row, with no time", pl.col("index") - pl.col("before") == 1
    early = {
        at_once: _GAP <= 2,
        "within a minute": _GAP <= 60,
        untimed: adjacent & _GAP.is_null(),
        "in the next row": adjacent,
    }
    late = {
        f"{delay:,.0f} seconds later": (_GAP - delay).abs() <= 1,
        "with the same answer time": pl.col("same_time_taken"),
    }
    groups = {}
    if pairs["other_concepts"].any():  # then a student's nth tries under each concept are paired
        nth = pl.int_range(pl.len()).over("student", "exercise", "concepts")
        twins = _paired(rows, pl.struct(exercise, nth=nth).rank("dense")).filter("other_concepts")
        groups["under another concept"] = twins, pairs.clear()
    groups |= {
        how: (pairs.filter(kind), pairs.filter(~kind.fill_null(False)))
        for how, kind in (early | late).items()
    }
    groups |= {in_runs: (_paired(rows, _run(exercise)), pairs.clear()), "at any time": (pairs, pairs.clear())}
    for how, (some, others) in groups.items():
        measure = _copied(some, others, answers)
        if how in (
            at_once,
            untimed,
        ):  # a system may send again only its right answers, or only its wrong ones
            sides = [
                side for side in some.partition_by("earlier") if len(side) >= max(100, NEGLIGIBLE * answers)
            ]
            measure = max([measure, *(1.0 for side in sides if len(side.filter(~_ALIKE)) < len(side) / 200)])
        if measure > 0:
            gaps = some.filter(_ALIKE)["gap"]
            within = "all" if 2 * gaps.count() < len(gaps) else math.ceil(gaps.quantile(0.99) or 0)
            cause = f"{len(some):,} rows repeat an exercise {how}, {_share_alike(some)}"
            cure = f"Export each answer once, or keep the first of these: --set data.merge_repeats={within}"
            # In a part of a table, late copies may well be the only repeats.
            late_ones = (*late, in_runs, *["at any time"] * (answers > len(rows)))
            slight = how in late_ones and len(some) < SLIGHT * answers
            yield "copies" if slight else "repeats", Sign(measure, cause, cure, _shown(rows, some))


def neighbours(rows: pl.DataFrame, answers: int) -> Iterator[Sign]:
    """As when a quiz's result is copied to each question, or the exercise's column is really a concept."""
    pairs = _paired(rows, pl.col("order") * 0).filter("other_exercise")
    kin = _paired(rows, pl.col("concepts").to_physical()).filter("other_exercise")
    timed = _paired(rows, _run(pl.col("answer_time")))
    for how, (some, others) in {
        "at the same time": (pairs.filter(_GAP <= 1), pairs.filter(_GAP > 1)),
        "next to each other": (pairs, pairs.clear()),
        "of one concept": (kin, pairs.clear()),
        "with the same three answer times": (
            timed.filter("other_exercise", "same_time_taken"),
            pairs.clear(),
        ),
    }.items():
        if (measure := _copied(some, others, answers)) > 0:
            yield Sign(
                measure,
                f"{len(some):,} pairs of rows have different exercises {how}, {_share_alike(some)}",
                "Export each answer once, in order and with its own outcome or, if these rows are one "
                "answer, name the column that they share with --set data.columns.exercise=COLUMN",
                _shown(rows, some),
            )


def streaks(rows: pl.DataFrame) -> Iterator[Sign]:
    """Whatever sorted or smoothed the outcomes, they then run on for longer than any student's luck does."""
    surprise = CORRECT - (CORRECT.sum().over("exercise") + 10 * CORRECT.mean()) / (
        pl.len().over("exercise") + 10
    )
    rows = rows.with_columns(surprise=surprise)

    def apart(lag: int) -> pl.DataFrame:
        pairs = rows.select("index", "surprise", earlier=pl.col("surprise").shift(lag))
        ids = rows.select("student", "exercise")
        earlier = ids.shift(lag)
        return pairs.filter((ids["student"] == earlier["student"]) & (ids["exercise"] != earlier["exercise"]))

    def correlation(pairs: pl.DataFrame) -> float:
        return pairs.select(pl.corr("surprise", "earlier").fill_nan(0)).item() or 0.0

    near, far = apart(1), pl.concat(map(apart, FAR))
    if min(len(near), len(far)) >= 200 and (usual := max(correlation(far), 0)) < 1:
        runs = rows.with_columns(run=pl.struct("student", "correct").rle_id()).filter(correct=0)
        yield Sign(
            (correlation(near) - 2 / math.sqrt(len(near)) - usual) / (1 - usual),
            f"Outcomes come in streaks: their correlation is {correlation(near):.2f} from one row to the "
            f"next, and {usual:.2f} between rows far apart",
            "Export each answer's own outcome, in the order in which they were given and on one clock",
            runs.sort(pl.len().over("run"), descending=True, maintain_order=True),
        )


def twins(rows: pl.DataFrame) -> Iterator[Sign]:
    """A student who has two ids may be trained on under one, and tested under the other."""
    history = pl.struct("order", pl.col("exercise").to_physical(), "correct").hash().sum()
    students = rows.group_by("student", maintain_order=True).agg(
        pl.len(), pl.col("index").first(), right=CORRECT.sum(), history=history
    )
    # Others may be alike by chance.
    mixed = students.filter(pl.col("len") >= 30, pl.col("right").is_between(8, pl.col("len") - 8))
    if len(alike := mixed.filter(pl.col("history").is_duplicated()).sort("history", "index")):
        yield Sign(
            int(alike["len"].sum()) / len(rows),
            f"{len(alike):,} students have the very same exercises and outcomes as another",
            "Export each student under one id",
            rows[[first + at for first in alike["index"].head(2) for at in range(EXAMPLES // 2)]],
        )
