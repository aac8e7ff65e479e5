"""Files, folders, archives and databases, opened down to the tables in them."""

import codecs
import gzip
import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, cast

import polars as pl
from pyarrow import ArrowInvalid

from lfekt.data import database, delimited, lines, nested
from lfekt.data.raw import Raw, from_frame
from lfekt.errors import LfektError
from lfekt.settings import DataSettings
from lfekt.text import natural

Opener = Callable[[], IO[bytes]]
Source = Path | str  # a file, or a database's URL

BLOCK = 12 << 20  # characters
TEXT = (".csv", ".tsv", ".txt", ".tab", ".dat", ".jsonl", ".ndjson", ".json")
DATABASES = (".sqlite", ".sqlite3", ".db")
SUFFIXES = (*TEXT, ".parquet", ".xlsx", ".xls", ".gz", ".zip", *DATABASES)
MAX_RATIO = 300  # of unpacked to packed size
MAX_WORKBOOK = 2e9  # bytes unpacked: a workbook is read whole
_FAULTS = (
    OSError,
    EOFError,
    zlib.error,
    zipfile.BadZipFile,
    pl.exceptions.PolarsError,
    ArrowInvalid,
    UnicodeError,
)


def log_files(logs: Any) -> list[Source]:
    """The files and databases that were named, and the logs in the folders that were named."""
    files: list[Source] = []
    for log in [logs] if isinstance(logs, str | os.PathLike) else logs:
        if database.is_url(log):
            files.append(str(log))
        elif (path := Path(log).expanduser()).is_dir():
            found = [each for each in path.rglob("*") if each.is_file() and is_log(each.relative_to(path))]
            if not found:
                raise LfektError(f"{path}: the folder holds no log ({', '.join(sorted(SUFFIXES))})")
            files += sorted(found, key=natural)
        elif path.is_file():
            files.append(path)
        else:
            raise LfektError(f"{path}: no such file")
    return files


def is_database(path: PurePath) -> bool:
    return path.suffix.lower() in DATABASES


def is_log(path: PurePath) -> bool:
    """Whether a file in a folder or an archive is taken for a log."""
    name = path.name.lower()
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
    other = name.startswith(("readme", "license")) or name.endswith(
        ("split.csv", ".set-aside.csv", "thumbs.db")
    )
    return path.suffix.lower() in SUFFIXES and not hidden and not other


@contextmanager
def blaming(name: str, nameless: bool = False) -> Iterator[None]:
    """Whatever stops the reading of a file becomes one line that names it."""
    try:
        yield
    except LfektError as error:
        raise LfektError(f"{name}: " * (not nameless) + str(error)) from None
    except _FAULTS as error:
        raise LfektError(f"{name}: cannot be read: {str(error).partition(chr(10))[0]}") from error


def tables_in(source: Source, settings: DataSettings) -> Iterator[Raw]:
    """The file's table, or each table of an archive or a workbook. Read each before asking for the next."""
    if isinstance(source, str) or is_database(source):
        yield database.from_query(source, settings.query)
        return
    with blaming(source.name):
        gigabytes = min(settings.max_unpacked_gb, max(0.1, MAX_RATIO * source.stat().st_size / 1e9))
        bounded = replace(settings, max_unpacked_gb=gigabytes)
        yield from _unpack(source.name, lambda: source.open("rb"), bounded, depth=0)


def _unpack(name: str, opener: Opener, settings: DataSettings, depth: int) -> Iterator[Raw]:
    """The first bytes tell what a file is, whatever it is called."""
    if depth > 2:
        raise LfektError("archives are nested too deep")
    with opener() as stream:
        magic = stream.read(4)
        stream.seek(0)
        if magic.startswith(b"\x1f\x8b"):
            yield from _unpack(name, partial(_gunzipped, stream), settings, depth + 1)
        elif magic in (b"PK\x03\x04", b"PK\x05\x06"):
            yield from _archive(name, stream, settings, depth)
        elif magic == b"PAR1":
            source = b"".join(_blocks(stream, stream, settings)) if depth else stream
            yield from_frame(name, pl.scan_parquet(source))
        elif magic == b"\xd0\xcf\x11\xe0":
            raise LfektError("an old or locked Excel workbook; save it as xlsx or CSV")
        else:
            yield _from_text(name, _decoded(stream, magic, settings), settings)


