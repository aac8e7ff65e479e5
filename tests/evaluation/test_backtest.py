"""The backtest, on simulated learners unless a test names a real log."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from samples import stamped_at_ends

import lfekt
from lfekt import ExerciseStatistics, LfektError, Tracer
from lfekt.data.ingest import read_log
from lfekt.evaluation import folds, metrics
from lfekt.evaluation.backtest import Plan, backtest, first_cut, period, slices
from lfekt.features.periods import date_of
from lfekt.retraining.contest import successor
from lfekt.settings import DataSettings, resolve
from lfekt.simulation.learners import simulate

BRIEF = resolve({"device": "cpu", "model.dim": 16, "train.max_epochs": 2})
ANSWER = ["student", "order"]
TABLE = read_log(simulate(60, exercises=30, concepts=4, answers=50)).table
CUT = date_of(Plan.of(TABLE).cuts[0])
# At the cut, every exercise is replaced by a new one.
RENEWED = TABLE.with_columns(
    exercise=pl.when(pl.col("start") >= CUT).then("new" + pl.col("exercise")).otherwise("exercise")
)
LAST = CUT + timedelta(days=999)
NEXT_START = pl.col("start").shift(-1).over("student")
CLOCKS = {
    "starts and times": (TABLE, pl.col("start") + pl.duration(seconds="answer_time")),
    "starts": (
        TABLE.with_columns(answer_time=pl.lit(None, pl.Float64)),
        pl.min_horizontal(NEXT_START, pl.col("start") + timedelta(hours=1)),
    ),
    "overlapping": (
        TABLE.with_columns(
            answer_time=pl.when(pl.col("order") % 9 == 0).then(90_000).otherwise("answer_time")
        ),
        pl.col("start") + pl.duration(seconds="answer_time"),
    ),
    "ends": (stamped_at_ends(TABLE), pl.col("end")),
}


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize(("model", "every"), [("lfekt-plus", None), ("lfekt-plus", "20d"), ("elo", None)])
def test_no_prediction_moves_with_an_answer_that_had_not_ended(clock, model, every):
    table, end = CLOCKS[clock]
    plan = Plan.of(table, every=every and period(every))
    expected = backtest(table, model, BRIEF, plan, successor=successor).rows
    starts = table.join(expected, ANSWER, "semi")["start"].drop_nulls().sort()
    for moment in starts[len(starts) // 3], starts[-200]:
        rows = table.with_columns(open=end >= moment)
        rows = rows.with_columns(follows=pl.col("open").cum_max().shift(fill_value=False).over("student"))
        other = rows.with_columns(
            correct=pl.col("correct") ^ pl.col("open").cast(pl.Int8),
            answer_time=pl.col("answer_time") + 50 * pl.col("open"),
            hints=pl.col("hints") + pl.col("open").cast(pl.Int32),
        )
        both = expected.join(backtest(other, model, BRIEF, plan, successor=successor).rows, ANSWER).join(
            rows, ANSWER, suffix="_table"
        )
        moved = (pl.col("p") - pl.col("p_right")).abs()
        begun = both.filter(pl.col("start") <= moment, ~pl.col("follows"))
        if clock == "ends":  # a stamp after a later cut is scored by that cut's model
            begun = begun.filter(
                pl.col("end") < min(cut for cut in [*map(date_of, plan.cuts), LAST] if cut > moment)
            )
        assert len(begun) > 100 and begun["open"].any()
        assert begun.select(moved.max()).item() < 1e-5 < 0.05 < both.select(moved.max()).item()


def test_new_exercises_are_learnt_from_the_scored_answers():
    done = backtest(RENEWED, "lfekt-plus", BRIEF)
    frozen = folds.predict(done.bundle, RENEWED).join(done.rows, ANSWER, "semi")
    found = slices(done.rows)
    assert found["new exercises"]["answers"] == len(done.rows) == pytest.approx(0.3 * len(TABLE), abs=3)
    assert found["all"]["auc"] > metrics.auc(frozen["correct"], frozen["p"]) + 0.03
    assert done.figures()["train_interactions"] == pytest.approx(0.7 * len(TABLE), abs=3)


def test_retraining_meets_the_new_exercises_and_scores_each_answer_once():
    once = backtest(RENEWED, "logistic", BRIEF).rows
    weekly = backtest(
        RENEWED, "logistic", BRIEF, Plan.of(RENEWED, every=period("1w")), successor=successor
    ).rows
    assert weekly[ANSWER].equals(once[ANSWER])
    assert 0 < weekly["new_exercise"].mean() < once["new_exercise"].mean() == 1


@pytest.mark.parametrize("model", ["lfekt-plus", "elo"])
def test_the_tracer_gives_the_backtests_predictions(model, tmp_path):
    done = backtest(RENEWED, model, BRIEF)
    tracer, expected = Tracer(done.bundle), done.rows["p"]
    tracer.statistics(RENEWED).save(tmp_path / "statistics")
    live = tracer.using(ExerciseStatistics.load(tmp_path / "statistics"))
    np.testing.assert_allclose(
        live.predict_table(RENEWED).join(done.rows, ANSWER, "semi")["p"], expected, atol=1e-5
    )

    # From the cut on, an answer at a time.
    past = RENEWED.join(done.rows, ANSWER, "anti")
    live = tracer.using(tracer.statistics(past))
    states, found = live.states(past), {}
    for row in RENEWED.join(done.rows, ANSWER, "semi").sort("start").iter_rows(named=True):
        student, order = row.pop("student"), row.pop("order")
        state = states.get(student) or live.start()
        found[student, order] = live.predict(state, row["exercise"], row["concepts"], row["start"])
        states[student], live = live.observe(state, **row), live.counting(state, **row)
    np.testing.assert_allclose([found[each] for each in done.rows[ANSWER].rows()], expected, atol=1e-4)
    assert live.statistics().sums.answers == len(RENEWED)

    # With no time given, a question is asked now, and the exercises that were learnt are known by name.
    new, now = row["exercise"], RENEWED["start"].max() + timedelta(hours=1)
    assert live.predict(live.start(), new) == pytest.approx(
        live.predict(live.start(), new, start=now), abs=0.02
    )
    assert live.predict(live.start(), new) != live.predict(live.start(), new, start=None)
    assert set(live.predict_many(state)) == set(RENEWED["exercise"]) > set(tracer.predict_many(state))


def test_from_python_a_bare_timestamp_is_traced_as_it_was_backtested():
    log = TABLE.drop("order").rename({"start": "timestamp"})
    done = lfekt.backtest(log, "elo", since="60%")
    tracer, student = Tracer(done.bundle), done.rows["student"][0]
    live = tracer.using(tracer.statistics(log))
    state, found = live.start(), []
    for row in log.filter(student=student).drop("student").rename({"timestamp": "end"}).iter_rows(named=True):
        found.append(live.predict(state, row["exercise"], row["concepts"]))
        state = live.observe(state, **row)
    expected = done.rows.filter(student=student)["p"]
    np.testing.assert_allclose(found[-len(expected) :], expected, atol=1e-5)
    with pytest.raises(LfektError, match="give its start or its end"):
        live.counting(state, "new", 1)


def test_statistics_belong_to_their_model():
    one, other = (Tracer(backtest(table, "elo", BRIEF).bundle) for table in (TABLE, TABLE[:-50]))
    with pytest.raises(LfektError, match="rebuild them"):
        other.using(one.statistics())
    with pytest.raises(LfektError, match="not a set of exercise statistics"):
        ExerciseStatistics.from_bytes(one.start().to_bytes())


def test_a_log_with_no_clock_is_cut_within_each_history():
    table = TABLE.with_columns(start=pl.lit(None, TABLE.schema["start"]))
    rows = backtest(table, "lfekt-plus", BRIEF).rows.join(table.group_by("student").len(), "student")
    assert "no running clock" in Plan.of(table).description
    assert rows["student"].n_unique() == 60 and (rows["order"] / rows["len"]).min() > 0.65
    with pytest.raises(LfektError, match="running clock"):
        Plan.of(table, every=period("7d"))


def test_where_to_cut():
    paris = DataSettings(timezone="Europe/Paris")
    assert first_cut("0.6", paris) == first_cut("60%", paris) == (0.6, None)
    assert f"{date_of(first_cut('2024-10-01', paris)[1])}" == "2024-09-30 22:00:00+00:00"
    for text in "70", "1", "0", "soon", "", "nan":
        with pytest.raises(LfektError, match="--from takes"):
            first_cut(text, paris)
    for text in "7", "0d", "weekly":
        with pytest.raises(LfektError, match="--every takes"):
            period(text)
    with pytest.raises(LfektError, match=r"No answer lies after the cut.*runs from 2024-09-16"):
        Plan.of(TABLE, *first_cut("2030-01-01", paris))


def test_a_real_log_with_mostly_new_exercises(real_data):
    rows = backtest(read_log(real_data / "timed/forget-se.csv.gz").table, "lfekt-plus", resolve({})).rows
    assert (
        0.73 < metrics.auc(rows["correct"], rows["p"]) < 0.79
    )  # .66 with frozen exercises; far higher is a leak
