"""Files, folders and archives, opened down to the tables in them."""

import codecs
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, cast

import charset_normalizer
import polars as pl

from lfekt.data import delimited, formats, lines
from lfekt.data.raw import Raw, from_frame, from_json_lines, from_lines
from lfekt.errors import LfektError
from lfekt.settings import DataSettings
from lfekt.text import natural

Opener = Callable[[], IO[bytes]]

BLOCK = 12 << 20  # characters
SUFFIXES = {
    ".csv",
    ".tsv",
    ".txt",
    ".tab",
    ".dat",
    ".parquet",
    ".jsonl",
    ".ndjson",
    ".xlsx",
    ".xls",
    ".gz",
    ".zip",
}
MAX_RATIO = 300  # of unpacked to packed size
MAX_WORKBOOK = 2e9  # bytes unpacked: a workbook is read whole
NARROW, WIDE = ["utf_8", "cp1252", "latin_1"], ["utf_32", "utf_16", "utf_16_le"]  # best first
_FAULTS = (OSError, EOFError, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError, UnicodeError)


def log_files(paths: Iterable[str | Path]) -> list[Path]:
    """The files that were named, and the logs in the folders that were named."""
    files: list[Path] = []
    for path in map(Path, paths):
        if path.is_dir():
            found = [each for each in path.rglob("*") if each.is_file() and is_log(each.relative_to(path))]
            if not found:
                raise LfektError(f"{path}: the folder holds no log ({', '.join(sorted(SUFFIXES))})")
            files += sorted(found, key=natural)
        elif path.is_file():
            files.append(path)
        else:
            raise LfektError(f"{path}: no such file")
    return files


def is_log(path: PurePath) -> bool:
    """Whether a file in a folder or an archive is taken for a log."""
    name = path.name.lower()
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
    other = name.startswith(("readme", "license")) or name.endswith(("split.csv", ".set-aside.csv"))
    return path.suffix.lower() in SUFFIXES and not hidden and not other


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Whatever stops the reading of a file becomes one line that names it."""
    try:
        yield
    except LfektError as error:
        raise LfektError(f"{name}: {error}") from None
    except _FAULTS as error:
        raise LfektError(f"{name}: cannot be read: {str(error).partition(chr(10))[0]}") from error


def from_file(path: Path, settings: DataSettings) -> Iterator[Raw]:
    """The file's table, or each table of an archive or a workbook."""
    with blaming(path.name):
        gigabytes = min(settings.max_unpacked_gb, max(0.1, MAX_RATIO * path.stat().st_size / 1e9))
        bounded = replace(settings, max_unpacked_gb=gigabytes)
        yield from _unpack(path.name, lambda: path.open("rb"), bounded, depth=0)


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
            source = b"".join(_bytes(stream, settings)) if depth else stream
            yield from_frame(name, pl.scan_parquet(source), settings)
        elif magic == b"\xd0\xcf\x11\xe0":
            raise LfektError("an old or locked Excel workbook; save it as xlsx or CSV")
        else:
            encoding = settings.encoding or _encoding(stream, settings)
            raw = _from_text(name, _decoded(stream, encoding, settings), settings)
            yield replace(raw, assumed_western=not settings.encoding and encoding in NARROW[1:])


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
    """Every sheet that is a log. Others, such as notes and summaries, are passed over."""
    import fastexcel

    refusals = []
    try:
        book = fastexcel.read_excel(data)
        for sheet in book.sheet_names:
            cells = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
            text = cells.write_csv(include_header=False) if cells.width else ""
            try:
                yield replace(_from_text(f"{name}/{sheet}", iter([text]), settings), separator="")
            except LfektError as error:
                refusals.append(error)
    except fastexcel.FastExcelError as error:
        raise OSError(error) from error
    if len(refusals) == len(book.sheet_names):
        raise refusals[0]


def _check_size(size: int, settings: DataSettings) -> None:
    if size > settings.max_unpacked_gb * 1e9:
        raise LfektError(
            f"holds more than {settings.max_unpacked_gb:.3g} GB; "
            f"the limits are data.max_unpacked_gb and {MAX_RATIO} times the packed size"
        )


def _bytes(stream: IO[bytes], settings: DataSettings) -> Iterator[bytes]:
    while block := stream.read(BLOCK):
        _check_size(stream.tell(), settings)
        yield block


def _encoding(stream: IO[bytes], settings: DataSettings) -> str:
    """Single-byte code pages cannot be told apart in a column of names, so only the Western one is tried."""
    # Plain ASCII says nothing of the encoding, and a file can open with gigabytes of it.
    telling = next((block for block in _bytes(stream, settings) if not block.isascii() or 0 in block), b"")
    stream.seek(0)
    sample = telling.rstrip(bytes(range(128, 256))) if len(telling) == BLOCK else telling  # no cut character
    known = WIDE if sample[:16].count(0) > 2 or sample.startswith((b"\xff\xfe", b"\xfe\xff")) else NARROW
    matches = charset_normalizer.from_bytes(sample, cp_isolation=known, threshold=1e9)
    return min(
        (name for match in matches for name in match.could_be_from_charset), key=known.index, default="utf_8"
    )


def _decoded(stream: IO[bytes], encoding: str, settings: DataSettings) -> Iterator[str]:
    """Blocks of text, with every line ending as a newline."""
    try:
        "".encode(encoding)
    except LookupError:
        raise LfektError(f"unknown data.encoding {encoding!r}") from None
    decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")  # which never makes two ids one
    newlines = io.IncrementalNewlineDecoder(decoder, translate=True)
    for block in _bytes(stream, settings):
        yield newlines.decode(block).replace("\ufeff", "")
    yield newlines.decode(b"", final=True)


def read_text(path: Path) -> str:
    """A small file, decoded as a log would be, so that its ids match a log's."""
    with path.open("rb") as stream:
        return "".join(_decoded(stream, _encoding(stream, DataSettings()), DataSettings()))


def _from_text(name: str, blocks: Iterator[str], settings: DataSettings) -> Raw:
    first = next(blocks)
    if not first.strip():
        raise LfektError("the log is empty")
    if "\0" in first[:100]:
        raise LfektError("is not text, Parquet, xlsx, gzip or zip")
    blocks = chain([first], blocks)
    if re.match(r"\s*\[\s*\{", first):
        raise LfektError("is one JSON array; save it as JSON Lines, one object to a line")
    if re.match(r'(?:[^,;\t\n]*\n){0,3}\s*\{\s*"', first):
        return from_json_lines(name, blocks, settings)
    sizes = {layout: size for size, layout in formats.LINE_FORMATS.items()}
    size = sizes.get(formats.named(settings.format).name) if settings.format else lines.detect(first)
    if size:
        return from_lines(name, blocks, size, settings)
    reading, separator, rows = delimited.read(blocks, settings)
    return Raw(name, reading, rows, separator)
