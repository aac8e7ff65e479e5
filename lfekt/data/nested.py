"""JSON: an object on each line, or an array of them. Nested values go by dotted names."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import polars as pl

from lfekt.data import lines, raw
from lfekt.data.formats import BINARY, plain
from lfekt.errors import LfektError

MAX_NAMES = 1000  # an object that is a map from ids would otherwise give a column for each
MAX_ARRAY = 500 << 20  # characters: an array is read whole
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # ids and times keep every digit


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, raw.as_text(value)


def from_records(name: str, records: Iterable[tuple[int, Any]]) -> raw.Raw:
    """Each record comes with its line."""
    places: dict[str, str] = {}

    def row(line: int, record: Any) -> dict[str, Any]:
        if not isinstance(record, dict):
            return {"line": line, "reason": "not a JSON object", "text": str(record)}
        cells = {key: text for key, text in _flat(record) if key in places or len(places) < MAX_NAMES}
        return {places.setdefault(key, str(len(places))): text for key, text in cells.items()} | {
            "line": line
        }

    def blocks(rows: Iterator[dict[str, Any]]) -> Iterator[pl.DataFrame]:
        while block := list(islice(rows, 2 * raw.SMALL)):
            yield pl.DataFrame(block, {**raw.ACCOUNTS, **dict.fromkeys(places.values(), pl.String())})

    rows = raw.gathered(blocks(row(*each) for each in records))
    return raw.from_text(name, list(places), rows)


def _answers(records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """An object with no outcome, but a list of objects that have one, stands for a row for each."""
    for line, record in records:
        lists = record.items() if isinstance(record, dict) else ()
        held = [key for key, each in lists if isinstance(each, list) and each and _has_outcome(each[0])]
        if len(held) == 1 and not _has_outcome(record):
            answers = record.pop(held[0])
            yield from ((line, record | each if isinstance(each, dict) else each) for each in answers)
        else:
            yield line, record


def _has_outcome(record: Any) -> bool:
    return isinstance(record, dict) and not BINARY.isdisjoint(map(plain, record))


def _decoded(text: str) -> Any:
    """A line that is no JSON stays text."""
    try:
        return _DECODER.decode(text.rstrip().removesuffix(","))
    except (ValueError, RecursionError):
        return text


def from_lines(name: str, blocks: Iterator[str]) -> raw.Raw:
    return from_records(
        name, _answers((at, _decoded(line)) for at, line in lines.numbered(blocks) if line.strip())
    )


def from_document(name: str, blocks: Iterator[str]) -> raw.Raw:
    """An array, or an object that holds one, as xAPI's `statements`. A row's `line` is its number there."""
    text = ""
    for block in blocks:
        if len(text := text + block) > MAX_ARRAY:
            raise LfektError(
                f"one JSON array may have {MAX_ARRAY >> 20} MB; save it with an object on each line"
            )
    try:
        document = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise LfektError(f"is not valid JSON: {error}") from None
    held = document.values() if isinstance(document, dict) else [document]
    arrays = [each for each in held if each and isinstance(each, list) and isinstance(each[0], dict)]
    if len(arrays) != 1:
        raise LfektError(f"holds {len(arrays)} arrays of objects, and a log is one")
    return from_records(name, _answers(enumerate(arrays[0], 1)))
