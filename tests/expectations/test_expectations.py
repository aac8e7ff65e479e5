import polars as pl
import pytest
from samples import random_log

from lfekt.evaluation import folds
from lfekt.expectations import frames, runner
from lfekt.features.splits import split_students

LOG = random_log([30] * 24)


def checked(table, subject, folder):
    table.write_parquet(folder / "changed.parquet")
    return runner.validate(subject(folder / "changed.parquet"), "table")


def at(order, column, value):
    return pl.when(pl.col("order") == order).then(value).otherwise(column).alias(column)


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fold") / "features"
    folds.Fold.of(LOG.lazy(), split_students(LOG.lazy(), 2)).save(folder)
    return pl.read_parquet(folder / folds.FEATURES)


def test_sound_tables_pass_with_or_without_optional_columns(features, tmp_path):
    bare = LOG.with_columns(pl.when(False).then(pl.col("start", "answer_time", "hints")))
    for table, subject in (
        (LOG, frames.interactions),
        (bare, frames.interactions),
        (features, frames.features),
    ):
        assert [str(rule) for rule in checked(table, subject, tmp_path).rules if not rule.passed] == []


@pytest.mark.parametrize(
    ("change", "column"),
    [
        (at(3, "correct", 2), "correct"),
        (at(3, "exercise", None), "exercise"),
        (at(29, "order", 28), "order"),
        (at(3, "answer_time", -1.0), "answer_time"),
        (at(3, "concepts", ["a", "a"]), "repeated_concepts"),
    ],
)
def test_a_bad_table_fails_with_its_rule_column_and_rows(change, column, tmp_path):
    failure = checked(LOG.with_columns(change), frames.interactions, tmp_path).failure
    assert (failure.columns[0], failure.unexpected, failure.examples[0]["student"]) == (column, 24, "s0000")
    assert all(part in str(failure) for part in (failure.expectation, column, "s0001"))


@pytest.mark.parametrize(
    ("change", "column"),
    [
        (at(3, "difficulty", float("nan")), "missing_values"),
        (at(3, "difficulty", 1.5), "difficulty"),
        (at(3, "hints", 200), "hints"),
        (at(0, "accuracy", 4), "past_of_first_answer"),
        (at(3, "part", pl.lit("test")), "students_in_two_parts"),
    ],
)
def test_bad_features_fail(features, change, column, tmp_path):
    assert checked(features.with_columns(change), frames.features, tmp_path).failure.columns == [column]


def test_difficulty_that_has_seen_its_labels_is_noticed(features, tmp_path):
    leaky = pl.when(pl.col("part") == "train").then(0.7 - 0.4 * pl.col("correct")).otherwise("difficulty")
    [warning] = checked(features.with_columns(difficulty=leaky), frames.features, tmp_path).warnings
    assert warning.columns == ["difficulty_advantage"]


@pytest.mark.parametrize("batch_rows", [300, 10_000])
def test_counts_are_exact_whatever_the_batches(batch_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "BATCH_ROWS", batch_rows)
    negative = LOG.with_columns(-pl.col("answer_time"))
    failure = checked(negative, frames.interactions, tmp_path).failure
    assert failure.checked == failure.unexpected == LOG["answer_time"].count() > 600
