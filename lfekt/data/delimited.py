"""Delimited text, a block at a time, with every physical line accounted for."""

import csv
import io
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from lfekt.data import formats
from lfekt.data.formats import Reading
from lfekt.data.settings import DataSettings
from lfekt.errors import LfektError

MAX_ROW = 1 << 20  # characters
HEADER_WITHIN = 50  # lines
SEPARATORS = ",\t;|"
UNCLOSED = "a quote is never closed"


def read(blocks: Iterator[str], settings: DataSettings) -> tuple[Reading, str, pl.LazyFrame]:
    """How the text is read, its separator, and its rows: `line`, `reason`, `text` and the wanted columns."""
    first = next(blocks)
    lines = first.split("\n", HEADER_WITHIN)
    at, separator, header = _header(lines[:HEADER_WITHIN], settings)
    reading = formats.recognise(header, settings)
    body = "\n".join(lines[at + 1 :])
    escaped = _is_escaped(body[:MAX_ROW], separator, reading)
    parse = partial(_fields, reading=reading, separator=separator, escaped=escaped)

    # The wanted columns wait as Parquet, in a small share of the memory that they would take as text.
    # One thread cuts the next block into records while another parses the last.
    parsed: deque[Future[bytes]] = deque()
    with ThreadPoolExecutor(1) as pool:
        for records in _records(chain([body], blocks), _record(separator, escaped), first_line=at + 2):
            if len(parsed) > 1:
                parsed[-2].result()
            parsed.append(pool.submit(parse, records))
    return reading, separator, pl.scan_parquet([block.result() for block in parsed])


def _header(lines: list[str], settings: DataSettings) -> tuple[int, str, list[str]]:
    candidates = [
        (
            at,
            separator,
            next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)),
        )
        for at, line in enumerate(lines)
        for separator in SEPARATORS
    ]
    return max(candidates, key=lambda each: (min(formats.familiar(each[2], settings), 3), len(each[2])))


def _record(separator: str, escaped: bool) -> str:
    """A pattern for one record whose quotes all close."""
    inside = r'[^"\\]|""|\\(?s:.)' if escaped else r'[^"]|""'
    on_one_line = inside.replace("[^", r"[^\n")
    bare = rf'[^"\n{separator}][^\n{separator}]*'
    field = rf'(?:"(?:{inside})*" *|"(?:{on_one_line})*"{bare}|{bare})?'
    return rf"{field}(?:[{separator}]{field})*\n"


def _is_escaped(sample: str, separator: str, reading: Reading) -> bool:
    """Whether a backslash escapes a quote. The format has a habit, but a copy saved again may have lost it."""
    if '\\"' not in sample:
        return reading.format.multiline

    def whole_rows(escaped: bool) -> tuple[int, bool]:
        records = next(_records(iter([sample]), _record(separator, escaped), first_line=1))
        rows = pl.read_parquet(_fields(records, reading, separator, escaped))
        return rows["reason"].null_count(), escaped == reading.format.multiline

    return max(False, True, key=whole_rows)


def _records(blocks: Iterator[str], record: str, first_line: int) -> Iterator[pl.DataFrame]:
    """Cut text into records. Where none starts, one line is cut off, so a stray quote costs only its row."""
    text = next(blocks)
    for following in chain(blocks, [None]):
        if following is None:
            text += "\n"
        pieces = pl.Series("text", [text]).str.extract_all(rf"{record}|[^\n]*\n|[^\n]+")[0]
        size = pieces.str.len_bytes()
        # What starts near the end of a block may go on in the next.
        done = len(pieces) if following is None else int((size.cum_sum(reverse=True) > MAX_ROW).sum())
        text = pieces[done:].str.join("").item() + (following or "")
        spans = pieces[:done].str.count_matches("\n", literal=True).cast(pl.Int64)
        records = pl.DataFrame({"text": pieces[:done], "line": spans.cum_sum() - spans + first_line})
        if (long := records.filter(size[:done] > MAX_ROW)).height:
            raise LfektError(f"line {long['line'][0]} starts a row of more than {MAX_ROW >> 20} MB")
        first_line += int(spans.sum())
        yield records


def _fields(records: pl.DataFrame, reading: Reading, separator: str, escaped: bool) -> bytes:
    """The wanted fields of each record, or the reason why it has none, as Parquet."""
    text, width = pl.col("text"), len(reading.header)
    records = records.filter(text.str.contains(rf'[^\s"{separator}]'))
    # A piece of several lines was cut as a record; only one of a single line can be a stray.
    single = text.str.find("\n", literal=True) == text.str.len_bytes() - 1
    suspect = pl.when(single & text.str.contains('"', literal=True)).then(text)
    unclosed = ~suspect.str.contains(rf"\A{_record(separator, escaped)}\z")
    records = records.with_columns(reason=pl.when(unclosed).then(pl.lit(UNCLOSED)))
    closed = records.filter(pl.col("reason").is_null())
    misfits: dict[int, str] = {}

    def note(row: arrow_csv.InvalidRow) -> str:
        misfits[row.number - 1] = f"{row.actual_columns} fields where the header has {width}"
        return "skip"

    wanted = [str(place) for place in reading.wanted]
    data = (closed["text"].str.join("").item() or "\n").encode()
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=[*map(str, range(width))]
        ),
        arrow_csv.ParseOptions(delimiter=separator, escape_char=escaped and "\\", invalid_row_handler=note),
        arrow_csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
    )
    fits = ~pl.int_range(pl.len()).is_in(list(misfits))
    rows = pl.DataFrame(table).with_columns(closed.filter(fits)["line"])
    broken = closed.filter(~fits).with_columns(reason=pl.Series(list(misfits.values()), dtype=pl.String))
    rows = pl.concat([rows, broken, records.drop_nulls("reason")], how="diagonal").sort("line")
    if reading.format.multiline:
        # The further lines of a broken record are no rows of their own.
        bad = pl.col("reason").is_not_null()
        opened = pl.when(~bad | (pl.col("reason") == UNCLOSED)).then(bad).forward_fill().shift()
        rows = rows.filter(~(bad & opened.fill_null(False) & ~text.str.contains(r'^"?\d+"?[,;\t]')))
    packed = io.BytesIO()
    rows.write_parquet(packed, compression="lz4", statistics=False)
    return packed.getvalue()
