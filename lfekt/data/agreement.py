"""One reading for all of a dataset's tables, and the questions that only all its rows together raise."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from lfekt.data import doubts
from lfekt.data.formats import CLOCKS, named
from lfekt.data.reading import clock_of, from_json, under
from lfekt.data.staging import Part
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

_ROLES = {"concepts": ("concepts",), "clock": CLOCKS, "order": ("order", "row")}


def one_reading(parts: Sequence[Part], given: DataSettings, saved: DataSettings, alike: bool) -> DataSettings:
    """Tables that would need another are refused. If `alike`, so are those that differ from `saved`."""
    distinct: dict[str, Part] = {}
    for part in parts:
        distinct.setdefault(repr(part.reading), part)
    readings = [(part.name, from_json(part.reading)) for part in distinct.values() if part.reading]
    renamed = (
        readings and given.columns.items() - saved.columns.items()
    )  # then every table has been read anew
    if not readings or (alike and saved.format and not renamed):
        readings.insert(0, ("the dataset", under(given, saved)))
    for other in readings[1:]:
        _check_alike(readings[0], other)
    first, merged = readings[0][1], under(*(reading for _, reading in readings))
    # A copy whose file is gone, or lacks a column that the user has since named, keeps the old name.
    chosen = {
        role: name
        for role, name in (saved.columns | given.columns).items()
        if any(each.columns.get(role) == name for _, each in readings)
    }
    return replace(merged, columns=merged.columns | chosen, time_format=first.time_format)


def _check_alike(first: tuple[str, DataSettings], other: tuple[str, DataSettings]) -> None:
    def has(reading: DataSettings, what: str) -> object:
        read = any(reading.columns.get(role) for role in _ROLES[what])
        return {
            "concepts": read or bool(reading.exercises),
            "clock": clock_of(reading),
            "order": read or bool(clock_of(reading)),
        }[what]

    for what, roles in _ROLES.items():
        if has(first[1], what) != has(other[1], what):
            columns = [
                {role: each.columns[role] for role in roles if each.columns.get(role)}
                for _, each in (other, first)
            ]
            own, usual = (" and ".join(map(repr, each.values())) or "none" for each in columns)
            unread = " ".join(f"--set data.columns.{role}=" for role in columns[0] | columns[1])
            raise LfektError(
                f"{other[0]}: its column for the {what} is {own}, but that of {first[0]} is {usual}, and a "
                f"dataset is read one way: give all files the same columns, or leave these unread: {unread}"
            )


def ask(
    rows: pl.DataFrame, parts: Sequence[Part], given: DataSettings, saved: DataSettings, reading: DataSettings
) -> str | None:
    """The doubts that only all rows together can raise. Returns the order's column, if that is still open."""
    settled = under(given, saved)
    for role in ("id", "row") if len(parts) > 1 and named(reading.format or "own").general else ():
        if reading.columns.get(role) and role not in given.columns:  # one file alone could not show it
            doubts.about_row_numbers(rows, role, reading.columns[role])
    for role in sorted({role for part in parts for role in part.doubts} - settled.columns.keys()):
        own = rows.filter(pl.col("part").is_in([at for at, part in enumerate(parts) if role in part.doubts]))
        if role == "time_format" and not settled.time_format:
            clock = next(role for role in CLOCKS if reading.columns.get(role))
            doubts.about_counters(own, clock, reading.columns[clock])
        elif role == "answer_time":
            doubts.about_the_unit(own, reading.columns[role])
        elif role in ("id", "row"):
            doubts.about_ids(own, role, reading.columns[role])
    return None if "order" in settled.columns else reading.columns.get("order")
