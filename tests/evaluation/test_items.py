import numpy as np
import polars as pl
import pytest

from benchmarks.keys import KINDS, plant
from lfekt import Tracer
from lfekt.data.ingest import read_log
from lfekt.evaluation import items
from lfekt.simulation.learners import simulate


def quiz(students=60, exercises=100, seed=0):
    """Rasch answers to exercises that grow harder, with a model that knows nothing."""
    rng = np.random.default_rng(seed)
    logit = rng.normal(0, 1.2, (students, 1)) + np.linspace(2.2, -0.8, exercises)
    return pl.DataFrame(
        {
            "student": np.arange(students).repeat(exercises).astype(str),
            "exercise": np.tile([f"e{each:03}" for each in range(exercises)], students),
            "correct": (rng.logistic(size=logit.shape) < logit).ravel().astype(np.int8),
        }
    ).with_columns(p=0.6, concepts=pl.lit(["all"]))


def flagged(table):
    return set(table.filter(pl.col("flag") != "")["exercise"])


def with_outcome(rows, exercise, outcome):
    return rows.with_columns(correct=pl.when(exercise=exercise).then(outcome).otherwise("correct"))


@pytest.mark.parametrize("kind", KINDS)
def test_nine_wrong_keys_in_ten_are_flagged_and_few_sound_ones(kind):
    found = false = 0
    for seed in range(8):
        wrong = {f"e{each:03}" for each in range(seed, 100, 20)}
        flags = flagged(
            items.describe(plant(quiz(seed=seed), [*wrong], KINDS[kind], np.random.default_rng(seed)))
        )
        found, false = found + len(flags & wrong), false + len(flags - wrong)
    assert found >= 0.9 * 40 and false < 0.03 * 760


def test_the_starter_finds_a_wrong_option_among_learners():
    log = read_log(simulate(200, exercises=20, concepts=2, answers=20)).table
    log = plant(log, ["1003"], KINDS["four options"], np.random.default_rng(0))
    assert flagged(Tracer.load("starter").exercise_table(log)) == {"1003"}


def test_the_flag_gives_its_reason_and_spares_what_is_only_hard_or_easy():
    rows = quiz(200, 30)
    best = pl.col("correct").mean().over("student") > 0.9
    for exercise, outcome in {"e010": 1 - pl.col("correct"), "e011": 0, "e012": 1, "e013": best}.items():
        rows = with_outcome(rows, exercise, outcome)
    table = items.describe(rows)
    assert dict(table.filter(pl.col("flag") != "")["exercise", "flag"].rows()) == {
        "e010": items.ABLER_DO_WORSE,
        "e011": items.FEW_ARE_RIGHT,
    }
    assert table.filter(exercise="e013")["share_right"].item() < 0.2


def test_too_few_students_flag_nothing():
    assert not flagged(items.describe(with_outcome(quiz(items.ENOUGH - 1), "e000", 0)))


def test_difficulty_allows_for_who_answered():
    rows = quiz(400, 30)
    able = pl.col("correct").mean().over("student") > 0.7
    halves = rows.with_columns(exercise=pl.when(exercise="e015").then(able.cast(str)).otherwise("exercise"))
    table = items.describe(halves).filter(pl.col("exercise").is_in(["true", "false"]))
    assert np.ptp(table["difficulty"].to_numpy()) < 0.5 * np.ptp(table["share_right"].to_numpy())


def test_retries_count_as_answers_and_change_nothing_else():
    rows = quiz(30, 10)
    once, twice = (
        items.describe(rows),
        items.describe(pl.concat([rows, rows.with_columns(correct=pl.lit(1, pl.Int8))])),
    )
    assert once.columns == ["exercise", "answers", "share_right", "difficulty", "discrimination", "flag"]
    assert twice["answers"].to_list() == [60] * 10
    np.testing.assert_allclose(twice["share_right"], (once["share_right"] + 1) / 2)
    np.testing.assert_allclose(twice["difficulty", "discrimination"], once["difficulty", "discrimination"])


def test_an_answer_is_no_part_of_its_own_standing():
    noise = quiz(400, 10).with_columns(correct=np.random.default_rng(1).integers(2, size=4000))
    assert abs(items.describe(noise)["discrimination"].mean()) < 0.05


def test_a_model_that_is_certain_leaves_the_figures_finite():
    table = items.describe(quiz(20, 5).with_columns(p=pl.col("student").cast(int) % 2))
    assert np.isfinite(table["difficulty", "discrimination"].to_numpy()).all()
