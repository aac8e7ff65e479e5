"""How a dataset gets its champion, and what serves until then."""

import json
import shutil
from unittest.mock import patch

import polars as pl
import pytest
from commands import DEFAULT, Nights, artifact, first, lfekt, run, save
from exports import NEXT, PAST, WEEK, exported

from lfekt import Tracer
from lfekt.data.ingest import read_log
from lfekt.evaluation import folds, metrics
from lfekt.simulation.learners import simulate

pytestmark = pytest.mark.servers


def test_nights_of_retraining(workspace, mlflow, monkeypatch):
    monkeypatch.setattr("lfekt.training.tuning.SMALL_LOG", 1000)
    night = Nights(workspace, "nights")

    def served():
        return int(mlflow.get_model_version_by_alias("nights", "champion").version)

    early = PAST.filter(pl.col("exercise") <= "1036")
    assert night(early, "--set", "model.dim=16") == ("promoted", 1)
    assert night(early[:99]) == ("unchanged", 1) and night.found["answers"] == len(early)

    # A kill between the verdict and the alias: the next run completes the promotion.
    with patch("mlflow.MlflowClient.set_registered_model_alias", side_effect=OSError("killed")):
        night(WEEK, status=1)
    assert "on from the champion" in night.said and ", warm" in night.said and served() == 1
    assert night() == ("unchanged", 2) and "unseen exercises" in artifact("nights-drift")
    figures = mlflow.get_run(mlflow.get_model_version("nights", 2).run_id).data.metrics
    assert 0 < figures["drift.new.share_on_unseen_exercises"] < 0.3 < figures["drift.new.champion_auc"]
    assert figures["gate.answers"] == pytest.approx(len(WEEK) / 2, abs=5)

    assert night(NEXT, "--set", "train.learning_rate=3") == ("kept", 2)
    history = night.versions()
    assert [(each["verdict"], each["served_answers"]) for each in history] == [
        ("promoted", len(WEEK)),
        ("promoted", len(NEXT)),
        ("rejected", 0),
    ]
    later = folds.predict_later(
        Tracer.load("models:/nights/1").bundle,
        table := read_log(pl.concat([early, WEEK])).table,
        table.join(
            read_log(WEEK).table.with_columns(later=True), ["student", "start"], "left", maintain_order="left"
        )["later"]
        .is_not_null()
        .to_numpy(),
    )
    assert history[0]["served_auc"] == pytest.approx(metrics.auc(later["correct"], later["p"]), abs=1e-4)

    lfekt("promote", 1, "--dataset", "nights")
    assert night() == ("unchanged", 1) and served() == 1
    assert "1 champion" in lfekt("versions").stdout
    assert "no version 9" in lfekt("promote", 9, "--dataset", "nights", exit_code=1).stderr
    shutil.rmtree(workspace.dataset("nights").folder)  # the registry alone holds the champion
    tracer = Tracer.load("models:/nights@champion")
    assert 0 < tracer.predict(tracer.start(), "1001") < 1


def test_a_new_cohort_gets_a_model_of_its_own(workspace):
    night = Nights(workspace, "cohorts")
    night(PAST, "--set", "models=logistic")
    cohort = exported(simulate(150, 7, exercises=40, concepts=5, answers=40))
    cohort = cohort.with_columns(pl.col("student") + ".uk", pl.col("start").dt.offset_by("1y"))
    assert night(cohort) == ("promoted", 2) and "it is better" in night.found["reason"]


def test_old_versions_are_pruned_and_a_damaged_champion_is_replaced(workspace, mlflow, monkeypatch):
    monkeypatch.setattr("lfekt.tasks.tracking.versions.FORMER_CHAMPIONS", 1)
    night, options = Nights(workspace, "pruned"), ("--set", "models=elo", "--set", "retrain.keep_versions=1")
    night(PAST, *options)
    mlflow.set_registered_model_alias("pruned", "mine", 1)
    night(WEEK, *options)
    for weights in workspace.mlflow_artifacts.glob("pruned/**/bundle/encoder.safetensors"):
        weights.write_bytes(weights.read_bytes()[:-8] + b"damaged!")
    assert "damaged" in lfekt("promote", 1, "--dataset", "pruned", exit_code=1).stderr
    assert night(None, *options, status=4) == ("promoted", 3) and "checksum" in night.said
    assert [each["version"] for each in night.versions()] == [1, 3]
    assert len(list(workspace.mlflow_artifacts.glob("pruned/*/artifacts/model"))) == 2


def test_a_run_on_the_same_answers_meets_the_champions_stand_in(workspace):
    night = Nights(workspace, "settings")
    night(PAST, "--set", "models=item-mean")
    for model, champion in ("elo", 2), ("elo", 2), ("item-mean", 2):
        run(workspace.dataset("settings").logs, "settings", "--model", model)
        assert [each["version"] for each in night.versions() if each["champion"]] == [champion]
    assert len(night.versions()) == 3


def test_the_champion_learns_from_every_student_and_the_folds_do_not(workspace, log):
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
    assert outcome["champion"] is None and "too few answers" in outcome["reason"]
    assert model().startswith("Model: the starter")
    save(first(80), logs / "2.csv")
    assert night()["outcome"] == "promoted" and model() == "Model: models:/7b@champion"
