"""The page on a log's exercises: doubtful keys, difficulty and discrimination, and learning curves."""

from pathlib import Path
from typing import Any

import polars as pl

from lfekt.data.combining import Log
from lfekt.evaluation import items
from lfekt.reports import pages
from lfekt.text import natural

LONGEST_CURVE = 20
FEWEST_ON_CURVE = 5  # students, where a curve ends


def write(predictions: pl.DataFrame, log: Log, title: str, model: str, out: Path) -> Path:
    """`predictions` has `student, order, exercise, correct, p, concepts`, in each student's order."""
    first = items.first_answers(predictions)
    table = items.examine(predictions, first)
    # In a log that names no concepts, each exercise stands for one.
    own = predictions.select(pl.col("concepts").list.first().eq_missing(pl.col("exercise")).all()).item()
    names = _concept_names(predictions, log, "Exercise" if own else "Concept")
    places = {concept: place for place, concept in enumerate(names)}
    figures = {
        "concepts": list(names.values()),
        "exercises": _exercises(table, first, log, {} if own else places),
        "curves": _curves(predictions, places),
        "enough": items.ENOUGH,
    }
    judged = table.filter(pl.col("students") >= items.ENOUGH)
    return pages.write_scripted(
        "exercises/page.html",
        ["exercises/charts.js", "exercises/main.js"],
        figures,
        out,
        title=title,
        model=model,
        own=own,
        answers=len(predictions),
        students=predictions["student"].n_unique(),
        exercises=len(table),
        judged=len(judged),
        flagged=(table["flag"] != "").sum(),
        first_right=first["correct"].mean(),
        discrimination=judged["discrimination"].median(),
        enough=items.ENOUGH,
        fewest_on_curve=FEWEST_ON_CURVE,
        longest_curve=LONGEST_CURVE,
    )


def _concept_names(predictions: pl.DataFrame, log: Log, noun: str) -> dict[str, str]:
    """In their order. A bare number would be taken for a count, so it gets the `noun`."""
    names = {
        concept: log.concept_names.get(concept, f"{noun} {concept}" if concept.isdigit() else concept)
        for concept in predictions["concepts"].explode().drop_nulls().unique()
    }
    return dict(sorted(names.items(), key=lambda pair: natural(pair[1])))


def _exercises(table: pl.DataFrame, first: pl.DataFrame, log: Log, places: dict[str, int]) -> dict[str, Any]:
    """By column, which keeps the page small, and in the order of their names."""
    tags = (
        first.select("exercise", "concepts")
        .explode("concepts")
        .with_columns(pl.col("concepts").replace_strict(places, default=None, return_dtype=pl.Int64))
        .drop_nulls()
        .group_by("exercise")
        .agg(pl.col("concepts").unique().sort())
    )
    flagged = pl.col("flag") != ""
    split = first.join(table.filter(flagged, "ranked"), "exercise", how="semi")
    rows = (
        table.join(tags, "exercise", how="left")
        .join(log.exercises.select("exercise", "text", "key"), "exercise", how="left")
        .join(_thirds(split), "exercise", how="left")
        .select(
            "text",
            "key",
            "answers",
            "students",
            "thirds",
            pl.col("concepts").fill_null([]),
            pl.col("difficulty", "discrimination").round(3),
            id="exercise",
            right=pl.col("share_right").round(3),
            firstRight="first_right",
            doubt=pl.when(flagged).then(pl.col("doubt").round(2)),
            strong=pl.when(flagged).then(pl.col("doubt") > items.STRONG_DOUBT),
            reversed=pl.when(flagged).then(pl.col("flag") == items.ABLER_DO_WORSE),
        )
    )
    names = rows["id"].to_list()
    return rows[sorted(range(len(names)), key=lambda at: natural(names[at]))].to_dict(as_series=False)


def _thirds(first: pl.DataFrame) -> pl.DataFrame:
    """For each exercise, `[right, students]` among the weaker, middle and abler of those who answered it."""
    third = ((pl.col("standing").rank("ordinal") - 0.5) * 3 / pl.len()).floor().over("exercise")
    return (
        first.group_by("exercise", third.alias("third"))
        .agg(right=pl.col("correct").sum(), students=pl.len())
        .sort("third")
        .group_by("exercise")
        .agg(thirds=pl.concat_list("right", "students").cast(pl.List(pl.Int64)))
    )


def _curves(predictions: pl.DataFrame, places: dict[str, int]) -> list[dict[str, Any]]:
    """For each concept and each nth exercise of it: the `students` who got so far, those who were `right`,
    and those of them who `began` with a right answer. The most practised concepts come first."""
    exercise, y = pl.col("exercise"), pl.col("correct").cast(pl.Int64)
    retry = exercise.eq_missing(exercise.shift()).over("student")
    own = ("student", "concept")
    return (
        predictions.filter(~retry)
        .select("student", "correct", concept="concepts")
        .explode("concept")
        .drop_nulls("concept")
        .with_columns(nth=pl.int_range(pl.len()).over(own), began=y.first().over(own))
        .filter(pl.col("nth") < LONGEST_CURVE)
        .group_by("concept", "nth")
        .agg(pl.col("began").sum(), students=pl.len(), right=y.sum())
        .filter(pl.col("students") >= FEWEST_ON_CURVE)
        .sort("nth")
        .group_by(pl.col("concept").replace_strict(places, return_dtype=pl.Int64))
        .agg("students", "right", "began")
        .filter(pl.col("students").list.len() > 1)
        .sort(pl.col("students").list.sum(), "concept", descending=[True, False])
        .to_dicts()
    )
