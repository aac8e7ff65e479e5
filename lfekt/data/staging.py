"""Tables' rows, typed, with the keys by which they are later merged and ordered."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from lfekt.data.raw import ACCOUNTS
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

VERSION = 2  # 1 lacks some columns and fields, and reads the same
METADATA_KEY = "lfekt.staged"
# Rows that are set aside as a matter of course, and are no sign of damage.
NO_ANSWER, NO_OUTCOME, UNTAGGED = "not an answer", "no outcome yet", "untagged (data.drop_untagged)"
HARMLESS = (NO_ANSWER, NO_OUTCOME, UNTAGGED)

SCHEMA = pl.Schema(
    {
        "student": pl.Categorical(),
        "exercise": pl.Categorical(),
        "problem": pl.Categorical(),  # the format's own exercise, where the user takes another column for it
        "concepts": pl.Categorical(),  # joined by values.JOINER; null where the log has no such column
        "correct": pl.Int8(),
        "response": pl.Categorical(),  # to be marked by the exercise's key
        "answer_time": pl.Float64(),
        "hints": pl.Int32(),
        "time": pl.Datetime("us", "UTC"),  # the moment that orders the row; Part.time_is says which it is
        "start": pl.Datetime("us", "UTC"),  # this and the next, where the log has them beside that one
        "end": pl.Datetime("us", "UTC"),
        "left": pl.Datetime("us", "UTC"),  # a DataShop step's last transaction
        "rank": pl.Int64(),  # the log's own order
        "id": pl.String(),  # the log's own name for the answer
        "retry": pl.Boolean(),  # a DataShop transaction after the first on its step
        "part": pl.UInt32(),
        "line": pl.Int64(),
    }
)


@dataclass(frozen=True)
class Part:
    """What is known of one table: a file, a member of an archive, a sheet or a frame."""

    name: str
    format: str
    columns: dict[str, str]  # role -> the log's name
    time_is: str | None  # one of formats.CLOCKS, or "order" for numbers that are no dates
    notes: dict[str, int]  # what was done to values -> in how many rows
    concept_names: dict[str, str]
    reading: dict[str, Any] | None = None  # as far as this table settles it
    doubts: list[str] = field(default_factory=list)  # choices that were open when it was read


@dataclass(frozen=True)
class Staged:
    parts: list[Part]
    rows: pl.DataFrame  # SCHEMA, without the columns that the log has nothing for
    set_aside: pl.DataFrame  # part, line, reason, text


def write(tables: list[Staged], path: Path) -> None:
    frames = [pl.DataFrame(schema={"part": pl.UInt32, **ACCOUNTS})]
    parts: list[dict[str, Any]] = []
    for table in tables:
        frames += [frame.with_columns(pl.col("part") + len(parts)) for frame in (table.rows, table.set_aside)]
        parts += [asdict(part) for part in table.parts]
    about = json.dumps({"version": VERSION, "parts": parts})
    pl.concat(frames, how="diagonal").write_parquet(path, metadata={METADATA_KEY: about})


def load(path: Path) -> Staged:
    about = json.loads(pl.read_parquet_metadata(path).get(METADATA_KEY, "{}"))
    if about.get("version") not in (1, VERSION):
        raise LfektError("is not a log staged by this version of lfekt, or an earlier one")
    rows = pl.read_parquet(path, glob=False)
    sound = rows["reason"].is_null()
    set_aside = rows.select("part", "line", "reason", "text").filter(~sound)
    return Staged(
        [Part(**part) for part in about["parts"]], rows.drop("reason", "text").filter(sound), set_aside
    )


def stop_if_broken(
    set_aside: pl.DataFrame, parts: pl.Series, names: Sequence[str], settings: DataSettings, strict: bool
) -> None:
    """`parts` has each row's. In a very short file, one or two bad rows are no sign of a misreading."""
    damaged = set_aside.filter(~pl.col("reason").is_in(HARMLESS))
    if damaged.is_empty():
        return
    sizes = dict(parts.value_counts().rows())
    for (part,), broken in damaged.group_by("part", maintain_order=True):
        first = broken.filter(reason=broken["reason"].mode().sort()[0]).row(0, named=True)
        fault = first["reason"] + (f": {first['text'].strip()[:60]!r}" if first["text"] else "")
        if strict:
            raise LfektError(f"Row {first['line']}: {fault}")
        if len(broken) > settings.max_set_aside * max(sizes[part], 40) or len(broken) == sizes[part]:
            raise LfektError(
                f"{names[part]}: {len(broken):,} of {sizes[part]:,} rows cannot be used, more than "
                f"data.max_set_aside allows ({settings.max_set_aside:g}); as line {first['line']}, {fault}"
            )
