"""A model that was really trained, through the commands, the report, the registry and the served model."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

import lfekt
from lfekt.cli.main import main
from lfekt.data.ingest import read_log
from lfekt.evaluation.folds import Fold
from lfekt.features.splits import split_students
from lfekt.settings import Settings, resolve
from lfekt.simulation import layouts
from lfekt.simulation.learners import simulate
from lfekt.training.bundle import Bundle
from lfekt.workspace import Workspace

AWKWARD = {"1": "<b>x</b>", "2": "=1+1", "3": "</script><i>y", "5": "1.10"}
TRAIN = {"window": 12, "max_epochs": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`log.csv`, and the `bundle` and `expected.parquet` that the pipeline's stages make of it."""
    folder = tmp_path_factory.mktemp("use")
    table = simulate(60, exercises=30, concepts=5, answers=30).with_columns(
        pl.col("student").replace(AWKWARD), pl.col("concepts").list.eval(pl.element().replace(AWKWARD))
    )
    layouts.write(table, "own", folder / "log.csv")
    table = read_log(folder / "log.csv").table.lazy()
    Fold.of(table, split_students(table, 5)).save(folder / "features")
    fold = Fold.load(folder / "features")
    fold.fit(Settings().models[0], resolve({"train": TRAIN, "device": "cpu"})).save(folder / "bundle")
    fold.test(Bundle.load(folder / "bundle")).write_parquet(folder / "expected.parquet")
    return folder


def command(name, folder, out, *more, log="log.csv", model=None):
    arguments = [name, folder / log, "--model", model or folder / "bundle", "--out", folder / out, *more]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def assert_is_the_pipelines(found, folder):
    expected = pl.read_parquet(folder / "expected.parquet")
    both = expected.join(found, on=("student", "order"))
    assert len(both) == len(expected)
    np.testing.assert_allclose(both["p_right"], both["p"], atol=1e-5)


def test_fit_is_the_pipelines_first_fold(folder):
    frame = pl.read_csv(folder / "log.csv").rename({"student": "who"}).to_pandas()
    tracer = lfekt.fit(frame, columns={"student": "who"}, settings={"train": TRAIN, "device": "cpu"})
    assert_is_the_pipelines(tracer.predict_table(frame), folder)
    expected = pl.read_parquet(folder / "expected.parquet")
    assert tracer.scores["acc"] == pytest.approx(((expected["p"] > 0.5) == expected["correct"]).mean())


def test_predict_command(folder):
    assert command("predict", folder, "p.parquet").exit_code == 0
    assert_is_the_pipelines(pl.read_parquet(folder / "p.parquet"), folder)


def test_live_predictions_learn_from_the_log(folder):
    assert command("predict", folder, "live.parquet", "--live").exit_code == 0
    tracer, log = lfekt.Tracer.load(folder / "bundle"), folder / "log.csv"
    assert pl.read_parquet(folder / "live.parquet").equals(
        tracer.using(tracer.statistics(log)).predict_table(log)
    )
    pl.read_csv(log).drop("start").write_csv(folder / "untimed.csv")
    assert "has no clock" in command("predict", folder, "live.parquet", "--live", log="untimed.csv").stderr


@pytest.mark.parametrize("name", ["predict", "mastery"])
def test_a_spreadsheet_runs_no_id(folder, name):
    command(name, folder, "out.csv")
    cells = {cell for row in csv.reader((folder / "out.csv").read_text().splitlines()) for cell in row}
    assert {"'=1+1", "<b>x</b>"} <= cells
    assert not any(cell.startswith("=") for cell in cells)


def test_mastery_has_the_logs_concept_names(folder):
    (folder / "named.csv").write_text("user_id,problem_id,skill_id,skill_name,correct\n007,1004,4,Ratio,1\n")
    result = command("mastery", folder, "m.parquet", "--at", "2030-01-01", log="named.csv")
    assert pl.read_parquet(folder / "m.parquet").drop("mastery", "low", "high").rows() == [
        ("007", "4", "Ratio", 1, False, "too early", False)
    ]
    assert "no timestamps" in result.stderr


