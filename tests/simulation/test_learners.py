import polars as pl
import pytest

from lfekt.simulation.learners import simulate

TABLE = simulate(400, multi_concept=0, untagged=0)


def test_one_seed_gives_one_log():
    assert simulate(5, seed=1).equals(simulate(5, seed=1))
    assert not simulate(5, seed=1).equals(simulate(5, seed=2))


def test_the_truth_is_calibrated():
    fifths = TABLE.group_by(pl.col("true_p").rank() * 5 // (len(TABLE) + 1)).agg(
        gap=pl.col("correct").mean() - pl.col("true_p").mean()
    )
    assert fifths["gap"].to_list() == pytest.approx([0] * 5, abs=0.02)


def test_learners_learn_and_forget():
    steps = TABLE.select(pl.col("true_skill", "start").diff().over("student", "concepts"))
    assert steps.filter(pl.col("start") < pl.duration(minutes=10))["true_skill"].min() > 0
    assert steps.filter(pl.col("start") > pl.duration(days=14))["true_skill"].mean() < 0


def test_weak_learners_take_time_and_hints():
    assert TABLE.select(pl.corr("true_p", "answer_time")).item() < -0.2
    assert TABLE.select(pl.corr("true_p", "hints")).item() < -0.2
