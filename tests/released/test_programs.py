"""Programs keep working: these follow the docs of the release, and do not change when the docs do."""

import importlib

import pandas as pd
import pytest
from click.testing import CliRunner

import lfekt
from lfekt.cli.main import main
from lfekt.data.ingest import read_log
from lfekt.simulation.learners import simulate

NAMES = {
    "lfekt": "LfektError Mastery State Tracer fit",
    "lfekt.models.base": "Config Embedding Linear Model Recipe Recurrent Spec dropout",
    "lfekt.servers.api": "prefect_api",
    "lfekt.workspace": "Workspace",
}
OPTIONS = {
    "run": "--dataset --model --folds --split --seed --device --config --set --json",
    "demo": "--seed --set",
    "up": "--cron --prefect-port --mlflow-port",
    "study": "--dataset --model --no-ablations --lengths --trials --json",
    "audit": "--model --no-leaks --leak-model --dataset --json",
    "retrain": "--dataset --rebuild --set --json",
    "versions": "--dataset --json",
    "promote": "--dataset",
    "predict": "--model --out --config --set",
    "mastery": "--model --out --at --all-concepts",
    "report": "--model --out --at --title",
    "ingest": "--out --set --json",
    "simulate": "--format --students --answers --exercises --concepts --seed --out",
}
SETTINGS = {
    "preset": "paper",
    "folds": 3,
    "device": "cpu",
    "data": {"format": "own", "columns.hints": "", "concept_separator": "|", "encoding": "utf-8"}
    | {"day_first": True, "decimal_comma": False, "timezone": "Europe/Paris", "drop_untagged": False}
    | {"max_set_aside": 0.1, "max_unpacked_gb": 1},
    "model": {"dim": 8, "dropout": 0.1, "options.blocks": 2},
    "train": {"window": 50, "evaluate_in_windows": False, "max_epochs": 1, "patience": 1, "batch_size": 8}
    | {"learning_rate": 0.01, "weight_decay": 0.1, "backend": "numba", "threads": 1},
    "run": {"workers": 1},
}
OWN_MODEL = """
from torch import nn
from lfekt.models.base import Config, Embedding, Linear, Model, Recipe, Spec, dropout

class Own(Model):
    pads = True

    def __init__(self, config, sizes):
        super().__init__(config, sizes)
        self.concept, self.exercise = Embedding(sizes.concepts, 4), Embedding(sizes.exercises, 4)
        self.lstm, self.output = nn.LSTM(4, 4), Linear(4, 1)

    def prepare(self, train, earlier):
        return train

    def forward(self, batch):
        links = self.concept(batch.concept) + batch.to_links(self.exercise(batch.exercise))
        asked = batch.mean_of_links(links)
        after, _ = self.kernels.lstm(self.lstm, asked * batch["correct"][:, None], batch)
        before = dropout(batch.shift(batch.unpad(batch.pad(after))), 0.1, self.training)
        assert len(batch.sequence) == len(batch.position) and self.kernels.scan and self.kernels.attend
        return self.output(before * asked)[:, 0] - batch["difficulty"].logit(1e-6)

MODELS = {"own": Spec(Own, Config(dim=4), Recipe(learning_rate=0.01))}
"""


@pytest.fixture
def answers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CliRunner().invoke(main, ["simulate", "--students", "40", "--answers", "20", "--out", "answers.csv"])
    return pd.read_csv("answers.csv", dtype=str)


def test_names_and_options():
    for module, names in NAMES.items():
        assert all(hasattr(importlib.import_module(module), name) for name in names.split())
    for command, options in OPTIONS.items():
        known = {name for each in main.commands[command].params for name in each.opts + each.secondary_opts}
        assert known >= set(options.split())
    assert {"true_p", "true_skill"} <= set(simulate(2).columns)


def test_reading_a_log(answers):
    log = read_log("answers.csv")
    assert log.table.columns[:8] == [*answers.columns] and log.table.equals(read_log(answers).table)
    assert (len(log.set_aside), log.concept_names, log.report.kept) == (0, {}, len(answers))


def test_fitting_and_tracing(answers):
    answers = answers.rename(columns={"student": "pupil_no"})
    lfekt.fit(answers, "bkt", columns={"student": "pupil_no"}, seed=1, settings=SETTINGS).save("model")
    tracer = lfekt.Tracer.load("model", columns={"student": "pupil_no"})
    assert tracer.scores.keys() == {"auc", "acc", "log_loss", "calibration_error"}
    assert tracer.predict_table(answers).columns == ["student", "order", "exercise", "correct", "p"]
    mastery = tracer.mastery_table(answers, at="2025-03-01")
    assert {"student", "concept", "name", "mastery", "answers", "enough"} <= set(mastery.columns)
    tracer.report(answers, "class.html")

    asked = {"concepts": ["4"], "start": "2025-10-01T09:00:00Z"}
    state = tracer.observe(tracer.states(answers)["1"], "1004", 1, **asked, answer_time=31, hints=0)
    state = lfekt.State.from_bytes(state.to_bytes())
    assert tracer.predict(state, 1004, **asked) == tracer.predict_many(state, {"1004": ["4"]})["1004"]
    assert 0 < tracer.mastery(state, at="2025-11-01")["4"].mastery < 1
    assert len(tracer.recommend(state, chance=0.7, count=5)) == 5


def test_a_model_of_ones_own(answers, tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text(OWN_MODEL)
    monkeypatch.setenv("LFEKT_MODELS", str(tmp_path / "own.py"))
    assert lfekt.fit(answers, "own", settings={"train.max_epochs": 1}).scores["auc"] > 0.5
