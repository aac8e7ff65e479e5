"""Signs that a table would show a model the outcomes that it is to predict.

Each measure is taken at the low end of its interval, so that a small log does not fail by chance.
"""

import math
import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from lfekt.data.reading import clock_of
from lfekt.evaluation.metrics import auc
from lfekt.features.subsequences import previous_rows
from lfekt.settings import DataSettings

EXAMPLES = 4
# The shares of all answers below which a pattern cannot move a score; and below which late copies, which a
# model finds harder to use, are only warned of.
NEGLIGIBLE, SLIGHT = 0.005, 0.05
# How alike honest repeats may be, as a correlation: in any log, and in one that has no others to show it.
USUAL_LIKENESS, MOST_LIKENESS = 0.25, 0.5

_CORRECT, _GAP = pl.col("correct"), pl.col("gap")
_ALIKE = pl.col("earlier") == _CORRECT


class Sign(NamedTuple):
    measure: float
    cause: str = ""
    cure: str = ""
    rows: pl.DataFrame | None = None  # that show it

    def examples(self) -> list[dict[str, str]]:
        assert self.rows is not None
        shown = self.rows.head(EXAMPLES).select("student", "order", "exercise", "concepts", "correct", "time")
        shown = shown.with_columns(pl.col("time").dt.to_string("%Y-%m-%d %H:%M:%S%.f")).cast(pl.String)
        filled = [column.name for column in shown if column.str.len_bytes().sum()]
        return shown.select(pl.col(filled).fill_null("").str.head(80)).to_dicts()

    def explained(self, rule: str) -> str:
        rows = self.examples()
        shown = f"For example, as {', '.join(rows[0])}: {'; '.join(', '.join(row.values()) for row in rows)}"
        return (
            f"{self.cause}. {shown}. {self.cure}. If the rows are true as they are: --set data.trust={rule}"
        )


def in_rows(rows: pl.DataFrame, reading: DataSettings) -> Iterator[tuple[str, Sign]]:
    """Each with its rule. `rows` is the table with `index`, its latest stamp as `time`, and coded ids."""
    yield from (("ties", sign) for sign in _ties(rows))
    yield from _repeats(rows)
    yield from (("neighbours", sign) for sign in _neighbours(rows))
    if clock_of(reading) == "start":  # any other clock reaches only later predictions
        yield from (("gaps", sign) for sign in _gaps(rows, reading.columns["start"]))
    yield from (("names", sign) for sign in _names(rows))


def _same(*names: str) -> pl.Expr:
    return pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in names)


def _seconds(span: pl.Expr) -> pl.Expr:
    return span.dt.total_milliseconds() / 1000


