"""Delimited text, a block at a time, with every physical line accounted for."""

import csv
import io
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from lfekt.data import formats
from lfekt.data.formats import Reading
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

MAX_ROW = 1 << 20  # characters
HEADER_WITHIN = 50  # lines
SEPARATORS = ",\t;|"


@dataclass(frozen=True)
class _Dialect:
    reading: Reading
    separator: str
    width: int
    escaped: bool  # by a backslash, as well as by doubling a quote

    @property
    def record(self) -> str:
        """A pattern for one record whose quotes all close."""
        backslash, escape = (r"\\", r"|\\.") if self.escaped else ("", "")
        quoted = rf'"(?s:[^"{backslash}]|""{escape})*"'
        on_one_line = rf'"(?:[^"\n{backslash}]|""{escape})*"'
        bare = rf'(?:[^"\n{self.separator}{backslash}]{escape})(?:[^\n{self.separator}{backslash}]{escape})*'
        field = rf"(?:{quoted} *|{on_one_line}{bare}|{bare})?"
        return rf"{field}(?:[{self.separator}]{field})*\n"


def read(blocks: Iterator[str], settings: DataSettings) -> tuple[Reading, str, pl.LazyFrame]:
    """How the text is read, its separator, and its rows: `line`, `reason`, `text` and the wanted columns."""
    first = next(blocks)
    lines = first.split("\n", HEADER_WITHIN)
    at, separator, header = _header(lines[:HEADER_WITHIN], settings)
    reading = formats.recognise(header, settings)
    body = "\n".join(lines[at + 1 :])
    dialect = _dialect(body[:MAX_ROW], separator, reading)

    # The wanted columns wait as Parquet, in a small share of the memory that they would take as text.
    # One thread cuts the next block into records while another parses the last.
    parsed: list[Future[bytes]] = []
    with ThreadPoolExecutor(1) as pool:
        for records in _records(chain([body], blocks), dialect.record, first_line=at + 2):
            if len(parsed) > 1:
                parsed[-2].result()
            parsed.append(pool.submit(_packed, records, dialect))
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


def _dialect(sample: str, separator: str, reading: Reading) -> _Dialect:
    """The format has a way to escape a quote, but a copy that was saved again may have the other."""
    width, rows = len(reading.header), [row for row in sample.split("\n", 20)[:20] if row]
    # The header alone, or the rows alone, may end in a separator.
    widths = {row.count(separator) + 1 for row in rows}
    if widths == {width + 1} and all(row.endswith(separator) for row in rows):
        width += 1
    elif widths == {width - 1} and not reading.header[-1]:
        width -= 1
    usual = _Dialect(reading, separator, width, reading.format.multiline)
    if '\\"' not in sample:
        return usual

    def whole_rows(dialect: _Dialect) -> int:
        records = next(_records(iter([sample]), dialect.record, first_line=1))
        return _fields(records, dialect)["reason"].null_count()

    return max(usual, replace(usual, escaped=not usual.escaped), key=whole_rows)


def _records(blocks: Iterator[str], record: str, first_line: int) -> Iterator[pl.DataFrame]:
    """Cut text into records. Where none starts, one line is cut off, so a stray quote costs only its row."""
    text = next(blocks)
    for following in chain(blocks, [None]):
        if following is None:
            text += "\n"
        block = pl.Series("text", [text]).str
        quoted = '"' in text or "\\" in text
        pieces = (block.extract_all(rf"{record}|.*\n|.+") if quoted else block.split("\n", inclusive=True))[0]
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


def _packed(records: pl.DataFrame, dialect: _Dialect) -> bytes:
    rows = _fields(records, dialect)
    bad, text = pl.col("reason").is_not_null(), pl.col("text")
    # A stray quote that another happens to close has swallowed the rows between them.
    swallowed = rows.filter(bad & text.str.contains("\n.")).select("line", text.str.extract_all(".*\n"))
    if len(swallowed):
        apart = swallowed.with_columns(line=pl.int_ranges("line", pl.col("line") + text.list.len()))
        again = _fields(apart.explode("line", "text"), dialect)
        rows = pl.concat([rows.join(swallowed, on="line", how="anti"), again], how="diagonal").sort("line")
    if dialect.reading.format.multiline:
        # The further lines of a broken record are no rows of their own.
        rows = rows.filter(~(bad & bad.shift(fill_value=False) & ~text.str.contains(r'^"?\d+"?[,;\t]')))
    packed = io.BytesIO()
    rows.write_parquet(packed, compression="lz4", statistics=False)
    return packed.getvalue()


def _fields(records: pl.DataFrame, dialect: _Dialect) -> pl.DataFrame:
    """The wanted fields of each record, or its text and the reason why it has none."""
    text, width = pl.col("text"), dialect.width
    records = records.filter(text.str.contains(rf'[^\s"{dialect.separator}]'))
    # A piece of several lines was cut as a record; only one of a single line can be a stray.
    single = text.str.count_matches("\n", literal=True) == 1
    strays = records.filter(single).filter(~text.str.contains(rf"\A{dialect.record}\z"))
    closed = records.filter(~pl.col("line").is_in(strays["line"].implode()))
    misfits: dict[int, str] = {}

    def note(row: arrow_csv.InvalidRow) -> str:
        misfits[row.number - 1] = f"{row.actual_columns} fields where the header has {width}"
        return "skip"

    names, wanted = [*map(str, range(width))], [*map(str, dialect.reading.wanted)]
    data = closed["text"].str.join("").cast(pl.Binary).item() or b"\n"
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator, escape_char=dialect.escaped and "\\", invalid_row_handler=note
        ),
        arrow_csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
    )
    fits = pl.repeat(True, len(closed), eager=True).scatter(list(misfits), False)
    rows = pl.DataFrame(table).hstack(closed.filter(fits))
    # A cell may hold a line break, but not a whole row with it.
    cells = pl.col(wanted).str
    tangled = rows.filter(~single).filter(pl.any_horizontal(cells.contains("\n", literal=True)))
    tangled = tangled.filter(
        pl.any_horizontal(cells.count_matches(dialect.separator, literal=True) >= width - 1)
    )
    faults = [
        closed.filter(~fits).with_columns(reason=pl.Series(list(misfits.values()), dtype=pl.String)),
        pl.concat([strays, tangled.select(strays.columns)]).with_columns(
            reason=pl.lit("a quote is never closed")
        ),
    ]
    rows = rows.drop("text").filter(~pl.col("line").is_in(tangled["line"].implode()))
    rows = pl.concat([rows, *faults], how="diagonal")
    return rows if rows["line"].is_sorted() else rows.sort("line")
