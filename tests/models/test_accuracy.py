"""The default model on a real log, where seeds move its AUC by .002 and the next best model has .745."""

import lfekt


def test_the_default_model_keeps_its_accuracy(real_data):
    scores = lfekt.fit(real_data / "benchmarks/assist2009-timed.csv.gz").scores
    assert 0.762 < scores["auc"] < 0.79  # a far higher one would be a leak
    assert scores["calibration_error"] < 0.02