def _ties(rows: pl.DataFrame) -> Iterator[Sign]:
    """Sorted by outcome, tied answers change outcome one way only. Retries do too, but on one exercise."""
    changes = rows.with_columns(step=_CORRECT.diff(), other=~_same("exercise"), kin=_same("concepts"))
    changes = changes.filter(_same("student", "time"), pl.col("step") != 0)
    for some in changes, changes.filter("kin"):
        steps = [some["step"], some.filter("other")["step"]]
        if len(steps[1]) >= max(20, NEGLIGIBLE * len(rows) / 10):
            leans = [float(step.sum()) / len(step) for step in steps]
            first = "wrong" if leans[0] > 0 else "right"
            yield Sign(
                min(map(abs, leans)) * (leans[0] * leans[1] > 0) - 0.5 / math.sqrt(len(steps[1])),
                f"Among answers that share a time, or have none, the {first} ones come first",
                "Export the order in which they were given, or --set data.shuffle_ties=true",
                rows.slice(max(some["index"][0] - EXAMPLES // 2, 0), EXAMPLES),
            )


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
        gap=_seconds(pl.col("time") - before["time"]).abs(),
        same_time_taken=pl.col("answer_time") == before["answer_time"],
        other_exercise=pl.col("exercise") != before["exercise"],
        other_concepts=pl.col("concepts") != before["concepts"],
    )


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


def _repeats(rows: pl.DataFrame) -> Iterator[tuple[str, Sign]]:
    """Rows that are sent again, or written once for each concept."""
    exercise = pl.col("exercise").to_physical()
    pairs = _paired(rows, exercise)
    delay = min(pairs["gap"].filter(pairs["gap"] > 2).round().mode(), default=0)
    at_once, in_runs = "at the same time, or within two seconds", "after the same two exercises"
    early = {
        at_once: _GAP <= 2,
        "within a minute": _GAP <= 60,
        "in the next row": pl.col("index") - pl.col("before") == 1,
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
    run = pl.struct(exercise, last=exercise.shift(), second=exercise.shift(2)).hash() % 2**32
    groups |= {in_runs: (_paired(rows, run), pairs.clear()), "at any time": (pairs, pairs.clear())}
    for how, (some, others) in groups.items():
        measure = _copied(some, others, len(rows))
        if how == at_once:  # a system may send again only its right answers, or only its wrong ones
            sides = [
                side for side in some.partition_by("earlier") if len(side) >= max(100, NEGLIGIBLE * len(rows))
            ]
            measure = max([measure, *(1.0 for side in sides if len(side.filter(~_ALIKE)) < len(side) / 200)])
        if measure > 0:
            gaps = some.filter(_ALIKE)["gap"]
            within = "all" if 2 * gaps.count() < len(gaps) else math.ceil(gaps.quantile(0.99) or 0)
            cause = f"{len(some):,} rows repeat an exercise {how}, {_share_alike(some)}"
            cure = f"Export each answer once, or keep the first of these: --set data.merge_repeats={within}"
            slight = how in (*late, in_runs) and len(some) < SLIGHT * len(rows)
            yield "copies" if slight else "repeats", Sign(measure, cause, cure, _shown(rows, some))


def _neighbours(rows: pl.DataFrame) -> Iterator[Sign]:
    """As when a quiz's result is copied to each question, or the exercise's column is really a concept."""
    pairs = _paired(rows, pl.col("order") * 0).filter("other_exercise")
    together = pairs.filter(_GAP <= 1), pairs.filter(_GAP > 1)
    for how, (some, others) in {
        "at the same time": together,
        "next to each other": (pairs, pairs.clear()),
    }.items():
        if (measure := _copied(some, others, len(rows))) > 0:
            yield Sign(
                measure,
                f"{len(some):,} pairs of rows have different exercises {how}, {_share_alike(some)}",
                "Export each answer's own outcome or, if these rows are one answer, name the column that "
                "they share with --set data.columns.exercise=COLUMN",
                _shown(rows, some),
            )


def _gaps(rows: pl.DataFrame, column: str) -> Iterator[Sign]:
    """Between true starts, the gap after an answer holds its duration. Between ends, the one before does."""
    gap = _seconds(pl.col("start").diff())
    for told in gap, gap - pl.col("answer_time").shift(), pl.col("start").is_null().cast(pl.Float64):
        before = pl.when(_same("student")).then(told)
        gaps = rows.with_columns(before=before, after=before.shift(-1)).drop_nulls(["before", "after"])
        right = int(gaps["correct"].sum())
        if min(right, len(gaps) - right) >= 20 and gaps["before"].n_unique() > 1:
            lead, usual = (abs(auc(gaps["correct"], gaps[side]) - 0.5) for side in ("before", "after"))
            error = math.sqrt(len(gaps) / (6 * right * (len(gaps) - right)))
            yield Sign(
                lead - usual - 3 * error,
                f"The gap up to each {column!r} tells that answer's outcome (AUC {0.5 + lead:.2f})",
                f"If it marks the end, --set {shlex.quote(f'data.columns.end={column}')}",
                gaps.with_columns(time="start"),
            )


def _names(rows: pl.DataFrame) -> Iterator[Sign]:
    """As when a tag names the mistake that was made, or the exercise's column holds the option chosen."""
    wrong = rows.filter(correct=0)
    for key in ["exercise"], ["concepts"], ["exercise", "concepts"]:
        never_right = (
            rows.group_by(key).agg(pl.len(), _CORRECT.sum()).filter(pl.col("len") >= 10, _CORRECT == 0)
        )
        told = wrong.join(never_right, key, "semi", maintain_order="left")
        if len(told) >= 50 and len(wrong) < 0.9 * len(rows):
            what, setting = (
                ("an exercise", "exercise=COLUMN") if key == ["exercise"] else ("concepts", "concepts=")
            )
            yield Sign(
                len(told) / len(wrong),
                f"{len(told) / len(wrong):.0%} of wrong answers have {what} that no right one has",
                f"Read no column that is filled in after the answer: --set data.columns.{setting}",
                told,
            )
