"""A table as columns of text, so that every kind of source goes through one reading of values."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any, cast

import polars as pl

from lfekt.data import formats, lines
from lfekt.data.formats import Reading
from lfekt.data.values import JOINER
from lfekt.settings import DataSettings

_ACCOUNTS = {name: pl.col(name) for name in ("line", "reason", "text")}


@dataclass(frozen=True)
class Raw:
    """One table as its file has it."""

    name: str
    reading: Reading
    rows: pl.LazyFrame  # `line`, `reason`, `text`, and each wanted column under its place in the header
    separator: str = ""  # of fields; empty where numbers and times were stored as such
    assumed_western: bool = False  # its bytes are not Unicode, and no setting names their code page


def from_frame(name: str, frame: Any, settings: DataSettings) -> Raw:
    """A Polars or pandas frame. Its `line` is the row's number, from 1."""
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame = _from_pandas(frame)
    return _table(name, frame.lazy(), settings, {"line": pl.int_range(pl.len()) + 1})


def _from_pandas(frame: Any) -> pl.DataFrame:
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns: dict[str, pl.Series] = {}
    for name, column in frame.items():
        if column.dtype == object:  # may mix numbers, text and lists
            column = column.map(_text, na_action="ignore").astype("string")
        columns.setdefault(str(name), pl.Series(pl.from_pandas(column)))
    return pl.DataFrame(columns)


def _table(name: str, frame: pl.LazyFrame, settings: DataSettings, accounts: dict[str, pl.Expr]) -> Raw:
    schema = frame.collect_schema()
    reading = formats.recognise(schema.names(), settings)
    columns = {str(place): _as_text(pl.nth(place), schema.dtypes()[place]) for place in reading.wanted}
    unbroken = dict.fromkeys(("reason", "text"), pl.lit(None, pl.String))
    return Raw(name, reading, frame.select(**columns, **(unbroken | accounts)))


def _as_text(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if isinstance(kind, pl.List | pl.Array):
        members = column.cast(pl.List(kind.inner)).list.eval(
            _as_text(pl.element(), cast(pl.DataType, kind.inner))
        )
        return members.list.join(JOINER) + JOINER
    if isinstance(kind, pl.Datetime) and kind.time_zone:
        return column.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%d %H:%M:%S%.fZ")
    if isinstance(kind, pl.Duration):
        return (column.dt.total_microseconds() / 1e6).cast(pl.String)
    if kind.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict):
        return json.dumps(value, default=str)
    if isinstance(value, Iterable):
        return "".join(f"{_text(member) or ''}{JOINER}" for member in value)
    return str(value).removesuffix(".0")


def from_lines(name: str, blocks: Iterator[str], size: int, settings: DataSettings) -> Raw:
    layout = replace(settings, format=formats.LINE_FORMATS[size])
    return replace(_table(name, lines.read(blocks, size).lazy(), layout, _ACCOUNTS), separator=",")


def from_json_lines(name: str, blocks: Iterator[str], settings: DataSettings) -> Raw:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)  # ids and times keep every digit
    wanted = cache(lambda key: formats.familiar([key], settings) or formats.plain(key).startswith("kc"))
    keys: dict[str, None] = {}
    frames = []
    numbered = ((number, line) for number, line in lines.numbered(blocks) if line.strip())
    while batch := list(islice(numbered, 20_000)):
        rows = []
        for number, line in batch:
            try:
                record = decoder.decode(line)
                row = {key: _text(value) for key, value in record.items() if wanted(key)}
                keys.update(record if len(keys) < 100 else row)
            except (ValueError, AttributeError, RecursionError):
                row = {"\0reason": "not a JSON object", "\0text": line}
            rows.append(row | {"\0line": str(number)})
        frames.append(pl.DataFrame(rows, dict.fromkeys([*keys, "\0line", "\0reason", "\0text"], pl.String)))
    table = pl.concat(frames, how="diagonal")
    raw = _table(name, table.select(*keys).lazy(), settings, {})
    accounts = table.select(pl.col(f"\0{column}").alias(column) for column in _ACCOUNTS).cast(
        {"line": pl.Int64}
    )
    return replace(raw, rows=raw.rows.with_columns(accounts))
