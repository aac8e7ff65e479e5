"""The study's statistics, its search, and the command from end to end."""

import base64
import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from lfekt.evaluation.intervals import Difference, resample
from lfekt.evaluation.study import plan, statistics
from lfekt.evaluation.study.tuning import Search
from lfekt.features.encoder import Encoder
from lfekt.reports.study import tables
from lfekt.settings import resolve
from lfekt.simulation import layouts, learners
from lfekt.training.result import FoldResult


def predictions(noise, seed=0):
    rng = np.random.default_rng(0)
    student, exercise = np.arange(60).repeat(40), rng.integers(50, size=2400)
    logit = rng.normal(size=60)[student] + rng.normal(size=50)[exercise]
    correct = rng.random(2400) < 1 / (1 + np.exp(-logit))
    p = 1 / (1 + np.exp(-logit - np.random.default_rng([1, seed]).normal(0, noise, 2400)))
    columns = {
        "student": student,
        "order": np.arange(2400) % 40,
        "exercise": exercise,
        "correct": correct,
        "p": p,
    }
    return pl.DataFrame(columns).cast({"exercise": pl.String, "correct": pl.Int8}).with_columns(fold=0)


def test_folds_are_averaged_and_add_no_false_certainty():
    rows = predictions(0.5)
    twice = pl.concat((rows, rows.with_columns(fold=1)))
    np.testing.assert_allclose(resample(twice)["auc"], resample(rows)["auc"])


@pytest.mark.parametrize(
    ("mean", "p", "marks"), [(-1, 0.002, "**"), (-1, 0.03, "*"), (-1, 0.2, ""), (1, 0.002, "††")]
)
def test_stars_say_which_model_is_better(mean, p, marks):
    assert tables.marks(Difference(mean, 0, 0, p)) == marks


def test_slices_and_auc_within_exercises():
    rows = predictions(0.5)
    scores = statistics.fold_scores(rows, Encoder([str(n) for n in range(45)], [], [], None))
    parts = {
        "first_attempts": rows.unique(["student", "exercise"], keep="first"),
        "first_ten": rows.group_by("student").head(10),
        "unseen": rows.filter(pl.col("exercise").cast(int) >= 45),
    }
    for name, part in parts.items():
        assert scores[f"answers_{name}"] == len(part)
        assert scores[f"auc_{name}"] == pytest.approx(roc_auc_score(part["correct"], part["p"]))
    each = [(roc_auc_score(x["correct"], x["p"]), len(x)) for x in rows.partition_by("exercise")]
    aucs, weights = np.transpose(each)
    assert scores["auc_within_exercises"] == pytest.approx(np.average(aucs, weights=weights))
    assert statistics.auc_within_exercises(rows.with_columns(p=pl.mean("p").over("exercise"))) == 0.5


def test_latex_keeps_text_as_text():
    assert tables.latex(r"a_b & \input{x} 5%") == r"a\_b \& \textbackslash{}input\{x\} 5\%"


def test_the_default_study_has_the_papers_arms():
    names = {arm.name for arm in plan.arms(plan.default_models())}
    assert names >= {
        "bkt",
        "dkt",
        "dkvmn",
        "ckt",
        "sakt",
        "akt",
        "lpkt",
        "item-mean",
        "logistic",
        *plan.ABLATIONS,
    }
    assert names >= {f"{model} length {n}" for model in ("lfekt", "lpkt", "akt") for n in (50, 100, 200, 500)}


def test_a_search_begins_at_the_defaults_repeats_itself_and_keeps_what_the_user_set():
    settings = resolve({"model.dim": 24})

    def run():
        search, asked = Search("dkt", settings), []
        for _ in range(8):
            asked.append(search.ask())
            search.tell(FoldResult(1, 1, 0, 0, asked[-1].train.learning_rate or 0, "cpu", "torch", False, []))
        return asked, search.chosen()

    asked, chosen = run()
    assert run() == (asked, chosen)
    assert asked[0] == settings and {each.model.dim for each in asked} == {24}
    assert chosen.train.learning_rate == max(each.train.learning_rate for each in asked[1:])
    assert not Search("item-mean", settings).space


@pytest.mark.servers
def test_the_command_reports_tracks_and_resumes(tmp_path):
    table = learners.simulate(60, exercises=30, concepts=4, answers=25)
    table = table.with_columns(pl.col("concepts").list.eval("<b>$\\frac 分数$" + pl.element()))
    layouts.write(table, "csv", tmp_path / "a&b.csv")

    def study():
        options = "--model lfekt --model bkt --folds 2 --lengths 5 --trials 2 --json"
        options += " --set train.max_epochs=1 --set model.dim=16"
        command = [sys.executable, "-m", "lfekt", "study", tmp_path / "a&b.csv", *options.split()]
        environment = os.environ | {"LFEKT_HOME": str(tmp_path / "home")}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
        return json.loads(done.stdout), set(re.findall(r"\[(.*?)\] epoch 1:", done.stderr))

    summary, trained = study()
    page = Path(summary["report"])
    assert len(trained) == 2 * 2 + 2 * (2 + 6 + 1)
    for row in pl.read_csv(page.with_name("results.csv")).to_dicts():
        folds = pl.read_parquet(summary["models"][row["model"]]["predictions"]).partition_by("fold")
        assert row["auc"] == pytest.approx(np.mean([roc_auc_score(x["correct"], x["p"]) for x in folds]))
        assert row["auc_low"] < row["auc"] < row["auc_high"]
    assert {x.stem for x in page.parent.glob("*.tex")} == {
        "results",
        "slices",
        "ablations",
        "lengths",
        "tuning",
    }
    html = page.read_text()
    images = [base64.b64decode(x) for x in re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', html)]
    assert len(images) == html.count("src=") == 6 and "a&amp;b" in html and "<b>" not in html
    assert any("<b>$\\frac 分数$" in "".join(ElementTree.fromstring(x).itertext()) for x in images)
    with closing(sqlite3.connect(tmp_path / "home/mlflow/mlflow.db")) as database:
        runs = {name for (name,) in database.execute("SELECT name FROM runs WHERE status = 'FINISHED'")}
    assert runs >= {"study", "bkt trial 1", "lfekt-nf fold 1", "lfekt length 5"}
    assert list((tmp_path / "home/mlflow").rglob("report.html"))

    # As if the study had been stopped before one of its folds.
    Path(summary["models"]["bkt"]["bundle"]).rename(tmp_path / "lost")
    again, trained = study()
    assert trained == {"bkt fold 0"} and again["headline"] == summary["headline"]
