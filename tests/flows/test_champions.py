"""How a dataset gets its champion, and what serves until then."""

import json
import shutil
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from commands import DEFAULT, LEARNERS, artifact, first, lfekt, run, save

pytestmark = pytest.mark.servers


def test_nights_of_retraining(workspace, mlflow):
    logs = workspace.dataset("nights").logs

    def night(*options):
        result = lfekt("retrain", "--dataset", "nights", "--json", "--set", "train.max_epochs=8", *options)
        found = json.loads(result.stdout)
        return (found["outcome"], found["champion"]), found["reason"] + result.stderr

    def served():
        return int(mlflow.get_model_version_by_alias("nights", "champion").version)

    save(first(50).filter(pl.col("exercise").rank("dense") <= 30), logs / "1.csv")
    assert night("--set", "model.dim=16")[0] == ("promoted", 1)
    save(first(10).filter(pl.col("exercise") == first(1)["exercise"].min()), logs / "resent.csv")
    assert night()[0] == ("unchanged", 1)

    save(LEARNERS, logs / "2.csv")
    (logs / "<b>.csv").write_text("a,b\n1,2\n")
    # A kill between the verdict and the alias: the next run completes the promotion.
    killed = patch("mlflow.MlflowClient.set_registered_model_alias", side_effect=OSError("killed"))
    with killed:
        said = lfekt("retrain", "--dataset", "nights", "--set", "train.max_epochs=8", exit_code=1).stderr
    assert "on from version 1" in said and ", warm" in said and served() == 1
    outcome, said = night()
    assert outcome == ("unchanged", 2) and "set aside: <b>.csv" in said
    assert "set aside" in artifact("nights-logs") and "<b>" not in artifact("nights-logs")
    assert "unseen exercises" in artifact("nights-drift")
    figures = mlflow.get_run(mlflow.get_model_version("nights", 2).run_id).data.metrics
    assert 0.1 < figures["drift.new.share_on_unseen_exercises"] < 0.6 < figures["drift.new.champion_auc"]

    coins = pl.Series(np.random.default_rng(0).integers(2, size=len(LEARNERS)))
    save(LEARNERS.with_columns(student="bot" + pl.col("student"), correct=coins), logs / "flood.csv")
    assert night()[0] == ("kept", 2)
    (logs / "flood.csv").unlink()
    outcome, said = night("--rebuild")
    assert outcome == ("unchanged", 2) and "since version 2" in said

    history = json.loads(lfekt("versions", "--dataset", "nights", "--json").stdout)
    assert [version["verdict"] for version in history] == ["promoted", "promoted", "rejected"]
    lfekt("promote", 1, "--dataset", "nights")
    assert night()[0] == ("unchanged", 1) and served() == 1
    assert "1 champion" in lfekt("versions").stdout
    assert "no version 9" in lfekt("promote", 9, "--dataset", "nights", exit_code=1).stderr

    from lfekt import Tracer

    shutil.rmtree(workspace.dataset("nights").folder)  # the registry alone holds the champion
    tracer = Tracer.load("models:/nights@champion")
    assert 0 < tracer.predict(tracer.start(), LEARNERS["exercise"][0]) < 1


def test_the_champion_learns_from_every_student_and_the_folds_do_not(workspace, log):
    from lfekt import Tracer

    summary, _ = run(log, "everyone", "--set", "train.max_epochs=6")
    sources = "models:/everyone@champion", summary["models"][DEFAULT]["bundle"]
    champion, fold = (Tracer.load(each).bundle.notes["result"]["train_interactions"] for each in sources)
    assert fold < summary["interactions"] / 2 and champion == summary["interactions"]


def test_the_starter_serves_until_there_is_a_champion(workspace, tmp_path):
    logs = workspace.dataset("7b").logs

    def night():
        return json.loads(lfekt("retrain", "--dataset", "7b", "--json").stdout)

    def model():
        return lfekt("mastery", logs, "--out", tmp_path / "mastery.csv").stderr.splitlines()[0]

    save(first(3), logs / "1.csv")
    outcome = night()
    assert outcome["champion"] is None and "too few students" in outcome["reason"]
    assert model().startswith("Model: the starter")
    save(first(80), logs / "2.csv")
    assert night()["outcome"] == "promoted" and model() == "Model: models:/7b@champion"
