"""Stored data keeps opening: each archive here was written by a release, with `record.py`."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from released.record import FOLLOWED, MODELS

from lfekt import State, Tracer


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda p: p.name)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder


def recorded(stored, model):
    return pl.read_csv(stored / "predictions.csv").filter(model=model)


@pytest.mark.parametrize("model", MODELS.split())
def test_a_bundle_keeps_its_predictions(stored, model):
    found = Tracer.load(stored / "bundles" / model).predict_table(stored / "later.csv")
    np.testing.assert_allclose(found["p"], recorded(stored, model)["p"], atol=1e-5)


@pytest.mark.parametrize("model", MODELS.split())
def test_a_state_goes_on_where_it_stopped(stored, model):
    tracer, state = Tracer.load(stored / "bundles" / model), State.load(stored / "states" / model)
    later = pl.read_csv(stored / "later.csv")
    student, found = later["student"].mode().min(), []
    for row in later.filter(student=student).drop("student", "order")[FOLLOWED:].iter_rows(named=True):
        row["concepts"] = row["concepts"] or []
        found.append(tracer.predict(state, row["exercise"], row["concepts"], row["start"]))
        state = State.from_bytes(tracer.observe(state, **row).to_bytes())
    assert len(found) > 5
    np.testing.assert_allclose(
        found, recorded(stored, model).filter(student=student)["p"][FOLLOWED:], atol=1e-5
    )


# MLflow runs the loader that was stored with a version. It finds today's package if that is imported already.
THROUGH_MLFLOW = """
import json, lfekt
import mlflow, pandas
mlflow.set_tracking_uri("sqlite:///workspace/mlflow/mlflow.db")
rows = pandas.read_csv("later.csv", dtype=str)
print(json.dumps(mlflow.pyfunc.load_model("models:/maths/1").predict(rows)["p"].tolist()))
"""
THROUGH_THE_TRACER = """
import json, lfekt
tracers = [lfekt.Tracer.load(f"models:/maths/{version}") for version in (1, 2)]
print(json.dumps([p for tracer in tracers for p in tracer.predict_table("later.csv")["p"]]))
"""


@pytest.mark.servers
def test_a_workspace_opens_whole(stored):
    def python(*arguments):
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT", "MLFLOW", "LFEKT"))}
        env["MLFLOW_DISABLE_TELEMETRY"] = "true"
        done = subprocess.run(
            [sys.executable, *arguments], cwd=stored, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    before = json.loads((stored / "versions.json").read_text())
    listed = python("-m", "lfekt", "versions", "--json")
    assert [{key: new[key] for key in old} for new, old in zip(listed, before, strict=True)] == before
    first, second = (recorded(stored, f"models:/maths/{version}")["p"] for version in (1, 2))
    np.testing.assert_allclose(python("-c", THROUGH_THE_TRACER), [*first, *second], atol=1e-5)
    np.testing.assert_allclose(python("-c", THROUGH_MLFLOW), first, atol=1e-5)

    # The first export is gone from logs/, so the same table shows that its answers were kept.
    retrain = ("-m", "lfekt", "retrain", "--dataset", "maths", "--json")
    assert python(*retrain)["reason"] == "no new answers since version 2"
    assert python(*retrain, "--rebuild")["answers"] == before[-1]["interactions"]
    assert (stored / "workspace").stat().st_mode & 0o077 == 0
    new = pl.read_csv(stored / "later.csv").select(
        "new" + pl.col("student").cast(str), pl.exclude("student", "order")
    )
    new.rename({"literal": "Pupil"}).write_csv(stored / "workspace/logs/maths/3.csv")
    assert python(*retrain)["outcome"] in ("promoted", "kept")
    assert python("-m", "lfekt", "versions", "--json")[-1]["interactions"] == before[-1][
        "interactions"
    ] + len(new)
    # Both released versions learned from the rotated export. What remains is too little for a model of
    # their width to beat the item mean, so a rating model succeeds them.
    (stored / "workspace/logs/maths.toml").write_text('data.columns.student = "Pupil"\nmodels = ["elo"]')
    python("-m", "lfekt", "withdraw", "1.csv", *retrain[3:])
    *earlier, last = python("-m", "lfekt", "versions", "--json")
    assert all(each["barred"] for each in earlier) and last["champion"] and not last["barred"]
