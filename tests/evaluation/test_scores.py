import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from lfekt.evaluation import metrics
from lfekt.evaluation.intervals import auc_lead, resample


@given(st.integers(0, 999))
def test_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    p = rng.integers(1, 20, 200) / 20
    correct = rng.random(200) < p
    found = metrics.score(correct, p)
    assert found["auc"] == pytest.approx(reference.roc_auc_score(correct, p))
    assert found["acc"] == pytest.approx(reference.accuracy_score(correct, p > 0.5))
    assert found["log_loss"] == pytest.approx(reference.log_loss(correct, p))


def test_calibration_error_is_the_mean_gap_in_each_bin():
    assert metrics.score([1, 1, 0, 1], [0.95, 0.95, 0.25, 0.25])["calibration_error"] == pytest.approx(0.15)


def predictions(students, answers):
    rng, size = np.random.default_rng(0), students * answers
    correct = rng.integers(2, size=size)
    p, rival = ((correct + rng.random(size) * noise) / (1 + noise) for noise in (2, 3))
    return pl.DataFrame({"student": np.arange(size) // answers, "correct": correct, "p": p, "rival": rival})


def test_the_bootstrap_is_the_plain_one():
    rows, rng = predictions(60, 40).with_columns(fold=0), np.random.default_rng(0)
    found, histories = resample(rows, 100), rows.partition_by("student")
    for draw in range(20):
        drawn = pl.concat(histories[student] for student in rng.integers(60, size=60))
        expected = metrics.score(drawn["correct"], drawn["p"])
        assert [found[name][draw] for name in found] == pytest.approx(
            [expected[name] for name in found], abs=2e-4
        )


def test_the_bootstrap_resamples_students_not_answers():
    rows = predictions(100, 1)
    once = auc_lead(rows, "p", "rival")
    assert once.low < once.mean < once.high
    assert auc_lead(pl.concat([rows] * 9), "p", "rival") == pytest.approx(once)
