"""A table as columns of text, so that every kind of source goes through one reading of values."""

import io
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, cast

import polars as pl

JOINER = "\x1f"  # between the members of a list that is held as text
SAMPLE_ROWS = 5000
# Each row's line in its file and, if it could not be cut into cells, why not and its text.
ACCOUNTS = pl.Schema({"line": pl.Int64(), "reason": pl.String(), "text": pl.String()})
SMALL = 10_000  # rows

Rows = pl.DataFrame | pl.LazyFrame


@dataclass(frozen=True)
class Raw:
    """One table as its source has it. A column goes by its place in the header, as text: "0", "1" ..."""

    name: str
    header: Sequence[str]
    sample: Callable[[], pl.DataFrame]  # the first rows, with every column
    read: Callable[[Sequence[int], bool], Rows]  # once: ACCOUNTS and some columns, given `Format.multiline`
    separator: str = ""  # of fields; empty where numbers and times were stored as such
    format: str | None = None  # where the source shows it, and not the header
    sheet: bool = False  # of a workbook, which may hold notes and summaries beside its logs


def packed(block: pl.DataFrame) -> Rows:
    """A large block waits as Parquet, in a small share of the memory that it would take as text."""
    if len(block) < SMALL:
        return block
    block.write_parquet(buffer := io.BytesIO(), compression="lz4", statistics=False)
    return pl.scan_parquet(buffer.getvalue())


def gathered(blocks: Iterable[pl.DataFrame]) -> Rows:
    return stacked(list(map(packed, blocks)))


def stacked(tables: Sequence[Rows]) -> Rows:
    """Thousands of small tables are one frame, since a query over so many would be slow to plan."""
    if all(isinstance(table, pl.DataFrame) for table in tables):
        return pl.concat(cast(list[pl.DataFrame], tables), how="diagonal", rechunk=True)
    runs = (
        (eager, list(run)) for eager, run in groupby(tables, lambda table: isinstance(table, pl.DataFrame))
    )
    return pl.concat(
        [each.lazy() for eager, run in runs for each in ([stacked(run)] if eager else run)], how="diagonal"
    )


def from_text(name: str, header: Sequence[str], rows: Rows, **about: Any) -> Raw:
    """`rows` has the columns "0", "1" ... as text, and ACCOUNTS."""

    def read(places: Sequence[int], _: bool) -> Rows:
        return rows.select(*ACCOUNTS, *map(str, places))

    return Raw(
        name, header, cache(lambda: rows.lazy().head(SAMPLE_ROWS).drop(*ACCOUNTS).collect()), read, **about
    )


def from_frame(name: str, frame: Any) -> Raw:
    """A Polars or pandas frame. Its `line` is the row's number, from 1."""
    table: Rows = frame if isinstance(frame, pl.DataFrame | pl.LazyFrame) else _from_pandas(frame)
    schema = table.collect_schema()
    leaves = [leaf for at, column in enumerate(schema.items()) for leaf in _leaves(pl.nth(at), *column)]
    unbroken = dict.fromkeys(("reason", "text"), pl.lit(None, pl.String))
    columns = {str(place): column for place, (_, column) in enumerate(leaves)}
    rows = table.lazy().select(**columns, **unbroken, line=pl.int_range(pl.len()) + 1)
    return from_text(name, [leaf for leaf, _ in leaves], rows)


def _from_pandas(frame: Any) -> pl.DataFrame:
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns: dict[str, pl.Series] = {}
    for name, column in frame.items():
        if column.dtype == object:  # may mix numbers, text and lists
            column = column.map(as_text, na_action="ignore").astype("string")
        columns.setdefault(str(name), pl.Series(pl.from_pandas(column)))
    return pl.DataFrame(columns)


def _leaves(column: pl.Expr, name: str, kind: pl.DataType) -> list[tuple[str, pl.Expr]]:
    """The fields of a struct go by dotted names."""
    if not isinstance(kind, pl.Struct):
        return [(name, _column_as_text(column, kind))]
    inner = (
        (column.struct.field(f.name), f"{name}.{f.name}", cast(pl.DataType, f.dtype)) for f in kind.fields
    )
    return [leaf for each in inner for leaf in _leaves(*each)]


def _column_as_text(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if isinstance(kind, pl.List | pl.Array):
        member = _column_as_text(pl.element(), cast(pl.DataType, kind.inner))
        return column.cast(pl.List(kind.inner)).list.eval(member).list.join(JOINER) + JOINER
    if isinstance(kind, pl.Struct):
        return column.struct.json_encode()
    if kind in (pl.Binary, pl.Object):
        return pl.lit(None, pl.String)
    if isinstance(kind, pl.Datetime) and kind.time_zone:
        return column.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%d %H:%M:%S%.fZ")
    if isinstance(kind, pl.Duration):
        return column.dt.to_string("iso")
    if kind.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def as_text(value: Any) -> str | None:
    """One value of JSON, SQL or pandas."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict):
        return json.dumps(value, default=str)
    if isinstance(value, Iterable) and not isinstance(value, bytes | memoryview):
        return "".join(f"{as_text(member) or ''}{JOINER}" for member in value) or JOINER
    return str(value).removesuffix(".0")
