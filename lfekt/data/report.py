"""The account of a log: how it was read, where every row went, and the paper's Table 2."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from lfekt.data import reading
from lfekt.data.raw import JOINER
from lfekt.errors import LfektError

MAX_CONCEPTS = 1_000_000
MAX_CONCEPTS_OF_ANSWER = 200
MAX_HISTORY = 1_000_000


@dataclass(frozen=True)
class Report:
    format: str
    files: list[str]
    rows_in: int  # = merged + set_aside + kept
    merged: int
    set_aside: int
    kept: int
    reasons: dict[str, int]  # why rows were set aside
    columns: dict[str, str]  # role -> the log's name
    found: dict[str, bool]  # for concepts, start, answer_time and hints
    start_is_certain: bool  # False: the clock may mark an answer's end, and `start` is that of the one before
    notes: list[str]
    statistics: dict[str, int]  # Table 2: how many distinct values each input takes
    share_correct: float
    reading: dict[str, Any]  # the settings under `data` that read any more of this log the same way
    same_answer: list[str]  # what a student's rows share if they are one answer

    def lines(self) -> list[str]:
        files = self.files[0] if len(self.files) == 1 else f"{len(self.files):,} files"
        found, absent = ([name for name, has in self.found.items() if has == side] for side in (True, False))
        counts = ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in self.statistics.items())
        details = [
            *(f"set aside, {reason}: {count:,}" for reason, count in self.reasons.items()),
            *reading.lines(reading.from_json(self.reading), self.same_answer),
            f"found: {', '.join(found) or 'no optional column'}"
            + f"; not in the log: {', '.join(absent)}" * bool(absent),
            *(f"note: {note}" for note in self.notes),
            f"distinct: {counts}; {self.share_correct:.1%} right",
        ]
        account = f"{self.rows_in:,} rows in = {self.kept:,} answers kept + {self.merged:,} merged"
        account += f" + {self.set_aside:,} set aside"
        return [f"Read {files} (format {self.format}): {account}", *(f"  {line}" for line in details)]


def members(concepts: pl.Series) -> pl.Series:
    return concepts.cast(pl.String).str.split(JOINER).list.filter(pl.element() != "")


def statistics(rows: pl.DataFrame) -> dict[str, int]:
    """The paper's Table 2 (times in seconds, intervals in minutes). Stops a log that is past a limit."""
    tags = members(rows["concepts"].unique())
    concepts = tags.explode().drop_nulls().n_unique()
    longest = max(rows["student"].value_counts()["count"], default=0)
    for count, limit, what in (
        (concepts, MAX_CONCEPTS, "the log has {:,} concepts"),
        (max(tags.list.len(), default=0), MAX_CONCEPTS_OF_ANSWER, "an answer has {:,} concepts"),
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
