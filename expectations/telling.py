"""Signs that something which a model sees before an answer was made from its outcome."""

import math
import shlex
from collections.abc import Iterator

import polars as pl

from lfekt.data.formats import CLOCKS
from lfekt.data.merging import same
from lfekt.data.reading import clock_of
from lfekt.evaluation.metrics import auc
from lfekt.expectations.signs import CORRECT, EXAMPLES, NEGLIGIBLE, Sign, seconds
from lfekt.settings import DataSettings

TAGS = 5  # of those that only some answers to an exercise have, how many of the commonest are looked at
DIFFICULTY = 0.6  # the most that it could make the outcomes of two students correlate
_MEASURES = {"hints": "hints", "answer_time": "answer time"}


def _unread(reading: DataSettings, *roles: str) -> str:
    named = [role for role in roles if reading.columns.get(role)] or roles[:1]
    return " ".join(f"--set data.columns.{role}=" for role in named)


def ties(rows: pl.DataFrame) -> Iterator[Sign]:
    """Once sorted by it, tied answers change a column one way only. Retries do too, but on one exercise."""
    tied = rows.with_columns(other=~same("exercise"), kin=same("concepts"), tied=same("student", "time"))
    for column, what in ({"correct": "outcome"} | _MEASURES).items():
        changes = tied.with_columns(step=pl.col(column).diff().sign()).filter("tied", pl.col("step") != 0)
        for some in changes, changes.filter("kin"):
            steps = [some["step"], some.filter("other")["step"]]
            if len(steps[1]) >= max(20, NEGLIGIBLE * len(rows) / 10):
                leans = [float(step.sum()) / len(step) for step in steps]
                yield Sign(
                    min(map(abs, leans)) * (leans[0] * leans[1] > 0) - 0.5 / math.sqrt(len(steps[1])),
                    f"Answers that share a time, or have none, are sorted by {what}",
                    "Export the order in which they were given, or --set data.shuffle_ties=true",
                    rows.slice(max(some["index"][0] - EXAMPLES // 2, 0), EXAMPLES),
                )


def _lead(rows: pl.DataFrame, told: pl.Expr) -> Iterator[tuple[float, float, pl.DataFrame]]:
    """How much better an outcome is told by the value just before it than by those around; and its AUC."""
    before = pl.when(same("student")).then(told)
    sides = {"before": before, "after": before.shift(-1), "earlier": before.shift()}
    rows = rows.with_columns(**sides).drop_nulls(list(sides))
    right = int(rows["correct"].sum())
    if min(right, len(rows) - right) >= 20 and rows["before"].n_unique() > 1:
        lead, *usual = (abs(auc(rows["correct"], rows[side]) - 0.5) for side in sides)
        error = math.sqrt(len(rows) / (6 * right * (len(rows) - right)))
        yield lead - max(usual) - 3 * error, 0.5 + lead, rows


def gaps(rows: pl.DataFrame, reading: DataSettings) -> Iterator[Sign]:
    """Between true starts, the gap after an answer holds its duration. Between ends, the one before does."""
    if clock_of(reading) != "start":  # any other clock reaches only later predictions
        return
    gap, column = seconds(pl.col("start").diff()), reading.columns["start"]
    for told in gap, gap - pl.col("answer_time").shift():
        for measure, area, shown in _lead(rows, told):
            yield Sign(
                measure,
                f"The gap up to each {column!r} tells that answer's outcome (AUC {area:.2f})",
                f"If it marks the end, --set {shlex.quote(f'data.columns.end={column}')}",
                shown.with_columns(time="start"),
            )


def ahead(rows: pl.DataFrame, reading: DataSettings) -> Iterator[Sign]:
    """As when a column has slipped by a row."""
    for column, what in _MEASURES.items():
        roles = [column, *["answer_ms"] * (column == "answer_time")]
        for measure, area, shown in _lead(rows, pl.col(column).shift()):
            yield Sign(
                measure,
                f"The column of {what} tells more of the next outcome (AUC {area:.2f}) than of its own row's",
                f"Export each answer's own, or leave the column unread: {_unread(reading, *roles)}",
                shown,
            )


def _marked(rows: pl.DataFrame, mark: pl.Expr, what: str, cure: str) -> Iterator[Sign]:
    """The share of one outcome that the rows with a mark lack, going by their exercises' other rows."""
    rows = rows.with_columns(mark=mark.fill_null(False))
    if rows["mark"].sum() < max(30, NEGLIGIBLE * len(rows)):
        return
    usual = CORRECT.filter(~pl.col("mark")).mean().over("exercise")
    marked = rows.with_columns(usual=usual).filter("mark", pl.col("usual").is_not_null())
    right, due = int(marked["correct"].sum()), float(marked["usual"].sum())
    for outcome, others, expected in ("wrong", right, due), ("right", len(marked) - right, len(marked) - due):
        if expected >= max(15, NEGLIGIBLE * len(rows) / 2):
            yield Sign(
                1 - (others + 2 * math.sqrt(others + 1)) / expected,
                f"{len(marked):,} answers {what}, and {1 - others / len(marked):.0%} of them are {outcome}, "
                f"against {1 - expected / len(marked):.0%} of the others on their exercises",
                f"Read no column that depends on the outcome: {cure}",
                marked.filter(correct=int(outcome == "right")),
            )


def marks(rows: pl.DataFrame, reading: DataSettings) -> Iterator[Sign]:
    """As when a tag is added after the answer, or wrong answers lose their concept or their time of day."""
    concepts, no_clock = pl.col("concepts"), _unread(reading, *CLOCKS)
    counts = rows.group_by("exercise", "concepts").len().sort("len", concepts.cast(pl.String))
    usual = counts.unique("exercise", keep="last").select("exercise", usual="concepts")
    if len(usual) < len(counts):
        own, usually = (pl.col(name).cast(pl.String).str.split("|") for name in ("concepts", "usual"))
        counts = counts.join(usual, "exercise").with_columns(extra=own.list.set_difference(usually))
        extra = counts.explode("extra").drop_nulls().group_by("extra").agg(pl.col("len").sum())
        kinds = {"have other concepts than their exercise usually has": concepts != pl.col("usual")}
        for tag in extra.sort("len", "extra")["extra"].tail(TAGS):
            having = counts.filter(own.list.contains(tag))["concepts"].implode()
            kinds[f"have the concept {tag[:60]!r}" if tag else "have no concept"] = concepts.is_in(having)
        tagged = rows.join(usual, "exercise", maintain_order="left")
        for what, mark in kinds.items():
            yield from _marked(tagged, mark, what, "--set data.columns.concepts=")
    time = pl.col("start" if clock_of(reading) == "start" else "time")
    if clock_of(reading) == "start":
        yield from _marked(rows, time.is_null(), "have no start", no_clock)
    for what, unit in ("have no time of day", "1d"), ("are stamped on the minute", "1m"):
        yield from _marked(rows, time == time.dt.truncate(unit), what, no_clock)
    yield from _marked(rows, time != time.dt.truncate("1m"), "are stamped to the second", no_clock)


def names(rows: pl.DataFrame) -> Iterator[Sign]:
    """As when a tag names the mistake that was made, or the exercise's column holds the option chosen."""
    wrong = rows.filter(correct=0)
    for key in ["exercise"], ["concepts"], ["exercise", "concepts"]:
        never_right = (
            rows.group_by(key).agg(pl.len(), CORRECT.sum()).filter(pl.col("len") >= 10, CORRECT == 0)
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
    by_exercise = rows.sort(pl.col("exercise").to_physical(), "index")
    pairs = by_exercise.with_columns(earlier=CORRECT.shift()).filter(same("exercise"), ~same("student"))
    if len(pairs) >= 200 and min(len(wrong), len(rows) - len(wrong)) >= 50:
        likeness = pairs.select(pl.corr("correct", "earlier").fill_nan(0)).item()
        yield Sign(
            (likeness - DIFFICULTY) / (1 - DIFFICULTY),
            f"The exercise all but fixes the outcome: between students, the correlation is {likeness:.2f}",
            "Read no column that is filled in after the answer: --set data.columns.exercise=COLUMN",
            pairs,
        )
