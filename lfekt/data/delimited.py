"""Delimited text, a block at a time, with every physical line accounted for. Arrow cuts the records."""

import csv
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from lfekt.data import raw
from lfekt.data.formats import KNOWN_NAMES, plain
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

MAX_ROW = 1 << 20  # bytes
HEADER_WITHIN = 50  # lines
SEPARATORS = ",\t;|"
UNCLOSED = "a quote is never closed"


@dataclass(frozen=True)
class _Dialect:
    separator: str
    width: int
    wanted: Sequence[int]
    escaped: bool = False  # a backslash escapes a quote, as well as a second quote
    multiline: bool = False  # records are expected to run over lines


def read(name: str, blocks: Iterator[str], settings: DataSettings) -> raw.Raw:
    first = next(blocks)
    lines = first.split("\n", 2 * HEADER_WITHIN)
    above, separator, header = _header(lines[: 2 * HEADER_WITHIN], settings)
    body = "\n".join(lines[above:])
    opening = body[: MAX_ROW // 2]

    @cache
    def dialect(multiline: bool) -> _Dialect:
        return _dialect(opening, header, _Dialect(separator, len(header), [], multiline, multiline))

    def sample() -> pl.DataFrame:
        every = replace(dialect(False), wanted=range(min(len(header), dialect(False).width)))
        rows = _rows(opening.encode() + b"\n", 1, every, last=len(opening) == len(body))[0]
        return rows.filter(pl.col("reason").is_null()).drop(*raw.ACCOUNTS).head(raw.SAMPLE_ROWS)

    def rows(places: Sequence[int], multiline: bool) -> raw.Rows:
        return raw.gathered(
            _blocks(chain([body], blocks), above + 1, replace(dialect(multiline), wanted=places))
        )

    return raw.Raw(name, header, cache(sample), rows, separator)


def _header(lines: list[str], settings: DataSettings) -> tuple[int, str, list[str]]:
    """Its last line, its separator and its names. It is the first line with most names that we know."""
    known, found = KNOWN_NAMES | set(map(plain, settings.columns.values())), []
    for at in range(min(len(lines), HEADER_WITHIN)):
        for separator in SEPARATORS:
            reader = csv.reader(_ended(lines[at:]), delimiter=separator, skipinitialspace=True)
            try:
                cells = next(reader, [])
            except csv.Error:  # a cell that is longer than any name
                cells = []
            familiar = min(len(set(map(plain, cells)) & known - {""}), 3)
            found.append(((familiar, len(cells), -reader.line_num), (at + reader.line_num, separator, cells)))
        if max(rank for rank, _ in found)[0] == 3:
            break
    (familiar, *_), header = max(found, key=lambda each: each[0])
    if not familiar:  # the first of the widest lines
        header = max(found, key=lambda each: each[0][1])[1]
    return header


def _ended(lines: Sequence[str]) -> Iterator[str]:
    return (line + "\n" for line in lines)


def _dialect(opening: str, header: Sequence[str], usual: _Dialect) -> _Dialect:
    # The header alone, or the rows alone, may end in a separator.
    rows = [
        cells for line in islice(filter(None, opening.split("\n", 20)), 20) if (cells := _cut(line, usual))
    ]
    if {len(cells) for cells in rows} == {usual.width + 1} and not any(cells[-1] for cells in rows):
        usual = replace(usual, width=usual.width + 1)
    elif {len(cells) for cells in rows} == {usual.width - 1} and not header[-1]:
        usual = replace(usual, width=usual.width - 1)
    if '\\"' not in opening:
        return usual

    def sound_rows(dialect: _Dialect) -> int:
        return _rows(opening.encode() + b"\n", 1, dialect, last=True)[0]["reason"].null_count()

    # The format has a way to escape a quote, but a copy that was saved again may have the other.
    return max(usual, replace(usual, escaped=not usual.escaped), key=sound_rows)


def _blocks(blocks: Iterator[str], line: int, dialect: _Dialect) -> Iterator[pl.DataFrame]:
    """One thread decodes the next block while this one cuts the last."""
    data = next(blocks).encode()
    with ThreadPoolExecutor(1) as pool:
        coming = None if len(data) < MAX_ROW else pool.submit(next, blocks, None)
        while True:
            more = coming.result() if coming else next(blocks, None)
            if more is None:
                yield _rows(data + b"\n", line, dialect, last=True)[0]
                return
            coming, end = pool.submit(next, blocks, None), data.rfind(b"\n") + 1
            rows, used, line = _rows(memoryview(data)[:end], line, dialect, last=False)
            yield rows
            if len(data) - end > MAX_ROW:
                raise LfektError(f"line {line} starts a row of more than {MAX_ROW >> 20} MB")
            data = data[used:] + more.encode()


def _records(data: Any, dialect: _Dialect, lines: int) -> tuple[pl.DataFrame, np.ndarray]:
    """The records that fit the header, each with its `record` number; and every record's lines."""
    misfits: dict[int, int] = {}

    def note(row: arrow_csv.InvalidRow) -> str:
        misfits[row.number - 1] = row.text.count("\n") + 1
        return "skip"

    names = list(map(str, range(dialect.width)))
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator,
            escape_char=dialect.escaped and "\\",
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    spans = np.ones(len(table) + len(misfits), np.int64)
    spans[list(misfits)] = list(misfits.values())
    fitting = np.delete(np.arange(len(spans)), list(misfits))
    if spans.sum() < lines and len(table):
        for column in map(pa.ChunkedArray.combine_chunks, table.columns):
            _, offsets, text = column.buffers()
            breaks = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
            spans[fitting] += np.diff(breaks.searchsorted(np.frombuffer(offsets, np.int32)[: len(table) + 1]))
    spans[-1] += lines - spans.sum()  # a quote that is still open has taken the last line's end
    return pl.DataFrame(
        table.select(list(map(str, dialect.wanted))).append_column("record", [fitting])
    ), spans


def _rows(data: Any, first_line: int, dialect: _Dialect, *, last: bool) -> tuple[pl.DataFrame, int, int]:
    """The rows in some whole lines, the bytes that they take, and the next line.

    Unless these lines are the `last`, their last record is left, since it may go on.
    """
    array, wanted = np.frombuffer(data, np.uint8), list(map(str, dialect.wanted))
    ends = np.concatenate(([0], np.flatnonzero(array == ord("\n")) + 1))  # of each line, after a zero
    schema = {**raw.ACCOUNTS, **dict.fromkeys(wanted, pl.String())}
    if len(ends) == 1:
        return pl.DataFrame(schema=schema), 0, first_line
    rows, spans = _records(data, dialect, len(ends) - 1)
    firsts = spans.cumsum() - spans
    sizes = ends[firsts + spans] - ends[firsts]
    done = len(spans) - (not last and sizes[-1] <= MAX_ROW)
    if (long := np.flatnonzero(np.diff(ends) > MAX_ROW)).size:
        raise LfektError(f"line {first_line + long[0]} starts a row of more than {MAX_ROW >> 20} MB")

    def text(record: int) -> list[str]:
        return (
            bytes(data[ends[firsts[record]] : ends[firsts[record] + spans[record]] - 1]).decode().split("\n")
        )

    doubtful = np.ones(len(spans), bool)
    doubtful[rows["record"]] = False
    if (several := np.flatnonzero(~doubtful & (spans > 1))).size:
        # A stray quote that another happens to close has swallowed the rows between them.
        marks = np.flatnonzero(array == ord(dialect.separator)).searchsorted(ends)
        second = np.diff(marks)[firsts[several] + 1], np.diff(marks)[firsts[several] + spans[several] - 1]
        for record in several[np.maximum(*second) >= dialect.width - 1].tolist():
            later = [line for line in text(record)[1:] if line.strip()]
            doubtful[record] = 2 * sum(len(_cut(line, dialect)) == dialect.width for line in later) > len(
                later
            )
    doubtful[done:] = True
    rows = rows.filter(~doubtful[rows["record"]])
    rows = rows.select(*wanted, line=pl.Series(firsts[rows["record"]] + first_line))
    if wanted:  # an empty row, or one of separators alone
        rows = rows.filter(pl.any_horizontal(pl.col(wanted).str.strip_chars() != ""))
    again = [
        row
        for record in np.flatnonzero(doubtful[:done]).tolist()
        for row in _line_by_line(text(record), first_line + firsts[record], dialect)
    ]
    if dialect.multiline:  # the further lines of a broken record are no rows of their own
        again = _without_tails(again, rows["line"])
    rows = pl.concat([pl.DataFrame(again, schema, orient="row"), rows], how="diagonal")
    line = int(firsts[done]) if done < len(spans) else len(ends) - 1
    return rows.sort("line") if again else rows, int(ends[line]), first_line + line


def _cut(line: str, dialect: _Dialect) -> list[str]:
    """One line on its own. If its quotes do not close, they are no quotes."""
    try:
        escape = "\\" if dialect.escaped else None
        return next(csv.reader([line], delimiter=dialect.separator, escapechar=escape, strict=True), [])
    except csv.Error:
        return line.split(dialect.separator)


def _line_by_line(lines: list[str], first_line: int, dialect: _Dialect) -> Iterator[list[Any]]:
    for number, line in enumerate(lines, first_line):
        if not line.strip(f' \t"{dialect.separator}'):
            continue
        cells, reason = _cut(line, dialect), None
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
    """Of broken lines with no sound row between them, the first."""
    gaps = sound_lines.search_sorted(pl.Series([row[0] for row in rows], dtype=pl.Int64))
    keys = [(gap, bool(row[1])) for gap, row in zip(gaps, rows, strict=True)]
    return [row for at, row in enumerate(rows) if not (at and row[1] and keys[at] == keys[at - 1])]
