"""Lines of delimited text to rows, with every line accounted for. Arrow cuts the records."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from lfekt.data.raw import ACCOUNTS
from lfekt.errors import LfektError

MAX_ROW = 1 << 20  # bytes
UNCLOSED = "a quote is never closed"

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Dialect:
    separator: str
    width: int
    wanted: Sequence[int]
    escaped: bool = False  # a backslash escapes a quote, as well as a second quote
    multiline: bool = False  # records are expected to run over lines
    broken: set[int] = field(default_factory=set)  # the columns in which line breaks have been met


def too_long(line: int) -> LfektError:
    return LfektError(f"line {line} starts a row of more than {MAX_ROW >> 20} MB")


def _records(
    data: Any, dialect: Dialect, lines: int, columns: Sequence[int]
) -> tuple[pl.DataFrame, Integers]:
    """The records that fit the header, each with its `record` number; and the lines of every record."""
    misfits: dict[int, int] = {}

    def note(row: arrow_csv.InvalidRow) -> str:
        misfits[row.number - 1] = row.text.count("\n") + 1
        return "skip"

    names, read = list(map(str, range(dialect.width))), list(map(str, columns))
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator,
            escape_char=dialect.escaped and "\\",
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        arrow_csv.ConvertOptions(
            include_columns=read, column_types=dict.fromkeys(read, pa.string()), check_utf8=False
        ),
    )
    spans = np.ones(len(table) + len(misfits), np.int64)
    spans[list(misfits)] = list(misfits.values())
    fitting = np.delete(np.arange(len(spans)), list(misfits))
    if spans.sum() < lines:
        for place, column in zip(columns, table.columns, strict=True) if len(table) else ():
            _, offsets, text = column.chunk(0).buffers()
            if len(breaks := np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))):
                dialect.broken.add(place)
                spans[fitting] += np.diff(
                    breaks.searchsorted(np.frombuffer(offsets, np.int32)[: len(table) + 1])
                )
                spans[-1] -= place == dialect.width - 1 and column[-1].as_py().endswith("\n")  # if it is open
        if spans.sum() != lines and len(columns) < dialect.width:  # the other breaks are in columns not read
            return _records(data, dialect, lines, range(dialect.width))
    spans[-1] += lines - spans.sum()
    return pl.DataFrame(
        table.select(list(map(str, dialect.wanted))).append_column("record", [fitting])
    ), spans


def rows(data: Any, first_line: int, dialect: Dialect, *, last: bool) -> tuple[pl.DataFrame, int, int]:
    """The rows in some whole lines, the bytes that they take, and the next line.

    Unless these lines are the `last`, their last record is left, since it may go on.
    """
    ends = np.concatenate(
        ([0], np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)
    )  # of each line
    wanted, sizes = list(map(str, dialect.wanted)), np.diff(ends)
    schema = {**ACCOUNTS, **dict.fromkeys(wanted, pl.String())}
    if not len(sizes):
        return pl.DataFrame(schema=schema), 0, first_line
    if sizes.max() > MAX_ROW:
        raise too_long(first_line + int(sizes.argmax()))
    found, spans = _records(data, dialect, len(sizes), sorted({*dialect.wanted, *dialect.broken}))
    firsts = np.append(spans.cumsum() - spans, len(sizes))
    done = len(spans) - (not last and ends[-1] - ends[firsts[-2]] <= MAX_ROW)

    def lines_of(record: int) -> list[str]:
        return bytes(data[ends[firsts[record]] : ends[firsts[record + 1]] - 1]).decode().split("\n")

    sound = np.zeros(len(spans), bool)
    sound[found["record"]] = True
    # A stray quote that another happens to close has swallowed the rows between them.
    several = np.flatnonzero(sound & (spans > 1))
    inner = np.maximum(sizes[firsts[several] + 1], sizes[firsts[several] + spans[several] // 2])
    for record in several[inner >= dialect.width].tolist():
        later = [line for line in lines_of(record)[1:] if line.strip()]
        sound[record] = 2 * sum(len(cut(line, dialect)) == dialect.width for line in later) <= len(later)
    doubtful, sound[done:] = np.flatnonzero(~sound[:done]).tolist(), False

    found = found.filter(sound[found["record"]])
    found = found.select(*wanted, line=pl.Series(firsts[found["record"]] + first_line))
    found = found.filter(pl.any_horizontal(pl.col(wanted).str.contains(r"\S")))
    again = [row for at in doubtful for row in _line_by_line(lines_of(at), first_line + firsts[at], dialect)]
    if dialect.multiline:
        again = _without_tails(again, found["line"])
    found = pl.concat([pl.DataFrame(again, schema, orient="row"), found], how="diagonal")
    return found.sort("line") if again else found, int(ends[firsts[done]]), first_line + int(firsts[done])


def cut(line: str, dialect: Dialect) -> list[str]:
    """One line on its own. If its quotes do not close, they are no quotes."""
    try:
        escape = "\\" if dialect.escaped else None
        return next(csv.reader([line], delimiter=dialect.separator, escapechar=escape, strict=True), [])
    except csv.Error:
        return line.split(dialect.separator)


def _line_by_line(lines: list[str], first_line: int, dialect: Dialect) -> Iterator[list[Any]]:
    for number, line in enumerate(lines, first_line):
        if not line.strip(f' \t"{dialect.separator}'):
            continue
        cells, reason = cut(line, dialect), None
        if len(cells) != dialect.width:
            reason = (
                UNCLOSED
                if line.count('"') % 2
                else f"{len(cells)} fields where the header has {dialect.width}"
            )
        elif line.count('"') % 2 and any(cells[place].startswith('"') for place in dialect.wanted):
            reason = UNCLOSED
        yield [
            number,
            reason,
            reason and line,
            *(None if reason else cells[place] for place in dialect.wanted),
        ]


def _without_tails(rows: list[list[Any]], sound_lines: pl.Series) -> list[list[Any]]:
    """The further lines of a broken record are no rows of their own."""
    gaps = sound_lines.search_sorted(pl.Series([row[0] for row in rows], dtype=pl.Int64))
    keys = [(gap, bool(row[1])) for gap, row in zip(gaps, rows, strict=True)]
    return [row for at, row in enumerate(rows) if not (at and row[1] and keys[at] == keys[at - 1])]
