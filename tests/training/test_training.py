"""The training loop, and bundles."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from lfekt import LfektError
from lfekt.evaluation import folds
from lfekt.features import encoding
from lfekt.kernels.backends import choose_device, choose_kernels
from lfekt.models.registry import configure
from lfekt.settings import Settings, TrainSettings, resolve
from lfekt.simulation.learners import simulate
from lfekt.training import tuning
from lfekt.training.bundle import Bundle
from lfekt.training.fitting import fit_bundle

MODELS = pytest.mark.parametrize("model", ["lfekt", "lfekt-plus"])


@pytest.fixture(scope="module")
def log():
    return simulate(120, answers=40, exercises=60, concepts=6)


def fit(log, model, warm=None, settings=None, **options):
    held = pl.col("student").rle_id() % 4 == 0
    train, encoder = encoding.fit(log.filter(~held), warm.encoder if warm else None)
    parts = map(
        encoding.to_answers, (train.with_columns(new=True), encoding.encode(log.filter(held), encoder))
    )
    chosen = replace(TrainSettings(max_epochs=3), **settings or {})
    return fit_bundle(model, encoder, *parts, Settings(train=chosen, device="cpu"), warm=warm, **options)


@MODELS
def test_a_resumed_fit_ends_as_an_unbroken_one(log, model, tmp_path):
    lines, checkpoint = [], tmp_path / "checkpoint.safetensors"
    fit(log, model, settings={"max_epochs": 1}, checkpoint=checkpoint)
    resumed = fit(log, model, checkpoint=checkpoint, progress=lines.append)
    assert "resuming after epoch 1" in lines
    assert resumed.fingerprint() == fit(log, model).fingerprint()


@MODELS
def test_a_warm_start_keeps_what_was_learned_and_takes_new_ids(log, model):
    early = log.filter(pl.col("exercise") != log["exercise"][0])
    first = fit(early, model, settings={"max_epochs": 6})
    grown = fit(log, model, first, {"max_epochs": 0})
    assert grown.encoder.exercises == [*first.encoder.exercises, log["exercise"][0]]
    before, after = (folds.predict(bundle, early)["p"] for bundle in (first, grown))
    assert np.corrcoef(before, after)[0, 1] > 0.99


def test_training_stops_early_with_the_best_weights(log):
    result = fit(log, "lfekt", settings={"max_epochs": 50, "patience": 2}).notes["result"]
    assert result["epochs"] < 50
    assert result["valid_auc"] == max(epoch["valid_auc"] for epoch in result["curves"]) > 0.7


def test_a_small_logs_weights_are_drawn_back_toward_the_starters(log, monkeypatch):
    def moved():
        own, first = (each.model.hidden.weight for each in (fit(log, "lfekt-plus"), Bundle.starter()))
        return (own - first).norm().item()

    drawn = moved()
    monkeypatch.setattr(tuning, "DRAWN_BACK", 0)
    assert 0.5 < drawn / moved() < 0.6


@MODELS
def test_a_loss_that_is_not_finite_stops_training(log, model):
    with pytest.raises(LfektError, match="not finite in epoch 1"):
        fit(log, model, settings={"learning_rate": 1e30})


def test_bundles_that_cannot_be_read_say_why(log, tmp_path):
    fit(log, "item-mean").save(tmp_path / "b")
    (tmp_path / "b/weights.safetensors").write_bytes(b"cut")
    with pytest.raises(LfektError, match="damaged"):
        Bundle.load(tmp_path / "b")
    (tmp_path / "b/bundle.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(LfektError, match="format 99"):
        Bundle.load(tmp_path / "b")


def test_a_device_or_backend_that_is_not_there_is_refused():
    with pytest.raises(LfektError, match="GPUs"):
        choose_device("cuda:99")
    with pytest.raises(LfektError, match="triton"):
        choose_kernels("triton", torch.device("cpu"))


@pytest.mark.parametrize(
    "option", [{"dim": -4}, {"dropout": 1.5}, {"exercise_dropout": 5}, {"prior": np.nan}]
)
def test_an_option_out_of_range_is_refused(option):
    with pytest.raises(LfektError, match="takes a number from"):
        configure("lfekt-plus", resolve({"model.options": option}))


@pytest.mark.parametrize("name", ["weights.safetensors", "encoder.safetensors", "encoder.json"])
def test_a_bundle_whose_files_have_changed_does_not_load(log, name, tmp_path):
    fit(log, "item-mean" if "encoder" in name else "bkt").save(tmp_path / "bundle")
    whole = (path := tmp_path / "bundle" / name).read_bytes()
    path.write_bytes(whole.replace(b"1001", b"9001") if name.endswith("json") else whole[:-8] + bytes(8))
    with pytest.raises(LfektError, match="checksum"):
        Bundle.load(tmp_path / "bundle")