@pytest.mark.parametrize(
    ("out", "more", "model", "message"),
    [
        ("log.csv", [], None, "one of the logs"),
        ("m.xlsx", [], None, "must name a .parquet or .csv"),
        ("m.csv", ["--at", "soon"], None, "at must be"),
        ("m.csv", ["--at", "2001-01-01"], None, "no answer by then"),
        ("m.csv", [], "nowhere", "not a bundle"),
        ("m.csv", [], "models:/x", "models:/DATASET@champion"),
        ("m.csv", [], "models:/x@champion", "no model is registered"),
    ],
)
def test_bad_requests_get_one_line(folder, monkeypatch, out, more, model, message):
    monkeypatch.setenv("LFEKT_HOME", str(folder / "empty"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    result = command("mastery", folder, out, *more, model=model)
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]
    assert not (folder / "m.csv").exists()
    assert not (folder / "empty").exists()


@pytest.fixture(scope="module")
def served(folder):
    from lfekt.serving import pyfunc

    pyfunc.save(folder / "bundle", folder / "model")
    from mlflow.pyfunc import load_model, scoring_server

    model = load_model(str(folder / "model"))

    def post(body, kind="application/json"):
        text = body if isinstance(body, str) else json.dumps(body)
        reply = scoring_server.invocations(text, kind, model, model.metadata.get_input_schema())
        return json.loads(reply.response)["predictions"]

    return post


def test_the_served_model(folder, served):
    assert not [path for path in (folder / "model").rglob("*") if path.suffix in (".pkl", ".pt", ".pth")]
    log = pl.read_csv(folder / "log.csv").with_columns(order=pl.int_range(pl.len()).over("student"))
    sent = log.sample(fraction=1, shuffle=True, seed=0)
    expected = lfekt.Tracer.load(folder / "model").mastery_table(log)
    for reply in (served({"dataframe_records": sent.to_dicts()}), served(sent.write_csv(), "text/csv")):
        assert_is_the_pipelines(sent.with_columns(p=pl.Series([row["p"] for row in reply])), folder)
        found = pl.DataFrame([{"student": row["student"]} | each for row in reply for each in row["mastery"]])
        assert_frame_equal(found, expected, check_row_order=False, abs_tol=1e-5)


def test_the_served_model_scores_candidates(folder, served):
    tracer = lfekt.Tracer.load(folder / "bundle")
    state = tracer.observe(tracer.start(), 1004, 1, start=1_800_000_000, answer_time=20)
    rows = [
        {"student": 7, "exercise": 1005, "start": 1_800_090_000},
        {"student": 7, "exercise": 1004, "correct": 1, "start": 1_800_000_000, "answer_time": 20},
        {"student": 8, "exercise": 1005},
    ]
    reply = served({"dataframe_records": rows, "params": {"at": "2027-03-01"}})
    expected = tracer.predict(state, 1005, start=1_800_090_000), tracer.predict(tracer.start(), 1005)
    assert (reply[0]["p"], reply[2]["p"]) == pytest.approx(expected, abs=1e-5)
    later = tracer.mastery(state, "2027-03-01")
    assert reply[1]["mastery"][0]["mastery"] == pytest.approx(
        later[reply[1]["mastery"][0]["concept"]].mastery
    )
    assert served({"dataframe_records": rows[2:]}) == reply[2:]
    with pytest.raises(Exception, match="arrived as a number"):
        served("student,exercise,correct,concepts\n7,1004,1,1.10\n", "text/csv")
    with pytest.raises(Exception, match="Row 1: unreadable correct"):
        served({"dataframe_records": [rows[1] | {"correct": 5}]})


def test_loading_from_the_registry(folder, served, monkeypatch, tmp_path):
    from mlflow import MlflowClient

    monkeypatch.setenv("LFEKT_HOME", str(tmp_path))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    workspace = Workspace.locate()
    workspace.mlflow_database.parent.mkdir()
    client = MlflowClient(workspace.tracking_uri, workspace.tracking_uri)
    client.create_registered_model("year 7")
    client.create_model_version("year 7", (folder / "model").as_uri())
    client.set_registered_model_alias("year 7", "champion", "1")
    for uri in ("models:/year 7@champion", "models:/year 7/1"):
        assert lfekt.Tracer.load(uri).version == lfekt.Tracer.load(folder / "bundle").version
    with pytest.raises(lfekt.LfektError, match="Cannot load"):
        lfekt.Tracer.load("models:/year 8@champion")


def test_the_analysts_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layouts.write(simulate(40, concepts=5, answers=20), "own", tmp_path / "answers.csv")
    page = (Path(__file__).parents[2] / "docs" / "analyst.md").read_text()
    blocks, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    for block in blocks:
        exec(block, names)
    assert len(blocks[0].splitlines()) <= 10
    assert names["mastery"]["student"].n_unique() == 40
    assert {path.name for path in tmp_path.iterdir()} == {"answers.csv", "class.html", "model"}
