"""A caller's own values, one at a time, read as `lfekt.data` reads the columns of a log."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from lfekt.data import formats, times
from lfekt.data import values as columns
from lfekt.data.parsing import MAX_ANSWER_TIME, MAX_HINTS
from lfekt.data.reading import UNSET, pass_mark_of
from lfekt.data.report import MAX_CONCEPTS_OF_ANSWER
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

Id = str | int
Moment = datetime | date | np.datetime64 | str | float

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
_FLOATED = re.compile(columns.FLOATED)


def is_missing(value: Any) -> bool:
    """None, empty text, or a data frame's NaN, NaT or NA."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.floating | datetime | np.datetime64):
        return bool(value != value)
    return value is None or type(value).__name__ == "NAType"


def spelt(text: str) -> str:
    return _FLOATED.sub(r"\1", unicodedata.normalize("NFC", text))


def name(value: Any, what: str) -> str:
    """An id as text. Whole numbers are spelt as a log spells them."""
    if isinstance(value, str):
        text = value.strip()
    elif isinstance(value, Integral):
        text = str(value)
    else:
        text = str(value).removesuffix(".0") if isinstance(value, Real) and not is_missing(value) else ""
    if not 0 < len(text) <= columns.MAX_ID:
        raise LfektError(
            f"The {what} must be a number or 1 to {columns.MAX_ID:,} characters, not {value!r:.60}."
        )
    return spelt(text)


@lru_cache(65_536)
def _members(cell: str, format: str, separator: str | None) -> list[str]:
    found = columns.concepts(
        pl.Series([cell]), formats.named(format), DataSettings(concept_separator=separator), ask=False
    )
    return str(found[0]).split(columns.JOINER)


def concepts(value: Any, reading: DataSettings) -> list[str]:
    """A list of ids, or a log's cell of them, sorted as in the interaction table."""
    if isinstance(value, str):
        value = _members(value, reading.format or "own", reading.concept_separator)
    members = value if isinstance(value, Iterable) else [value]
    found = sorted({name(member, "concept") for member in members if not is_missing(member)})
    if len(found) > MAX_CONCEPTS_OF_ANSWER:
        raise LfektError(f"An answer has {len(found):,} concepts, and the limit is {MAX_CONCEPTS_OF_ANSWER}.")
    return found


def correct(value: Any, reading: DataSettings) -> int:
    """1 for a right answer, as a column named `correct` is read. Partial credit is wrong."""
    if isinstance(value, bool | np.bool_):
        return int(value)
    pass_mark = pass_mark_of("correct", reading)
    mark = columns.marks(pl.Series([value.strip()]), pass_mark)[0] if isinstance(value, str) else value
    least, most = -np.inf if pass_mark == 0 else 0, 1 if pass_mark is None else np.inf
    if not isinstance(mark, int | float | np.number) or not (
        least <= mark <= most or (isinstance(value, str) and np.isinf(mark))
    ):
        kind = "0 or 1" if most == 1 else "a score"
        points = f": whether the score reaches {reading.pass_mark}" * (pass_mark != reading.pass_mark)
        raise LfektError(f"correct must be {kind}{points}, not {value!r:.60}.")
    return int(mark >= (1 if pass_mark is None else pass_mark))


def moment(value: Any, what: str = "start", reading: DataSettings = UNSET) -> int | None:
    """Microseconds since 1970."""
    if is_missing(value):
        return None
    form = reading.time_format or formats.named(reading.format or "own").time_format
    if isinstance(value, int | float) and 6.3e8 <= value < 4.2e9 and not form:
        return round(value * 1e6)
    try:
        time = value if isinstance(value, datetime) else datetime.fromisoformat(_iso(value))
    except ValueError:
        text = pl.Series(what, [str(value).strip()])
        time = times.moments(text, replace(reading, time_format=form))[0][0]
        if time is None:
            raise LfektError(
                f"{what} must be a datetime, a date as text or a Unix time, not {value!r:.60}."
            ) from None
    return (time.replace(tzinfo=time.tzinfo or times.zone_of(reading)) - EPOCH) // MICROSECOND


def _iso(value: Any) -> str:
    """Nothing for bare digits, of which `fromisoformat` would take the first eight for a date."""
    text = str(value)
    return text if text[4:5] == "-" else ""


def number(value: Any, what: str) -> float | None:
    try:
        return None if is_missing(value) else float(value)
    except (TypeError, ValueError, OverflowError):
        raise LfektError(f"{what} must be a number, not {value!r:.60}.") from None


def seconds(value: Any) -> float | None:
    """A negative or impossible time is unknown."""
    found = number(value.total_seconds() if isinstance(value, timedelta) else value, "answer_time")
    return round(found, 3) if found is not None and 0 <= found <= MAX_ANSWER_TIME else None


def hints(value: Any) -> int | None:
    found = number(value, "hints")
    return int(found) if found is not None and 0 <= found <= MAX_HINTS else None
