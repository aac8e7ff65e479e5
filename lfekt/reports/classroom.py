"""One page on a class, or on each class of a roster, for its teacher. Its scripts draw these figures."""

import unicodedata
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from lfekt.data.combining import Log
from lfekt.errors import LfektError
from lfekt.evaluation import items
from lfekt.models import mastery
from lfekt.reports import pages
from lfekt.text import natural
from lfekt.tracing import advice, logs, mastery_table
from lfekt.tracing.predictor import Predictor
from lfekt.tracing.values import EPOCH, MICROSECOND

MAX_STUDENTS = 10_000
POINTS, FEWEST_POINTS, ALL_POINTS = (
    60,
    5,
    1_500_000,
)  # the latest answers that are drawn for a concept, and in all
SUGGESTED = 3
SCRIPTS = ("report/parts.js", "report/overview.js", "report/details.js", "report/main.js")
_PAIR = ["student", "concept"]
_CELL = ("concept", "mastery", "low", "high", "level", "stuck", "answers", "right", "idle", "first", "points")


def _alphabet(name: str) -> list[str]:
    return natural(
        "".join(
            each for each in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(each)
        )
    )


def _percent(name: str) -> pl.Expr:
    return (pl.col(name) * 100).round().clip(1, 99).cast(pl.Int64)


def _cells(pairs: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    """A point is twice the mastery after an answer, plus its outcome. `first` is the mastery before those."""
    drawn = min(POINTS, max(FEWEST_POINTS, ALL_POINTS // len(pairs)))
    courses = links.group_by(_PAIR).agg(
        right=pl.col("correct").cast(pl.Int64).sum(),
        first=_percent("before").tail(drawn).first(),
        points=(2 * _percent("after") + pl.col("correct")).tail(drawn),
    )
    return pairs.join(courses, _PAIR).with_columns(
        *map(_percent, ("mastery", "low", "high")),
        pl.col("stuck").cast(pl.Int8),
        idle=pl.col("idle_days").cast(pl.Int64),
    )


def _shelf(
    predictor: Predictor, table: pl.DataFrame, links: pl.DataFrame, unsound: dict[str, float]
) -> advice.Shelf:
    """The log's exercises, and the others that the model knows on its concepts."""
    taught = set(links["concept"].unique())
    offered: dict[str, Any] = {
        name: None
        for name in predictor.exercises
        if taught.issuperset(predictor.usual_concepts(name) or [""])
    }
    offered |= dict(
        table.filter(pl.col("concepts").list.len() > 0)
        .unique("exercise", keep="first")
        .sort("exercise")["exercise", "concepts"]
        .rows()
    )
    return advice.Shelf.of(predictor, offered, unsound)


def _people(table: pl.DataFrame, roster: pl.DataFrame) -> pl.DataFrame:
    """Namesakes keep their ids too."""
    people = (
        table.with_columns(stamp=logs.stamps(table))
        .group_by("student")
        .agg(answers=pl.len(), last=pl.col("stamp").max())
    )
    name = pl.col("name")
    shown = pl.when(name.is_unique()).then(name).otherwise(pl.format("{} ({})", name, "student"))
    plain = (
        pl.when(pl.col("student").str.contains(r"^\d+$"))
        .then("Student " + pl.col("student"))
        .otherwise("student")
    )
    return people.join(roster, "student", "left").with_columns(name=pl.coalesce(shown, plain))


def _figures(predictor: Predictor, table: pl.DataFrame, log: Log, at: int | None) -> dict[str, Any]:
    """Concepts go by their place in the list."""
    pairs, links = map(pl.concat, zip(*mastery_table.pieces(predictor, table, at), strict=True))
    if pairs.is_empty():
        raise LfektError(
            "No answer in the log has a concept, so there is no mastery to report. "
            "If the log has no such column, --model starter takes each exercise as one."
        )
    unsound = items.flagged(links.unique(["student", "order"], maintain_order=True))
    named = pairs.select("concept", mastery_table.names(predictor, log)).unique().rows()
    names = {concept: f"Concept {name}" if name.isdigit() else name for concept, name in named}
    places = {
        concept: at for at, concept in enumerate(sorted(names, key=lambda each: _alphabet(names[each])))
    }
    cells = _cells(pairs, links).with_columns(pl.col("concept").replace_strict(places, return_dtype=pl.Int64))
    by_student = cells.select("student", *_CELL).sort("concept").rows_by_key("student")
    people, shelf = (
        _people(table, log.students).rows_by_key("student", named=True, unique=True),
        _shelf(predictor, table, links, unsound),
    )
    texts, students = dict(log.exercises.drop_nulls("text")["exercise", "text"].rows()), []
    for student, state in logs.states(predictor, table):
        person, found = people[student], advice.suggest(predictor, state, shelf, at, count=SUGGESTED)
        students.append(
            {
                "name": person["name"],
                "class": person["class"],
                "answers": person["answers"],
                "last": person["last"] and _day(person["last"]),
                "cells": by_student.get(student, []),
                "next": [
                    (
                        each.exercise,
                        texts.get(each.exercise),
                        places[each.concept],
                        round(100 * each.p),
                        each.reason,
                    )
                    for each in found
                ],
                "none": found.why_none,
            }
        )
    absent = log.students.join(table, "student", "anti").select(pl.coalesce("name", "student"), "class")
    doubted = (
        links.filter(
            pl.col("exercise").is_in([name for name, doubt in unsound.items() if doubt >= items.STRONG_DOUBT])
        )
        .group_by("exercise")
        .agg(pl.col("concept").unique())
    )
    return {
        "concepts": [names[concept] for concept in places],
        "fields": _CELL,
        "students": sorted(students, key=lambda each: _alphabet(each["name"])),
        "absent": absent.rows(),
        "flagged": [
            (name, sorted(places[each] for each in own)) for name, own in doubted.sort("exercise").rows()
        ],
    }


def _day(time: datetime) -> str:
    return f"{time.day} {time:%B %Y}"


def write(predictor: Predictor, table: pl.DataFrame, log: Log, at: int | None, title: str, out: Path) -> Path:
    if (count := table["student"].n_unique()) > MAX_STUDENTS:
        raise LfektError(
            f"The log has {count:,} students, and a report takes {MAX_STUDENTS:,}: "
            "give it one school's log, or use `lfekt mastery`."
        )
    days = logs.stamps(table).drop_nulls().sort()
    at = at if predictor.timed and len(days) else None
    taught = set(table["concepts"].explode().drop_nulls().unique())
    return pages.write_scripted(
        "report/page.html",
        SCRIPTS,
        _figures(predictor, table, log, at),
        out,
        title=title,
        period=list(dict.fromkeys(_day(days[end]) for end in (0, -1))) if len(days) else [],
        at=_day(EPOCH + at * MICROSECOND) if at is not None else None,
        unknown=len(taught - {*predictor.all_concepts(predictor.start())}),
        secure=round(100 * mastery.SECURE_OVER),
        needy=round(100 * mastery.NEEDY_UNDER),
        enough=mastery.ENOUGH_ANSWERS,
        model=f"{predictor.bundle.name} {predictor.version}",
    )
