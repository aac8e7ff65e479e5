"""A dataset's reading: the settings under `data`, with every choice that its logs have called for.

It is decided once, and saved with the table, the dataset and the bundle. What a log shows may settle a choice
that is open, or stop the run with a question. It never changes one that is settled.
"""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from lfekt.data.formats import BINARY, CLOCKS, SIDE_FILES, plain
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

UNSET = DataSettings()
_CHOICES = [f.name for f in fields(DataSettings) if f.default is None]  # the others are columns and limits


class Question(LfektError):
    """Two readings of a log are plausible."""


def question(doubt: str, *answers: tuple[str, str]) -> Question:
    """Each answer is a setting under `data`, and when it is the right one."""

    advice = (f"--set {shlex.quote(f'data.{setting}')} {when}" for setting, when in answers)
    return Question(f"{doubt}: {'; or '.join(advice)}")


def under(settings: DataSettings, *others: DataSettings) -> DataSettings:
    """`settings`, with what it leaves open taken from the first of `others` that has it."""
    for other in others:
        choices = {name: getattr(other, name) for name in _CHOICES if getattr(settings, name) is None}
        settings = replace(settings, columns=other.columns | settings.columns, **choices)
    return settings


def pass_mark_of(column: str, reading: DataSettings) -> float | None:
    """A pass mark in points says nothing of another column that is named for right and wrong."""
    own = plain(column) == plain(reading.columns.get("correct", column))
    return None if (reading.pass_mark or 0) > 1 and plain(column) in BINARY and not own else reading.pass_mark


def at_hand(reading: DataSettings) -> DataSettings:
    """Without the side tables that are not on this machine. A model knows its exercises' concepts."""
    gone: dict[str, Any] = {
        name: None for name in SIDE_FILES if not Path(getattr(reading, name) or "").is_file()
    }
    return replace(reading, **gone)


def to_json(reading: DataSettings) -> dict[str, Any]:
    choices = {name: value for name in _CHOICES if (value := getattr(reading, name)) is not None}
    return {"columns": reading.columns} | choices


def from_json(saved: Mapping[str, Any] | None) -> DataSettings:
    if unknown := (saved or {}).keys() - {"columns", *_CHOICES}:
        raise LfektError(f"the saved reading has the setting data.{min(unknown)}: upgrade lfekt to use it")
    return DataSettings(**saved or {})


def clock_of(reading: DataSettings) -> str | None:
    """What the clock is known to mark: each answer's `start`, at the latest its `end`, or only `order`."""
    roles = [role for role in CLOCKS if reading.columns.get(role)]
    if roles and reading.time_format == "order":
        return "order"
    return "start" if "start" in roles else "end" if roles else None


def lines(reading: DataSettings, same_answer: Iterable[str]) -> list[str]:
    """The reading in words."""
    columns = {role: name for role, name in reading.columns.items() if name}
    stamp = next((columns[role] for role in ("start", *CLOCKS) if role in columns), None)
    zone = f"times with no zone are in {reading.timezone or 'UTC'}"
    clocks = {
        "start": f"{stamp} marks each answer's start; {zone}",
        "end": f"{stamp} is not known to mark a start, so only later answers' predictions use it; {zone}",
        "order": f"{stamp} gives only the order",
        None: "none",
    }
    renamed = [role if role == name else f"{role} = {name}" for role, name in columns.items()]
    choices = {name: value for name, value in to_json(reading).items() if name not in ("columns", "format")}
    chosen = [
        f"{name} = {str(value).lower() if isinstance(value, bool) else repr(value)}"
        for name, value in choices.items()
    ]
    return [
        f"columns: {', '.join(renamed)}",
        f"clock: {clocks[clock_of(reading)]}",
        f"one answer: rows of a student that share {' and '.join(same_answer)}",
        *[f"settings: {', '.join(chosen)}"] * bool(chosen),
    ]
