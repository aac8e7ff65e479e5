"""The mastery of all the students of a table at once."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from lfekt.data.combining import Log
from lfekt.features import encoding
from lfekt.features.encoder import UNTAGGED
from lfekt.features.rows import Rows
from lfekt.features.splits import some_students
from lfekt.models import mastery
from lfekt.tracing import logs
from lfekt.tracing.predictor import Predictor

COLUMNS = ("student", "concept", "name", "mastery", "answers", "enough", "low", "high", "level", "stuck")
_PAIR = ["student", "concept"]


def _evidence(predictor: Predictor, ids: Rows, encoded: pl.DataFrame) -> mastery.Evidence:
    answers, rows = encoding.to_answers(encoded), ids.table
    stamps = logs.stamps(rows) if predictor.late_clock and predictor.timed else rows["start"]
    days = stamps.dt.epoch("us").fill_null(0).to_numpy() / mastery.DAY
    bases = predictor.gauge.bases(ids.concepts.names)[ids.concepts.keys - 1]
    return mastery.Evidence.of_whole(answers, predictor.chances(answers), bases, days)


def fitted(predictor: Predictor, table: pl.DataFrame) -> mastery.Constants:
    """For a model that has had no training to fit them in."""
    some = logs.pieces(predictor, table.filter(some_students(table, mastery.FITTED_ON)))
    return mastery.fit(
        [_evidence(predictor, Rows.of(rows, predictor.encoder), encoded) for rows, encoded in some]
    )


def _of_piece(
    predictor: Predictor, rows: pl.DataFrame, encoded: pl.DataFrame, at: int | None, all_concepts: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    ids, gauge = Rows.of(rows, predictor.encoder), predictor.gauge
    evidence, concepts = (
        _evidence(predictor, ids, encoded),
        pl.Series("concept", ids.concepts.names, pl.String),
    )
    followed, answer = mastery.follow(gauge.constants, evidence), np.arange(len(rows)).repeat(ids.link_counts)
    links = rows["student", "order", "exercise", "concepts", "correct"][answer].with_columns(
        concepts.gather(ids.concepts.keys - 1),
        before=mastery.chance(followed.before),
        after=mastery.chance(followed.after),
        p=mastery.chance(evidence.logit[answer]),
    )
    students = rows.select(pl.col("student").unique(maintain_order=True)).with_row_index("place")
    pairs = (
        links.with_columns(slot=evidence.slot).group_by(*_PAIR, "slot").agg(answers=pl.len().cast(pl.Int64))
    )
    if all_concepts:
        known = pl.DataFrame({"concept": predictor.all_concepts(predictor.start())}, {"concept": pl.String})
        pairs = students.select("student").join(known, how="cross").join(pairs, _PAIR, "full", coalesce=True)
    pairs = pairs.filter(pl.col("concept") != UNTAGGED).join(students, "student").sort("place", "concept")
    pairs = pairs.with_columns(pl.col("slot").fill_null(-1), pl.col("answers").fill_null(0))
    distinct = pairs["concept"].unique()
    bases = gauge.bases(distinct.to_list())[pairs["concept"].cast(pl.Enum(distinct)).to_physical().to_numpy()]
    skills = np.vstack((followed.skills, np.zeros(mastery.SKILL)))[pairs["slot"].to_numpy()]
    own = followed.students[pairs["place"].to_numpy()]
    judged = mastery.judge(gauge.constants, skills, own, bases, pairs["answers"].to_numpy(), at)
    return pairs.select(*_PAIR, "answers", **judged._asdict()), links.filter(pl.col("concept") != UNTAGGED)


def pieces(
    predictor: Predictor, table: pl.DataFrame, at: int | None, all_concepts: bool = False
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Some students at a time: `Judged` for each concept; and mastery `before` and `after` each answer."""
    for rows, encoded in logs.pieces(predictor, table):
        yield _of_piece(predictor, rows, encoded, at if predictor.timed else None, all_concepts)


def names(predictor: Predictor, log: Log | None) -> pl.Expr:
    """The log's own names for concepts, or else the model's."""
    known = predictor.bundle.concept_names | (log.concept_names if log else {})
    return pl.col("concept").replace(known).alias("name")


def of(
    predictor: Predictor,
    table: pl.DataFrame,
    at: int | None,
    all_concepts: bool = False,
    log: Log | None = None,
) -> pl.DataFrame:
    """A row for each student and each concept that they have met, or that the model knows."""
    return (
        pl.concat(pairs for pairs, _ in pieces(predictor, table, at, all_concepts))
        .with_columns(
            names(predictor, log),
            pl.col("level").replace_strict(dict(enumerate(mastery.LEVELS)), return_dtype=pl.String),
            enough=pl.col("answers") >= mastery.ENOUGH_ANSWERS,
        )
        .select(COLUMNS)
    )
