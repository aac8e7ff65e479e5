"""Whole logs through a model: predictions, states and mastery."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from rpds import HashTrieMap

from lfekt import folds
from lfekt.answers import Answers, offsets
from lfekt.data import features
from lfekt.data.combining import Log
from lfekt.encoder import UNTAGGED
from lfekt.tracing.core import Core
from lfekt.tracing.history import Answer
from lfekt.tracing.memory import run_of
from lfekt.tracing.state import State, Unseen

PIECE = 250_000  # answers featurised at a time
_COLUMN_OF_INPUT = {"interval": "start", "answer_time": "answer_time", "hints": "hints"}
MASTERY = pl.Schema(
    {
        "student": pl.String(),
        "concept": pl.String(),
        "name": pl.String(),
        "mastery": pl.Float64(),
        "answers": pl.Int64(),
        "enough": pl.Boolean(),
    }
)


def prepared(core: Core, log: Log) -> pl.DataFrame:
    """The log's table as this model takes it: with the usual concepts if it names none."""
    if log.report.found["concepts"]:
        return log.table
    exercises = log.table["exercise"].unique()
    usual = pl.Series([core.usual_concepts(exercise) for exercise in exercises], dtype=pl.List(pl.String))
    return log.table.with_columns(
        concepts=usual.gather(log.table["exercise"].cast(pl.Enum(exercises)).to_physical())
    )


def until(table: pl.DataFrame, at: int | None) -> pl.DataFrame:
    """Each student's answers before the first that was begun after `at`."""
    if at is None:
        return table
    later = (pl.col("start").dt.epoch("us") > at).fill_null(False)
    return table.filter(~later.cum_max().over("student"))


def _pieces(core: Core, table: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Whole students' rows, without the inputs that the model never had, and their features."""
    unused = [column for name, column in _COLUMN_OF_INPUT.items() if name not in core.inputs]
    starts = offsets(table["student"].rle().struct["len"].to_numpy().astype(np.int64))
    cuts = np.unique(starts[starts.searchsorted([*range(0, len(table), PIECE), len(table)])])
    for first, end in pairwise(cuts.tolist()):
        rows = table[first:end].with_columns(pl.lit(None, table.schema[name]).alias(name) for name in unused)
        yield rows, features.encode(rows, core.encoder)


def predictions(core: Core, table: pl.DataFrame) -> pl.DataFrame:
    """`student, order, exercise, correct, p`, where p is the chance as it stood before the answer."""
    return pl.concat(folds.score_features(core.bundle, encoded) for _, encoded in _pieces(core, table))


def _unseen(ids: pl.Series, keys: pl.Series, student: Any, size: int) -> dict[int, Unseen]:
    rows = pl.DataFrame({"student": student, "id": ids, "key": keys}).filter(pl.col("key") >= size).unique()
    return {
        place: Unseen(HashTrieMap(dict(zip(names, found, strict=True))), max(found) + 1)
        for place, names, found in rows.group_by("student").agg("id", "key").iter_rows()
    }


def _students(core: Core, table: pl.DataFrame) -> Iterator[tuple[str, list[Answer], Answers, list[Unseen]]]:
    blank, (exercises, concepts) = core.start(), core.encoder.sizes
    for rows, encoded in _pieces(core, table):
        answers = features.to_answers(encoded)
        place = np.arange(len(answers.lengths)).repeat(answers.lengths)
        tags = rows["concepts"].explode(empty_as_null=True, keep_nulls=True).fill_null(UNTAGGED)
        new_exercises = _unseen(rows["exercise"], encoded["exercise_key"], place, exercises)
        new_concepts = _unseen(
            tags, encoded["concept_keys"].explode(), place.repeat(answers.link_counts), concepts
        )
        keys, links = answers.links["concept_keys"].tolist(), answers.link_starts.tolist()
        columns = [encoded["exercise_key"].to_list(), [keys[a:b] for a, b in pairwise(links)]]
        raw = rows.select("correct", pl.col("start").dt.epoch("us"), "answer_time", "hints")
        columns += [column.to_list() for column in raw]
        for at, (first, end) in enumerate(pairwise(answers.starts.tolist())):
            own = list(map(Answer, *(column[first:end] for column in columns)))
            unseen = [new_exercises.get(at, blank.exercises), new_concepts.get(at, blank.concepts)]
            yield rows["student"][first], own, run_of(answers, first, end), unseen


def journeys(
    core: Core, table: pl.DataFrame, stops: Callable[[list[Answer]], Sequence[int]] = lambda own: [len(own)]
) -> Iterator[tuple[str, list[State]]]:
    """Each student's states after so many of their answers as `stops` says, in rising order."""
    blank = core.start()
    for student, own, featurised, unseen in _students(core, table):
        state, states = blank, []
        for first, end in pairwise([0, *stops(own)]):
            if first < end:
                state = core.advance(state, own[first:end], run_of(featurised, first, end), unseen)
            states.append(state)
        yield student, states


def mastery(core: Core, table: pl.DataFrame, at: int | None, all_concepts: bool = False) -> pl.DataFrame:
    """A row for each student and each concept that they have met, or that the model knows."""
    frames, rows = [], []
    for student, (state,) in journeys(core, table):
        concepts = core.all_concepts(state) if all_concepts else core.concepts_met(state)
        for concept, found in core.mastery(state, concepts, at).items():
            rows.append((student, concept, found.name, found.mastery, found.answers, found.enough))
        if len(rows) > PIECE:
            frames.append(pl.DataFrame(rows, MASTERY, orient="row"))
            rows = []
    return pl.concat([*frames, pl.DataFrame(rows, MASTERY, orient="row")])


def named(mastery: pl.DataFrame, log: Log) -> pl.DataFrame:
    """With the log's own names for concepts, where it has any."""
    return mastery.with_columns(
        name=pl.col("concept").replace_strict(log.concept_names, default=pl.col("name"))
    )
