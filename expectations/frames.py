"""What the suites see. A rule sees one value, so Polars works out what needs a neighbour or a total."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import polars.selectors as cs

from lfekt.features import buckets


@dataclass(frozen=True)
class Subject:
    """A table as the suites `NAME.json` and `NAME_summary.json` see it."""

    name: str
    rows: pl.LazyFrame
    summary: pl.LazyFrame | None  # one row
    parameters: dict[str, int] = field(default_factory=dict)  # the suite's `$PARAMETER`s


def interactions(path: Path) -> Subject:
    table = pl.scan_parquet(path, glob=False)
    student, concepts = pl.col("student"), pl.col("concepts")
    same = student == student.shift()
    # -1 is no one's order, so a student out of place fails too.
    after = pl.when(same).then(pl.col("order").shift() + 1).when(student < student.shift()).then(-1)
    rows = table.with_columns(
        expected_order=after.otherwise(0),
        repeated_concepts=concepts.list.len() - concepts.list.n_unique(),
        start_year=pl.max_horizontal(cs.datetime()).dt.year(),
        seconds_since_last_start=pl.when(same).then(pl.col("start").diff().dt.total_seconds()),
    )
    summary = table.select(
        answers=pl.len(),
        success_rate=pl.col("correct").mean(),
        answers_per_student=pl.len() / student.n_unique(),
        answers_per_exercise=pl.len() / pl.col("exercise").n_unique(),
    )
    return Subject("interactions", rows.drop("concepts", cs.datetime()), summary)


def features(path: Path, by_student: bool = True) -> Subject:
    """The summary is about the parts of a split by student."""
    table = pl.scan_parquet(path, glob=False)
    scales = {
        "interval": buckets.INTERVAL,
        "repeats": buckets.COUNT,
        "accuracy": buckets.ACCURACY,
        "answer_time": buckets.ANSWER_TIME,
        "hints": buckets.HINTS,
    }
    past = pl.sum_horizontal(
        pl.col("interval", "accuracy") != buckets.UNKNOWN, pl.col("concept_repeats").list.sum()
    )
    rows = table.select(
        *("student", "order", "exercise", "correct", "difficulty", "exercise_key", *scales),
        missing_values=pl.sum_horizontal(pl.all().is_null(), ~cs.float().is_finite()),
        concepts=pl.col("concept_keys").list.len(),
        repeat_counts=pl.col("concept_repeats").list.len(),
        past_of_first_answer=pl.when(pl.col("order") == 0).then(past).otherwise(0),
    )

    def telling(part: str) -> pl.Expr:
        mine = pl.col("part") == part
        return -pl.corr(pl.col("difficulty").filter(mine), pl.col("correct").filter(mine))

    sizes = [(pl.col("part") == part).sum() for part in ("train", "valid", "test")]
    totals = table.select(
        smallest_part=pl.min_horizontal(sizes),
        difficulty_advantage=(telling("train") - telling("test")).fill_nan(0),
    )
    members = table.select("student", "part").unique()
    twice = members.select(students_in_two_parts=pl.len() - pl.col("student").n_unique())
    limits = {f"last_{name}_bucket": len(scale) - 1 for name, scale in scales.items()}
    return Subject("features", rows, twice.join(totals, how="cross") if by_student else None, limits)
