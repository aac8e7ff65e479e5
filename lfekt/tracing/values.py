"""A caller's own values, one at a time, read as `lfekt.data` reads the columns of a log."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from lfekt.data import times
from lfekt.data.combining import MAX_CONCEPTS_OF_ANSWER
from lfekt.data.ingest import DEFAULTS
from lfekt.data.parsing import MAX_ANSWER_TIME, MAX_HINTS
from lfekt.data.values import MAX_ID, credit
from lfekt.errors import LfektError

Id = str | int
Moment = datetime | date | np.datetime64 | str | float

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


def is_missing(value: Any) -> bool:
    """None, empty text, or a data frame's NaN, NaT or NA."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.floating | datetime | np.datetime64):
        return bool(value != value)
    return value is None or type(value).__name__ == "NAType"


def name(value: Any, what: str) -> str:
    """An id as text. Whole numbers are spelt as a log spells them."""
    if isinstance(value, str):
        text = value.strip()
    elif isinstance(value, Integral):
        text = str(value)
    else:
        text = str(value).removesuffix(".0") if isinstance(value, Real) and not is_missing(value) else ""
    if not 0 < len(text) <= MAX_ID:
        raise LfektError(f"The {what} must be a number or 1 to {MAX_ID:,} characters, not {value!r:.60}.")
    return text


def concepts(value: Any) -> list[str]:
    """A list of ids, or text with ids joined by `|`, sorted as in the interaction table."""
    if isinstance(value, str):
        value = value.split("|")
    members = value if isinstance(value, Iterable) else [value]
    found = sorted({name(member, "concept") for member in members if not is_missing(member)})
    if len(found) > MAX_CONCEPTS_OF_ANSWER:
        raise LfektError(f"An answer has {len(found):,} concepts, and the limit is {MAX_CONCEPTS_OF_ANSWER}.")
    return found


def correct(value: Any) -> int:
    """1 for a right answer. Partial credit is wrong."""
    share = credit(pl.Series([value.strip()]))[0] if isinstance(value, str) else value
    if not isinstance(share, int | float | np.number | np.bool_) or not 0 <= share <= 1:
        raise LfektError(f"correct must be 0 or 1, not {value!r:.60}.")
    return int(share == 1)


def moment(value: Any, what: str = "start") -> int | None:
    """Microseconds since 1970. A time that names no zone is in UTC."""
    if is_missing(value):
        return None
    if isinstance(value, int | float) and 1e8 <= value < 1e10:
        return round(value * 1e6)
    try:
        time = value if isinstance(value, datetime) else datetime.fromisoformat(_iso(value))
    except ValueError:
        time = times.moments(pl.Series([str(value).strip()]), DEFAULTS)[0]
        if time is None:
            raise LfektError(
                f"{what} must be a datetime, a date as text or a Unix time, not {value!r:.60}."
            ) from None
    return (time.replace(tzinfo=time.tzinfo or UTC) - EPOCH) // MICROSECOND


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
