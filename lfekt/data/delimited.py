"""Delimited text: its header, its dialect, and its rows a block at a time."""

import csv
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import chain, islice

import polars as pl

from lfekt.data import raw, records
from lfekt.data.formats import KNOWN_NAMES, plain
from lfekt.data.records import Dialect
from lfekt.settings import DataSettings

HEADER_WITHIN = 50  # lines
SEPARATORS = ",\t;|"


def read(name: str, blocks: Iterator[str], settings: DataSettings) -> raw.Raw:
    first = next(blocks)
    lines = first.split("\n", 2 * HEADER_WITHIN)
    above, separator, header = _header(lines[: 2 * HEADER_WITHIN], settings)
    body = "\n".join(lines[above:])
    opening = body[: records.MAX_ROW // 2]

    @cache
    def dialect(multiline: bool) -> Dialect:
        return _dialect(opening, header, Dialect(separator, len(header), [], multiline, multiline))

    def sample() -> pl.DataFrame:
        every = replace(dialect(False), wanted=range(min(len(header), dialect(False).width)))
        rows = records.rows(opening.encode() + b"\n", 1, every, last=len(opening) == len(body))[0]
        return rows.filter(pl.col("reason").is_null()).drop(*raw.ACCOUNTS).head(raw.SAMPLE_ROWS)

    def rows(places: Sequence[int], multiline: bool) -> raw.Rows:
        return raw.stacked(
            list(_blocks(chain([body], blocks), above + 1, replace(dialect(multiline), wanted=places)))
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


def _dialect(opening: str, header: Sequence[str], usual: Dialect) -> Dialect:
    # The header alone, or the rows alone, may end in a separator.
    rows = [
        cells
        for line in islice(filter(None, opening.split("\n", 20)), 20)
        if (cells := records.cut(line, usual))
    ]
    if {len(cells) for cells in rows} == {usual.width + 1} and not any(cells[-1] for cells in rows):
        usual = replace(usual, width=usual.width + 1)
    elif {len(cells) for cells in rows} == {usual.width - 1} and not header[-1]:
        usual = replace(usual, width=usual.width - 1)
    if '\\"' not in opening:
        return usual

    telling = opening[: opening.index('\\"') + (1 << 15)].encode() + b"\n"

    def sound_rows(dialect: Dialect) -> int:
        return records.rows(telling, 1, replace(dialect, wanted=[0]), last=True)[0]["reason"].null_count()

    # The format has a way to escape a quote, but a copy that was saved again may have the other.
    return max(usual, replace(usual, escaped=not usual.escaped), key=sound_rows)


def _blocks(blocks: Iterator[str], line: int, dialect: Dialect) -> Iterator[raw.Rows]:
    """This thread cuts a block while another decodes the next and packs the last."""

    def encoded() -> bytes | None:
        return None if (block := next(blocks, None)) is None else block.encode()

    data, more = encoded() or b"", encoded()
    with ThreadPoolExecutor(1) as pool:
        packed = []
        while more is not None:
            coming, end = pool.submit(encoded), data.rfind(b"\n") + 1
            rows, used, line = records.rows(memoryview(data)[:end], line, dialect, last=False)
            packed.append(pool.submit(raw.packed, rows))
            if len(data) - end > records.MAX_ROW:
                raise records.too_long(line)
            data, more = data[used:] + more, coming.result()
        yield from (each.result() for each in packed)
    yield raw.packed(records.rows(data + b"\n", line, dialect, last=True)[0])
