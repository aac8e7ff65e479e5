"""A request's rows to a row each in reply. Nothing is kept between requests."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lfekt.errors import LfektError
from lfekt.features.answers import Array
from lfekt.tracing import logs, values
from lfekt.tracing.predictor import Predictor

_SCHEMA = pl.Schema(
    {
        "student": pl.String(),
        "exercise": pl.String(),
        "concepts": pl.List(pl.String),
        "correct": pl.Int8(),
        "start": pl.Int64(),
        "answer_time": pl.Float64(),
        "hints": pl.Int32(),
        "order": pl.Float64(),
    }
)


class Reply(NamedTuple):
    student: list[str]
    exercise: list[str]
    p: list[float]
    mastery: list[list[dict[str, Any]]]  # on each student's last row of the request, and empty on the others


def _row(predictor: Predictor, sent: Mapping[str, Any]) -> tuple[Any, ...]:
    exercise, correct = values.name(sent["exercise"], "exercise"), sent.get("correct")
    answered, concepts = not values.is_missing(correct), sent.get("concepts")
    # An answer with no concepts beside others that have some is untagged, as in a log.
    named = (
        "concepts" in sent if answered else isinstance(concepts, Iterable) or not values.is_missing(concepts)
    )
    return (
        values.name(sent["student"], "student"),
        exercise,
        values.concepts(concepts) if named else predictor.usual_concepts(exercise),
        values.correct(correct) if answered else None,
        values.moment(sent.get("start")),
        values.seconds(sent.get("answer_time")),
        values.hints(sent.get("hints")),
        values.number(sent.get("order"), "order"),
    )


def _check_spelling(predictor: Predictor, sent: list[Mapping[str, Any]]) -> None:
    """MLflow reads a CSV column of digits as numbers, which would turn the concept 1.10 into 1.1."""
    numbers = {each["concepts"] for each in sent if isinstance(each.get("concepts"), int | float)}
    known = pl.Series(predictor.encoder.concepts if numbers else [], dtype=pl.String)
    for concept, number in zip(known, known.cast(pl.Float64, strict=False), strict=True):
        if number in numbers and concept != values.name(number, "concept"):
            raise LfektError(f"The concept {concept} arrived as a number: send JSON, with concepts as text.")


def _read(predictor: Predictor, sent: list[Mapping[str, Any]]) -> pl.DataFrame:
    _check_spelling(predictor, sent)
    rows = []
    for number, each in enumerate(sent, 1):
        try:
            rows.append(_row(predictor, each))
        except LfektError as error:
            raise LfektError(f"Row {number}: {error}") from None
    return pl.DataFrame(rows, _SCHEMA, orient="row").with_row_index("row")


def _histories(answers: pl.DataFrame) -> pl.DataFrame:
    """The interaction table. A student's answers go by `order` or `start` if all have it, else as sent."""
    order, start = (
        pl.when(pl.col(name).is_not_null().all().over("student")).then(name) for name in ("order", "start")
    )
    return answers.sort("student", order, start, "row").with_columns(
        pl.col("start").cast(pl.Datetime("us", "UTC")), order=pl.int_range(pl.len()).over("student")
    )


def _next(predictor: Predictor, table: pl.DataFrame, candidates: pl.DataFrame) -> Iterator[tuple[Any, Array]]:
    """The rows of some candidates, and their chances after all of their student's answers."""
    asking = table.filter(pl.col("student").is_in(candidates["student"].implode()))
    states = {student: state for student, (state,) in logs.journeys(predictor, asking)}
    groups = candidates.group_by("student", "start").agg("row", "exercise", "concepts")
    for student, start, rows, *items in groups.iter_rows():
        state = states.get(student) or predictor.start()
        yield rows, predictor.predict(state, zip(*items, strict=True), predictor.next_start(state, start))


def reply(
    predictor: Predictor, sent: list[Mapping[str, Any]], at: int | None = None, mastery: bool = True
) -> Reply:
    """A row with `correct` is an answer, predicted from those before it. One without might come next."""
    rows = _read(predictor, sent)
    table, p = _histories(rows.drop_nulls("correct")), np.empty(len(rows))
    if len(table):
        p[table["row"]] = logs.predictions(predictor, table)["p"]
    if len(table) < len(rows):
        for places, chances in _next(predictor, table, rows.filter(pl.col("correct").is_null())):
            p[places] = chances
    last_rows = dict(rows.select("student", "row").iter_rows())
    found: list[list[dict[str, Any]]] = [[] for _ in sent]
    if mastery:
        for each in logs.mastery(predictor, logs.until(table, at), at).iter_rows(named=True):
            found[last_rows[each.pop("student")]].append(each)
    return Reply(rows["student"].to_list(), rows["exercise"].to_list(), p.tolist(), found)
