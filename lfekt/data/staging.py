"""One table's rows, typed, with the keys by which they are later merged and ordered."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl

from lfekt.errors import LfektError

VERSION = 1
METADATA_KEY = "lfekt.staged"

SCHEMA = pl.Schema(
    {
        "student": pl.Categorical(),
        "exercise": pl.Categorical(),
        "concepts": pl.Categorical(),  # joined by values.JOINER
        "correct": pl.Int8(),
        "answer_time": pl.Float64(),
        "hints": pl.Int32(),
        "time": pl.Datetime("us", "UTC"),  # the moment that orders the row; Part.time_is says which it is
        "start": pl.Datetime("us", "UTC"),  # where the log has it beside that one
        "left": pl.Datetime("us", "UTC"),  # a DataShop step's last transaction
        "rank": pl.Int64(),  # the log's own order
        "id": pl.String(),  # the log's own name for the answer
        "retry": pl.Boolean(),  # a DataShop transaction after the first on its step
        "line": pl.Int64(),
    }
)


@dataclass(frozen=True)
class Part:
    """What is known of one table: a file, a member of an archive, a sheet or a frame."""

    name: str
    format: str
    columns: dict[str, str]  # role -> the log's name
    time_is: str | None  # "start", "end", "timestamp" (either) or "answered"
    notes: dict[str, int]  # what was done to values -> in how many rows
    concept_names: dict[str, str]


@dataclass(frozen=True)
class Staged:
    part: Part
    rows: pl.LazyFrame  # SCHEMA, without the columns that the log has nothing for
    set_aside: pl.LazyFrame  # line, reason, text


def write(tables: list[Staged], path: Path) -> None:
    frames = [
        frame.with_columns(part=pl.lit(at, pl.UInt32))
        for at, table in enumerate(tables)
        for frame in (table.rows, table.set_aside)
    ]
    about = {"version": VERSION, "parts": [asdict(table.part) for table in tables]}
    pl.concat(frames, how="diagonal").sink_parquet(path, metadata={METADATA_KEY: json.dumps(about)})


def load(path: Path) -> list[Staged]:
    about = json.loads(pl.read_parquet_metadata(path).get(METADATA_KEY, "{}"))
    if about.get("version") != VERSION:
        raise LfektError("is not a log staged by this version of lfekt")
    tables = []
    for at, part in enumerate(about["parts"]):
        rows = pl.scan_parquet(path, glob=False).filter(part=at)
        sound = rows.filter(pl.col("reason").is_null()).drop("part", "reason", "text")
        tables.append(Staged(Part(**part), sound, rows.drop_nulls("reason").select("line", "reason", "text")))
    return tables