def _gunzipped(stream: IO[bytes]) -> IO[bytes]:
    stream.seek(0)
    return cast(IO[bytes], gzip.GzipFile(fileobj=stream))


def _archive(name: str, stream: IO[bytes], settings: DataSettings, depth: int) -> Iterator[Raw]:
    with zipfile.ZipFile(stream) as archive:
        workbook = "xl/workbook.xml" in archive.namelist()
        size = sum(member.file_size for member in archive.infolist())
        _check_size(size, settings)
        if workbook and size > MAX_WORKBOOK:
            raise LfektError(f"a workbook may unpack to {MAX_WORKBOOK / 1e9:g} GB; save it as CSV")
        if workbook:
            stream.seek(0)
            yield from _sheets(name, stream.read(), settings)
            return
        members = sorted(filter(is_log, map(PurePosixPath, archive.namelist())), key=natural)
        if not members:
            raise LfektError("the archive holds no log")
        for member in map(str, members):
            with blaming(member):
                if archive.getinfo(member).flag_bits & 1:
                    raise LfektError("is locked by a password")
                yield from _unpack(f"{name}/{member}", partial(archive.open, member), settings, depth + 1)


def _sheets(name: str, data: bytes, settings: DataSettings) -> Iterator[Raw]:
    import fastexcel

    try:
        book = fastexcel.read_excel(data)
        for sheet in book.sheet_names:
            cells = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
            if cells.width:
                found = _from_text(f"{name}/{sheet}", iter([cells.write_csv(include_header=False)]), settings)
                yield replace(found, separator="", sheet=True)
    except fastexcel.FastExcelError as error:
        raise OSError(error) from error


def _check_size(size: int, settings: DataSettings) -> None:
    if size > settings.max_unpacked_gb * 1e9:
        raise LfektError(
            f"holds more than {settings.max_unpacked_gb:.3g} GB; "
            f"the limits are data.max_unpacked_gb and {MAX_RATIO} times the packed size"
        )


def _blocks(reader: IO[Any], stream: IO[bytes], settings: DataSettings) -> Iterator[Any]:
    while block := reader.read(BLOCK):
        _check_size(stream.tell(), settings)
        yield block


def _western(error: UnicodeError) -> tuple[str, int]:
    """A byte that is not UTF-8 is Windows-1252's, whatever the rest of the file is.

    Western words have no long runs of such bytes. Those of other code pages cannot be told apart.
    """
    assert isinstance(error, UnicodeDecodeError)
    if re.match(rb"[\xb0-\xfe]{4}", error.object[error.start : error.start + 4]):
        raise LfektError(
            "is not UTF-8: name its code page, as with --set data.encoding=cp1251, or gbk, or cp1252"
        )
    return error.object[error.start : error.start + 1].decode("cp1252", "backslashreplace"), error.start + 1


codecs.register_error("lfekt.western", _western)


def _decoded(stream: IO[bytes], magic: bytes, settings: DataSettings) -> Iterator[str]:
    """Blocks of text, with every line ending as a newline."""
    unicode = json.detect_encoding(magic)
    encoding = settings.encoding if settings.encoding and unicode == "utf-8" else unicode
    errors = "lfekt.western" if encoding.startswith("utf-8") else "backslashreplace"  # which keeps ids apart
    try:
        text = io.TextIOWrapper(stream, encoding, errors)
    except LookupError:
        raise LfektError(f"unknown data.encoding {encoding!r}") from None
    return (block.replace("\ufeff", "") for block in _blocks(text, stream, settings))


def _from_text(name: str, blocks: Iterator[str], settings: DataSettings) -> Raw:
    first = next(blocks, "")
    if not first.strip():
        raise LfektError("the log is empty")
    if "\0" in first[:100]:
        raise LfektError("is not text, Parquet, xlsx, gzip or zip")
    blocks = chain([first], blocks)
    if re.match(r'\s*(?:\[\s*\{|\{\s*\n|\{\s*"\w+"\s*:\s*\[\s*\{[^\n]*\s*\Z)', first):
        return nested.from_document(name, blocks)
    if re.match(r'(?:[^,;\t\n]*\n){0,3}\s*\{\s*"', first):
        return nested.from_lines(name, blocks)
    layout = lines.detect(first, settings.format)
    return lines.read(name, blocks, layout) if layout else delimited.read(name, blocks, settings)
