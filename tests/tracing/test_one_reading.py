"""One log, in its owner's own words, gives one set of predictions through every way in."""

import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import lfekt
from lfekt.cli.main import main
from lfekt.simulation.learners import simulate

LOG = simulate(50, exercises=30, concepts=5, answers=25, multi_concept=0.4)
EXPORT = LOG.explode("concepts", empty_as_null=True).select(
    Pupil="student",
    Aufgabe="exercise",
    Thema="concepts",
    Punkte=3 + 6 * pl.col("correct"),
    Zeit=pl.col("start").dt.convert_time_zone("Asia/Tokyo").dt.to_string("%d/%m/%Y %H:%M:%S"),
    duration=(pl.col("answer_time") * 1000).cast(pl.Int64),
)
COLUMNS = {
    "student": "Pupil",
    "exercise": "Aufgabe",
    "concepts": "Thema",
    "correct": "Punkte",
    "answer_ms": "duration",
}
BRIEF = {"train.max_epochs": 2, "model.dim": 16}


@pytest.fixture(scope="module", params=["start", "timestamp"])
def folder(request, tmp_path_factory):
    """`log.csv`, the `bundle` that was trained on it, and its `expected` predictions."""
    folder = tmp_path_factory.mktemp("reading")
    EXPORT.write_csv(folder / "log.csv")
    settings = BRIEF | {"data": {"pass_mark": 5, "timezone": "Asia/Tokyo"}}
    tracer = lfekt.fit(folder / "log.csv", columns=COLUMNS | {request.param: "Zeit"}, settings=settings)
    tracer.save(folder / "bundle")
    tracer.predict_table(folder / "log.csv").write_parquet(folder / "expected")
    return folder


def expected(folder):
    found = pl.read_parquet(folder / "expected")
    assert found["correct"].equals(LOG["correct"])
    return found["p"].to_numpy()


def serve(bundle, folder):
    from lfekt.serving import pyfunc

    pyfunc.save(bundle, folder)
    from mlflow.pyfunc import load_model, scoring_server

    model = load_model(str(folder))

    def post(rows):
        body = json.dumps({"dataframe_records": rows, "params": {"mastery": False}})
        reply = scoring_server.invocations(body, "application/json", model, model.metadata.get_input_schema())
        return np.array([row["p"] for row in json.loads(reply.response)["predictions"]])

    return post


def test_the_command_needs_no_settings(folder):
    command = ["predict", folder / "log.csv", "--model", folder / "bundle", "--out", folder / "p.parquet"]
    assert CliRunner().invoke(main, list(map(str, command))).exit_code == 0
    np.testing.assert_allclose(pl.read_parquet(folder / "p.parquet")["p"], expected(folder), atol=1e-6)


def test_a_later_file_whose_dates_cannot_tell(folder):
    early = (
        EXPORT.with_row_index()
        .filter(pl.col("Zeit").str.head(2).is_between(pl.lit("01"), pl.lit("09")))
        .drop("index")
    )
    assert set(lfekt.Tracer.load(folder / "bundle").read(early).table["start"].drop_nulls().dt.month()) >= {
        10
    }


def test_answer_by_answer_from_the_log_and_from_its_table(folder):
    tracer = lfekt.Tracer.load(folder / "bundle")
    table = tracer.read(folder / "log.csv").table.filter(student="1").drop("student", "order")
    local = LOG["start"].dt.convert_time_zone("Asia/Tokyo").dt.to_string("%d/%m/%Y %H:%M:%S")
    own = LOG.select("exercise", "concepts", "answer_time", "correct", start=local)
    with pytest.raises(lfekt.LfektError, match="0 or 1: whether the score reaches 5"):
        tracer.observe(tracer.start(), "1004", 9)
    for rows in own.head(len(table)), table:
        state, found = tracer.start(), []
        for row in rows.iter_rows(named=True):
            found.append(tracer.predict(state, row["exercise"], row["concepts"], row["start"]))
            state = lfekt.State.from_bytes(tracer.observe(state, **row).to_bytes())
        np.testing.assert_allclose(found, expected(folder)[: len(table)], atol=1e-5)
        assert tracer.predict_many(state) == pytest.approx(
            tracer.predict_many(tracer.states(EXPORT)["1"]), abs=1e-5
        )


def test_the_served_model(folder):
    post, repeats = serve(folder / "bundle", folder / "model"), LOG["concepts"].list.len().clip(1)
    np.testing.assert_allclose(post(EXPORT.to_dicts()), expected(folder).repeat(repeats), atol=1e-5)
    usual = LOG.select(
        "student",
        "exercise",
        "concepts",
        "answer_time",
        is_correct="correct",
        start=pl.col("start").dt.epoch("s"),
    )
    np.testing.assert_allclose(post(usual.to_dicts()), expected(folder), atol=1e-5)

    own = usual.filter(student="1").drop("concepts").to_dicts()
    np.testing.assert_allclose(post([*own, usual.row(-1, named=True)])[:-1], post(own), atol=1e-6)
    with pytest.raises(Exception, match="Row 2: unreadable start"):
        post([own[0], own[1] | {"start": "soon"}])


def test_a_row_without_an_outcome_gets_its_chance_and_teaches_nothing(folder):
    tracer = lfekt.Tracer.load(folder / "bundle")
    rows = LOG.filter(student="1").drop("true_p", "true_skill")
    blanked = rows.with_columns(correct=pl.when(~pl.col("order").is_in([4, len(rows) - 1])).then("correct"))
    found, without = tracer.predict_table(blanked), tracer.predict_table(blanked.drop_nulls("correct"))
    assert found["exercise"].equals(rows["exercise"]) and found["correct"].equals(blanked["correct"])
    assert found.drop_nulls("correct").equals(without)
    assert found["p"][4] == pytest.approx(expected(folder)[4], abs=1e-5)
    unnamed = blanked.with_columns(concepts=pl.when(pl.col("correct").is_not_null()).then("concepts"))
    np.testing.assert_allclose(tracer.predict_table(unnamed)["p"], found["p"])
    alone = tracer.predict_table(rows.head(1).with_columns(correct=None))
    assert alone["p"].to_list() == pytest.approx([expected(folder)[0]], abs=1e-5)


def test_inputs_that_training_lacked_change_nothing():
    bare = LOG.select("student", "exercise", "correct")
    tracer = lfekt.fit(bare, settings=BRIEF)
    assert tracer.predict_table(LOG).equals(tracer.predict_table(bare))
    assert tracer.predict(tracer.start(), "1004", ["4"]) == tracer.predict(tracer.start(), "1004")


def test_the_report_has_the_rosters_names(folder, tmp_path):
    (tmp_path / "roster.csv").write_text("student,name\n1,Ann Lee\n2,Bo\n3,Bo")
    command = ["report", folder / "log.csv", "--model", folder / "bundle", "--out", tmp_path / "a.html"]
    CliRunner().invoke(main, [*map(str, command), "--set", f"data.students={tmp_path / 'roster.csv'}"])
    assert all(name in (tmp_path / "a.html").read_text() for name in ("Ann Lee", "Bo (2)", "Bo (3)"))
