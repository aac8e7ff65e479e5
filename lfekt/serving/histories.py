"""A request's rows to a row each in reply. They are read as the model's log was, and nothing is kept."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from lfekt.data import nested
from lfekt.data.ingest import read_log
from lfekt.data.reading import at_hand
from lfekt.errors import LfektError
from lfekt.tracing import logs, mastery_table, values
from lfekt.tracing.predictor import Predictor
from lfekt.training.fitting import threads


class Reply(NamedTuple):
    student: list[str | None]
    exercise: list[str | None]
    p: list[float | None]  # None for a row that is neither an answer nor a candidate, such as a lecture
    mastery: list[list[dict[str, Any]]]  # on each student's last row of the request, and empty on the others


def _check_spelling(predictor: Predictor, cells: list[Any]) -> None:
    """MLflow reads a CSV column of digits as numbers, which would turn the concept 1.10 into 1.1."""
    numbers = {cell for cell in cells if isinstance(cell, int | float) and not values.is_missing(cell)}
    known = pl.Series(predictor.encoder.concepts if numbers else [], dtype=pl.String)
    for concept, number in zip(known, known.cast(pl.Float64, strict=False), strict=True):
        if number in numbers and values.spelt(concept) != values.name(number, "concept"):
            raise LfektError(f"The concept {concept} arrived as a number: send JSON, with concepts as text.")


@threads(1)  # a server's workers share the cores, where torch's threads would mostly wait for each other
def reply(
    predictor: Predictor, sent: list[Mapping[str, Any]], at: int | None = None, mastery: bool = True
) -> Reply:
    """A row with an outcome is an answer, predicted from those before it. One without might come next."""
    if not sent:
        return Reply([], [], [], [])
    log = read_log(
        nested.from_records("the request", enumerate(sent, 1)), saved=at_hand(predictor.reading), strict=True
    )
    cells = [row.get(log.report.columns.get("concepts", "")) for row in sent]
    _check_spelling(predictor, cells)
    lines = [
        line for line, cell in enumerate(cells, 1) if not isinstance(cell, str) and values.is_missing(cell)
    ]
    silent = pl.col("line").is_in(lines) & (pl.col("concepts").list.len() == 0)
    # Among a student's answers that name concepts, one that names none is untagged, as in a log.
    table = logs.prepared(predictor, log, log.table.with_columns(log.lines), silent.all().over("student"))
    asked = logs.prepared_candidates(predictor, log)
    counts = dict(table["student"].value_counts().rows())
    asked = asked.with_columns(
        order=pl.col("student").replace_strict(counts, default=0, return_dtype=pl.Int64)
    )
    scored = [logs.predictions(predictor, table).with_columns(log.lines)] if len(table) else []
    scored += [logs.candidate_predictions(predictor, table, asked)] if len(asked) else []
    by_line = {
        line: row for rows in scored for line, *row in rows.select("line", "student", "exercise", "p").rows()
    }
    for line, into in log.merged.reverse().rows():  # later merges first, since they may take in earlier ones
        if into in by_line:
            by_line[line] = by_line[into]
    students, exercises, p = map(
        list, zip(*(by_line.get(line, [None] * 3) for line in range(1, len(sent) + 1)), strict=True)
    )
    last_rows = {student: row for row, student in enumerate(students)}
    found: list[list[dict[str, Any]]] = [[] for _ in sent]
    if mastery and len(table := logs.until(table, at)):
        for each in mastery_table.of(predictor, table, at).iter_rows(named=True):
            found[last_rows[each.pop("student")]].append(each)
    return Reply(students, exercises, p, found)
