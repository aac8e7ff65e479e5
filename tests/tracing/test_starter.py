"""The model that ships with the package, and the default that begins from it. Logs are simulated."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from samples import stamped_at_ends

import lfekt
from lfekt import ExerciseStatistics, State, Tracer
from lfekt.cli.main import main
from lfekt.data.ingest import read_log
from lfekt.evaluation import metrics
from lfekt.evaluation.backtest import backtest
from lfekt.models.plus.model import STARTER
from lfekt.settings import Settings
from lfekt.simulation.learners import simulate

ANSWER = ["student", "order"]
TRUTH = simulate(30, exercises=24, concepts=4, answers=60)
CLASS = read_log(TRUTH).table
CLOCKS = {"starts": CLASS, "ends": CLASS.rename({"start": "timestamp"}), "none": CLASS.drop("start")}


@pytest.fixture(scope="module")
def starter():
    return Tracer.load("starter")


def auc(rows):
    return metrics.auc(rows["correct"], rows["p"])


def test_it_is_small():
    assert STARTER.stat().st_size < 3e6


@pytest.mark.parametrize("clock", CLOCKS)
def test_it_learns_a_class_with_no_training_and_no_ids(starter, clock):
    rows = starter.predict_table(log := CLOCKS[clock])
    truth = auc(TRUTH.rename({"true_p": "p"}))
    assert truth - 0.09 < auc(rows) < truth
    assert metrics.score(rows["correct"], rows["p"])["calibration_error"] < 0.05
    renamed = log.with_columns("x" + pl.col("exercise"), pl.col("concepts").list.eval("k" + pl.element()))
    np.testing.assert_allclose(starter.predict_table(renamed)["p"], rows["p"], atol=1e-4)


@pytest.mark.parametrize("clock", CLOCKS)
def test_no_prediction_moves_with_its_own_outcome_or_its_students_later_ones(starter, clock):
    log = CLOCKS[clock]
    changed = (pl.col("student") == "7") & (pl.col("order") >= 9)
    other = log.with_columns(correct=pl.col("correct") ^ changed.cast(pl.Int8))
    both = starter.predict_table(log).join(starter.predict_table(other), ANSWER)
    moved = (pl.col("p") - pl.col("p_right")).abs().max()
    assert both.filter(pl.col("order") <= 9, student="7").select(moved).item() < 1e-5
    assert both.filter(pl.col("student") != "7").select(moved).item() > 1e-3


def test_answer_by_answer_it_gives_the_tables_predictions(starter):
    log = CLASS.filter(pl.col("order") < 6)
    live, states, found = starter, {}, {}
    for row in log.sort("start").iter_rows(named=True):
        student, order = row.pop("student"), row.pop("order")
        state = State.from_bytes(states.get(student, starter.start()).to_bytes())
        found[student, order] = live.predict(state, row["exercise"], row["concepts"], row["start"])
        states[student], live = live.observe(state, **row), live.counting(state, **row)
    expected = starter.predict_table(log)
    np.testing.assert_allclose([found[each] for each in expected[ANSWER].rows()], expected["p"], atol=1e-4)
    live = starter.using(ExerciseStatistics.from_bytes(live.statistics().to_bytes()))
    rebuilt = starter.using(starter.statistics(log)).predict_many(starter.states(log)["3"])
    assert live.predict_many(states["3"]) == pytest.approx(rebuilt, abs=1e-4)
    assert rebuilt.keys() == set(log["exercise"])


def test_answers_with_no_times_are_counted_as_they_come(starter):
    live, nobody = starter, starter.start()
    for _ in range(12):
        live = live.counting(nobody, "hard", 0, ["sums"]).counting(nobody, "easy", 1, ["sums"])
    assert live.predict(nobody, "hard") < 0.3 < 0.7 < live.predict(nobody, "easy")
    assert live.recommend(nobody, chance=0.9)[0].exercise == "easy" and list(live.mastery(nobody)) == ["sums"]


def test_students_who_answered_alike_have_one_mastery_whoever_came_first(starter):
    twin = CLASS.filter(student="3").with_columns(
        pl.col("start") + pl.duration(days=200), student=pl.lit("twin")
    )
    table = starter.mastery_table(pl.concat([CLASS, twin]))
    np.testing.assert_allclose(*(table.filter(student=each)["mastery"] for each in ("3", "twin")), atol=1e-4)


def test_a_wrong_key_is_flagged(starter):
    log = read_log(simulate(300, exercises=12, concepts=2, answers=12)).table
    turned = log.with_columns(correct=pl.col("correct") ^ (pl.col("exercise") == "1003").cast(pl.Int8))
    table = starter.exercise_table(turned)
    assert table.filter(pl.col("flag") != "")["exercise"].to_list() == ["1003"]
    assert (
        table["answers"].sum() == len(log)
        and table.select(pl.corr("share_right", "difficulty")).item() < -0.8
    )


@pytest.mark.parametrize(
    "rows", [CLASS, CLASS.filter(student="3"), CLASS.head(1), CLASS.drop("start", "concepts")]
)
def test_the_commands_need_no_model_and_no_workspace(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LFEKT_HOME", raising=False)
    rows.with_columns(pl.col(pl.List(pl.String)).list.join("|")).write_csv("7b.csv")
    for command in "predict", "mastery", "exercises", "report":
        done = CliRunner().invoke(main, [command, "7b.csv"], catch_exceptions=False)
        assert done.exit_code == 0 and "Model: the starter" in done.stderr, done.output
    written = {"7b-predictions.csv", "7b-mastery.csv", "7b-exercises.csv", "7b-report.html"}
    assert {path.name for path in tmp_path.iterdir()} == {"7b.csv", *written}
    assert len(pl.read_csv("7b-predictions.csv")) == len(rows)
    assert "among the logs" in CliRunner().invoke(main, ["predict", "."]).stderr


@pytest.mark.parametrize("table", [CLASS, stamped_at_ends(CLASS)])
def test_where_training_shows_no_gain_the_default_is_the_starter(table):
    ruinous = lfekt.settings.resolve({"train.learning_rate": 0.5})
    kept, expected = backtest(table, "lfekt-plus", ruinous), backtest(table, "starter", Settings())
    np.testing.assert_allclose(kept.rows["p"], expected.rows["p"], atol=1e-5)
    assert kept.fits[0].epochs > kept.fits[0].best_epoch == expected.figures()["epochs"] == 0


def test_within_one_lesson_a_prediction_uses_no_answer_that_was_under_way(starter):
    lesson = CLASS.filter(pl.col("order") < 8).drop("answer_time")
    lesson = lesson.with_columns(
        start=pl.col("start").min() + pl.duration(minutes=pl.col("student").cast(int))
    )
    other = lesson.with_columns(correct=pl.col("correct") ^ (pl.col("student") == "30").cast(pl.Int8))
    one, two = (starter.predict_table(each).filter(pl.col("student") != "30") for each in (lesson, other))
    np.testing.assert_allclose(one["p"], two["p"], atol=1e-6)


def test_a_saved_tracer_keeps_what_it_has_counted(starter, tmp_path):
    live = starter.using(starter.statistics(CLASS))
    for each in starter, live, live, starter:
        each.save(tmp_path / "model")
        assert Tracer.load(tmp_path / "model").predict_many(each.start()) == each.predict_many(each.start())


def test_a_question_that_is_its_own_concept_keeps_its_difficulty(starter):
    log = read_log(simulate(200, exercises=8, concepts=2, answers=8)).table.drop("concepts")
    mastery = starter.mastery_table(log).group_by(exercise="concept").agg(pl.col("mastery").mean())
    both = mastery.join(starter.exercise_table(log), "exercise")
    np.testing.assert_allclose(both["mastery"], both["share_right"], atol=0.1)


def test_one_question_discriminates_nothing(starter):
    table = starter.exercise_table(
        CLASS.filter(order=0).drop("concepts").with_columns(exercise=pl.lit("only"))
    )
    assert table["discrimination", "flag"].rows() == [(None, "")]


def test_fit_needs_no_test_students():
    tracer = lfekt.fit(CLASS.filter(pl.col("student").is_in(["3", "4"])))
    assert tracer.scores == {} and auc(tracer.predict_table(CLASS)) > 0.6


def test_a_real_quiz(real_data, starter):
    rows = starter.predict_table(real_data / "raw/moodle-grades.csv")
    assert 0.68 < auc(rows) < 0.85
