"""The leak screen: each rule of `leaks.json` bounds the measure of one sign."""

import json
import math
from collections.abc import Iterator
from importlib import resources
from typing import Any

import polars as pl

from lfekt.errors import LfektError
from lfekt.expectations import alike, telling
from lfekt.expectations.signs import Sign
from lfekt.settings import DataSettings

SCREENED = 500_000  # answers, about: a larger table is screened by a share of its students


def _suite() -> dict[str, dict[str, Any]]:
    suite = json.loads((resources.files("lfekt.expectations") / "leaks.json").read_text())
    return {rule["kwargs"]["column"]: rule for rule in suite["expectations"]}


def screen(table: pl.LazyFrame, reading: DataSettings, among: int = 1) -> list[str]:
    """Raise if a critical rule fails, and return the warnings.

    This applies the suite without Great Expectations, which takes longer to import than a class to train.
    Whether a pattern is too rare to matter is judged as if it lay `among` so many times the rows.
    """
    warnings, suite = [], _suite()
    for name, sign in strongest_signs(table, reading, among).items():
        if sign.measure > suite[name]["kwargs"]["max_value"]:
            if suite[name]["severity"] == "critical":
                raise LfektError(f"The log would show a model its labels. {sign.explained(name)}")
            warnings.append(sign.explained(name))
    return warnings


def strongest_signs(table: pl.LazyFrame, reading: DataSettings, among: int = 1) -> dict[str, Sign]:
    """For each rule, in the suite's order."""
    limits = {name: rule["kwargs"]["max_value"] for name, rule in _suite().items()}
    trusted = {name.strip() for name in (reading.trust or "").split(",")} - {""}
    if unknown := trusted - limits.keys():
        raise LfektError(f"data.trust takes {', '.join(limits)}, not {min(unknown)!r}")
    found = {name: [Sign(0.0)] for name in limits}
    for name, sign in _signs(_sample(table), reading, among):
        found[name] += [sign] * (name not in trusted)
    # Of the signs that fail, the first has the mildest cure.
    return {
        name: max(each, key=lambda sign: min(sign.measure, limits[name] + 1e-9))
        for name, each in found.items()
    }


def _signs(rows: pl.DataFrame, reading: DataSettings, among: int) -> Iterator[tuple[str, Sign]]:
    yield from alike.repeats(rows, among * len(rows))
    for name, found in {
        "marks": telling.marks(rows, reading),
        "ties": telling.ties(rows),
        "neighbours": alike.neighbours(rows, among * len(rows)),
        "streaks": alike.streaks(rows),
        "gaps": telling.gaps(rows, reading),
        "ahead": telling.ahead(rows, reading),
        "names": telling.names(rows),
        "twins": alike.twins(rows),
    }.items():
        yield from ((name, sign) for sign in found)


def _sample(table: pl.LazyFrame) -> pl.DataFrame:
    students = table.group_by("student").len().collect().sort("student")
    if (step := math.ceil(int(students["len"].sum()) / SCREENED)) > 1:
        table = table.filter(pl.col("student").is_in(students["student"].gather_every(step).implode()))
    time = pl.coalesce(pl.selectors.by_name("end", require_all=False), "start")
    rows = table.with_columns(pl.col("concepts").list.join("|"), time=time).collect()
    ids = pl.col("student", "exercise", "concepts").cast(pl.Categorical)
    return rows.with_columns(ids, pl.col("correct").cast(pl.Int64)).with_row_index()
