"""Raw logs to the interaction table.

Each file is staged on its own: parsed, with the log's own order keys and answer ids. Staged files are
then combined: rows are merged into answers, and answers ordered into histories.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import polars as pl

from lfekt.data import lines, merging, sources, staging, timeline
from lfekt.data.formats import FORMATS
from lfekt.data.report import Report
from lfekt.data.settings import DataSettings
from lfekt.data.staging import Part, Staged
from lfekt.data.values import JOINER
from lfekt.errors import LfektError
from lfekt.files import whole

VERSION = 1
METADATA_KEY = "lfekt.log"
UNTAGGED = "untagged (data.drop_untagged)"
MAX_CONCEPTS = 1_000_000
MAX_CONCEPTS_OF_ANSWER = 64
MAX_HISTORY = 1_000_000
DEFAULTS = DataSettings()


@dataclass(frozen=True)
class Log:
    table: pl.DataFrame  # student, order, exercise, concepts, correct, start, answer_time, hints
    set_aside: pl.DataFrame  # file, line, reason, text
    concept_names: dict[str, str]
    report: Report


def read_log(source: Any, settings: DataSettings = DEFAULTS) -> Log:
    """Read a file, a folder, a list of either, or a Polars or pandas frame."""
    if hasattr(source, "collect_schema") or hasattr(source, "iloc"):
        with sources.blaming("the frame"):
            tables = [staging.parse(sources.from_frame("frame", source, settings), settings)]
    else:
        tables = [table for path in sources.log_files(_listed(source)) for table in _staged(path, settings)]
    return _combined(tables, settings)


def ingest(logs: str | Path | Sequence[str | Path], out: Path, settings: DataSettings = DEFAULTS) -> Report:
    """Write the interaction table to `out`, and any rows that were set aside to `set_aside_path(out)`."""
    files = sources.log_files(_listed(logs))
    if out.exists() and any(out.samefile(path) for path in files):
        raise LfektError(f"{out} is one of the logs; write the table somewhere else")
    if out.is_dir():
        raise LfektError(f"{out} is a folder; name a file for the table")
    return _write(read_log(files, settings), out)


def stage(path: Path, out: Path, settings: DataSettings = DEFAULTS) -> int:
    """Parse one file for `combine`, and return its number of rows. A broken file raises LfektError."""
    tables = _staged(sources.log_files([path])[0], settings)
    with whole(out) as draft:
        staging.write(tables, draft)
    return sum(table.rows.select(pl.len()).collect().item() for table in tables)


def combine(staged: Iterable[Path], out: Path, settings: DataSettings = DEFAULTS) -> Report:
    """Write what `ingest` would for the staged files. Give them oldest first: ties keep that order."""
    tables = []
    for path in staged:
        with sources.blaming(path.name):
            tables += staging.load(path)
    return _write(_combined(tables, settings), out)


def set_aside_path(table: Path) -> Path:
    return table.with_suffix(".set-aside.csv")


def read_report(table: Path) -> Report:
    return Report(**_about(table)["report"])


def read_concept_names(table: Path) -> dict[str, str]:
    return dict(_about(table)["concept_names"])


def _about(table: Path) -> Any:
    with sources.blaming(str(table)):
        about = json.loads(pl.read_parquet_metadata(table).get(METADATA_KEY, "{}"))
        if about.get("version") != VERSION:
            raise LfektError("is not a table written by this version of lfekt")
    return about


def _listed(logs: Any) -> list[str | Path]:
    return [Path(logs)] if isinstance(logs, str | os.PathLike) else list(logs)


def _staged(path: Path, settings: DataSettings) -> list[Staged]:
    tables = []
    for raw in sources.from_file(path, settings):
        with sources.blaming(raw.name):
            tables.append(staging.parse(raw, settings))
    return tables


def _write(log: Log, out: Path) -> Report:
    about = {"version": VERSION, "report": asdict(log.report), "concept_names": log.concept_names}
    with whole(out) as draft:
        log.table.write_parquet(draft, metadata={METADATA_KEY: json.dumps(about)}, row_group_size=500_000)
        if log.set_aside.is_empty():
            set_aside_path(out).unlink(missing_ok=True)
        else:
            with whole(set_aside_path(out)) as aside:
                # The quote keeps a spreadsheet from running the log's text as a formula.
                log.set_aside.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t])", "'$1")).write_csv(
                    aside
                )
    return log.report


def _combined(tables: list[Staged], settings: DataSettings) -> Log:
    if not tables:
        raise LfektError("no log was given")
    parts = [table.part for table in tables]
    rows, unread = _gathered(tables)
    rows_in, aside = len(rows) + len(unread), [unread]

    def sound(rows: pl.DataFrame) -> pl.DataFrame:
        if not rows["reason"].count():
            return rows
        aside.append(rows.drop_nulls("reason").select("part", "line", pl.col("reason").cast(pl.String)))
        return rows.filter(pl.col("reason").is_null())

    rows = sound(merging.merge(rows))
    rows = sound(timeline.ordered(rows))
    has_stamps = any(part.time_is == "timestamp" for part in parts)
    stamps_are_ends = timeline.stamps_mark_ends(rows) if has_stamps else False
    rows = timeline.without_retries(timeline.with_starts(rows, bool(stamps_are_ends)))
    rows, returns = timeline.without_returns(rows)
    if settings.drop_untagged:
        rows = sound(rows.with_columns(reason=pl.when(pl.col("concepts") == "").then(pl.lit(UNTAGGED))))

    names = pl.Series([part.name for part in parts])
    set_aside = pl.concat(aside, how="diagonal").sort("part", "line")
    set_aside = set_aside.select(names.gather(set_aside["part"]).alias("file"), "line", "reason", "text")
    reasons = dict(Counter(set_aside["reason"]).most_common())
    if rows.is_empty():
        raise LfektError(f"{names[0]}: no answer is left; set aside: {', '.join(reasons)}")
    if (lost := reasons.get(timeline.UNPLACED, 0) + reasons.get(merging.CONFLICT, 0)) > staging.allowed(
        rows_in, settings
    ):
        raise LfektError(
            f"{lost:,} of {rows_in:,} rows cannot be used, more than data.max_set_aside allows "
            f"({settings.max_set_aside:g}): {next(r for r in reasons if r in (timeline.UNPLACED, merging.CONFLICT))}"
        )
    rows = rows.select("student", "exercise", "concepts", "correct", "start", "answer_time", "hints")
    statistics = _statistics(rows)
    report = Report(
        format=", ".join(dict.fromkeys(part.format for part in parts)),
        files=names.to_list(),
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
        statistics=statistics,
        share_correct=int(rows["correct"].cast(pl.Int64).sum()) / len(rows),
    )
    concept_names = {concept: name for part in parts for concept, name in part.concept_names.items()}
    return Log(_table(rows), set_aside, dict(sorted(concept_names.items())), report)


def _gathered(tables: list[Staged]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The readable rows of all files, with what their files say of them, and the unreadable ones."""
    frames = [pl.LazyFrame(schema=staging.SCHEMA)]
    for at, table in enumerate(tables):
        layout = FORMATS[table.part.format]
        frames.append(
            table.rows.with_columns(
                part=pl.lit(at, pl.UInt32),
                named=layout.order_names_answer,
                time_first=layout.time_first,
                precise=table.part.precise,
                time_is=pl.lit(table.part.time_is, pl.Enum(["start", "end", "timestamp", "answered"])),
                anonymous=layout.name == lines.ANONYMOUS,
            )
        )
    everything = pl.concat(frames, how="diagonal")
    tables.clear()
    unread = everything.drop_nulls("reason").select("part", "line", "reason", "text").collect()
    rows = everything.filter(pl.col("reason").is_null()).drop("text").with_row_index("position").collect()
    if rows["anonymous"].any():
        number = pl.col("position").min().over("student").rank("dense").cast(pl.String).cast(pl.Categorical)
        rows = rows.with_columns(student=pl.when("anonymous").then(number).otherwise("student"))
    # With the ids in order, a sort by their codes is a sort by their text.
    students = pl.Enum(rows["student"].unique().cast(pl.String).sort())
    return rows.drop("anonymous").cast({"student": students}), unread


def _members(concepts: pl.Series) -> pl.Series:
    return concepts.cast(pl.String).str.split(JOINER).list.filter(pl.element() != "")


def _statistics(rows: pl.DataFrame) -> dict[str, int]:
    """The paper's Table 2, with times in seconds and intervals in minutes. Stops a log that is past a limit."""
    tags = _members(rows["concepts"].unique())
    concepts = tags.explode().drop_nulls().n_unique()
    student, longest = rows["student"].value_counts(sort=True).row(0)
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
