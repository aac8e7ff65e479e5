"""Staged tables to the interaction table, with an account of every row."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import polars as pl

from lfekt.data import lines, merging, staging, timeline
from lfekt.data.formats import FORMATS
from lfekt.data.parsing import stop_if_broken
from lfekt.data.report import Report
from lfekt.data.staging import Part, Staged
from lfekt.data.values import JOINER
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

UNTAGGED = "untagged (data.drop_untagged)"
MAX_CONCEPTS = 1_000_000
MAX_CONCEPTS_OF_ANSWER = 200
MAX_HISTORY = 1_000_000

_TIMES = pl.Enum(["start", "end", "timestamp", "answered"])


@dataclass(frozen=True)
class Log:
    table: pl.DataFrame  # student, order, exercise, concepts, correct, start, answer_time, hints
    set_aside: pl.DataFrame  # file, line, reason, text
    concept_names: dict[str, str]
    report: Report

    def about(self) -> dict[str, Any]:
        """What a bundle keeps of its log."""
        return {"concept_names": self.concept_names}


def combined(tables: list[Staged], settings: DataSettings) -> Log:
    """Empties `tables`, so that their memory is free by the time that the rows are sorted."""
    if not tables:
        raise LfektError("no log was given")
    parts = [table.part for table in tables]
    aside = [table.set_aside.with_columns(part=pl.lit(at, pl.UInt32)) for at, table in enumerate(tables)]
    rows = _gathered(tables)
    rows_in = len(rows) + pl.concat(aside).select(pl.len()).collect().item()

    def sound(rows: pl.DataFrame) -> pl.DataFrame:
        if not rows["reason"].count():
            return rows
        aside.append(
            rows.drop_nulls("reason").select("part", "line", pl.col("reason").cast(pl.String)).lazy()
        )
        return rows.filter(pl.col("reason").is_null())

    rows = sound(merging.merge(rows))
    rows = sound(timeline.ordered(rows))
    rows = merging.merge_numbered_concepts(rows)
    has_stamps = any(part.time_is == "timestamp" for part in parts)
    stamps_are_ends = timeline.stamps_mark_ends(rows) if has_stamps else False
    rows = timeline.without_retries(timeline.with_starts(rows, bool(stamps_are_ends)))
    rows, returns = timeline.without_returns(rows)
    if settings.drop_untagged:
        rows = sound(rows.with_columns(reason=pl.when(pl.col("concepts") == "").then(pl.lit(UNTAGGED))))
    rows = rows.select("student", "exercise", "concepts", "correct", "start", "answer_time", "hints")

    files = pl.Series("file", [part.name for part in parts])
    set_aside = pl.concat(aside, how="diagonal").sort("part", "line").collect()
    set_aside = set_aside.select(files.gather(set_aside["part"]), "line", "reason", "text")
    reasons = dict(
        set_aside["reason"].value_counts().sort("count", "reason", descending=[True, False]).rows()
    )
    if rows.is_empty():
        raise LfektError(f"{files[0]}: no answer is left; set aside: {', '.join(reasons)}")
    lost = pl.col("reason").is_in([timeline.UNPLACED, merging.CONFLICT])
    stop_if_broken(set_aside.filter(lost), rows_in, settings)
    report = Report(
        format=", ".join(dict.fromkeys(part.format for part in parts)),
        files=files.to_list(),
        rows_in=rows_in,
        merged=rows_in - len(set_aside) - len(rows),
        set_aside=len(set_aside),
        kept=len(rows),
        reasons=reasons,
        columns={role: name for part in parts for role, name in part.columns.items()},
        found={"concepts": any("concepts" in part.columns for part in parts)}
        | {name: rows[name].count() > 0 for name in ("start", "answer_time", "hints")},
        start_is_certain=stamps_are_ends is not None,
        notes=_notes(parts, returns, stamps_are_ends),
        statistics=_statistics(rows),
        share_correct=rows.select(pl.col("correct").mean()).item(),
    )
    concept_names = {concept: name for part in parts for concept, name in part.concept_names.items()}
    return Log(_table(rows), set_aside, dict(sorted(concept_names.items())), report)


def _gathered(tables: list[Staged]) -> pl.DataFrame:
    """The readable rows of all files, each with what its file says of it."""
    frames = [pl.LazyFrame(schema=staging.SCHEMA)]
    while tables:
        table = tables.pop(0)
        layout = FORMATS[table.part.format]
        about: dict[str, pl.Expr | bool] = {
            "part": pl.lit(len(frames) - 1, pl.UInt32),
            "named": layout.order_names_answer,
            "time_first": layout.time_first or "order" not in table.part.columns,
            "time_is": pl.lit(table.part.time_is, _TIMES),
            "anonymous": layout.name == lines.ANONYMOUS,
        }
        frames.append(table.rows.with_columns(**about))
    everything = pl.concat(frames, how="diagonal").with_row_index("position")
    everything = everything.with_columns(
        id=pl.when(pl.col("id").is_not_null()).then(pl.col("id").hash()), reason=pl.lit(None, pl.Categorical)
    )
    rows = everything.collect()
    if rows["anonymous"].any():
        number = pl.col("position").min().over("student").rank("dense").cast(pl.String).cast(pl.Categorical)
        rows = rows.with_columns(student=pl.when("anonymous").then(number).otherwise("student"))
    # With the ids in order, a sort by their codes is a sort by their text.
    students = pl.Enum(rows["student"].unique().cast(pl.String).sort())
    return rows.drop("anonymous").cast({"student": students})


def _members(concepts: pl.Series) -> pl.Series:
    return concepts.cast(pl.String).str.split(JOINER).list.filter(pl.element() != "")


def _statistics(rows: pl.DataFrame) -> dict[str, int]:
    """The paper's Table 2 (times in seconds, intervals in minutes). Stops a log that is past a limit."""
    tags = _members(rows["concepts"].unique())
    concepts = tags.explode().drop_nulls().n_unique()
    longest = rows["student"].value_counts(sort=True)["count"][0]
    for count, limit, what in (
        (concepts, MAX_CONCEPTS, "the log has {:,} concepts"),
        (tags.list.len().sort()[-1], MAX_CONCEPTS_OF_ANSWER, "an answer has {:,} concepts"),
        (longest, MAX_HISTORY, "a student has {:,} answers"),
    ):
        if count > limit:
            raise LfektError(f"{what.format(count)}, and the limit is {limit:,}")
    same = pl.col("student") == pl.col("student").shift()
    gap = pl.col("start").diff().dt.total_seconds() - pl.col("answer_time").shift().fill_null(0)
    distinct = rows.select(
        answer_times=pl.col("answer_time").round().drop_nulls().n_unique(),
        intervals=pl.when(same).then(gap.clip(0) // 60).drop_nulls().n_unique(),
        hint_counts=pl.col("hints").drop_nulls().n_unique(),
    ).row(0, named=True)
    practice = rows.lazy().filter(pl.col("concepts") != "").group_by("student", "concepts").len()
    repeats = practice.select(pl.col("len").max().fill_null(0)).collect().item()
    counts = {"students": rows["student"].n_unique(), "exercises": rows["exercise"].n_unique()}
    return counts | {"concepts": concepts} | distinct | {"repeat_counts": repeats}


def _notes(parts: list[Part], returns: int, stamps_are_ends: bool | None) -> list[str]:
    counts = sum((Counter(part.notes) for part in parts), Counter[str]())
    if returns:
        counts["a later return to the step, kept out of its time and hints"] = returns
    notes = [f"{note} ({count:,} rows)" for note, count in counts.items()]
    stamp = next((part.columns["timestamp"] for part in parts if part.time_is == "timestamp"), None)
    if stamps_are_ends:
        notes.append(f"{stamp} marks the end of each answer, by its gaps, so the answer time is taken off it")
    elif stamps_are_ends is None:
        notes.append(
            f"{stamp} is taken as each answer's start; if it is the end, --set data.columns.end={stamp}"
        )
    return notes


def _table(rows: pl.DataFrame) -> pl.DataFrame:
    tags = rows["concepts"].unique()
    codes = (
        rows["concepts"].to_physical().replace_strict(tags.to_physical(), pl.int_range(len(tags), eager=True))
    )
    at = pl.int_range(pl.len())
    opens = pl.col("student").ne_missing(pl.col("student").shift())
    return rows.select(
        pl.col("student").cast(pl.String),
        (at - pl.when(opens).then(at).forward_fill()).alias("order"),
        pl.col("exercise").cast(pl.String),
        _members(tags).gather(codes),
        "correct",
        "start",
        "answer_time",
        "hints",
    )
