import numpy as np
import polars as pl
import pytest
from exports import ROWS

from lfekt.data.ingest import read_log
from lfekt.evaluation import folds
from lfekt.features.periods import Timeline
from lfekt.features.splits import some_students
from lfekt.retraining import drift
from lfekt.retraining.alerts import DAY, Watch
from lfekt.retraining.contest import Contest, successor
from lfekt.retraining.gate import judge
from lfekt.retraining.lineage import Lineage
from lfekt.settings import resolve
from lfekt.training import tuning

TABLE = read_log(ROWS).table
LOGIT = np.random.default_rng(0).normal(1, 1.5, 4000)


def seen(noise=0, bias=0):
    """The chances of a model that sees the true logit through some noise."""
    return pl.Series(1 / (1 + np.exp(-LOGIT - bias - np.random.default_rng(1).normal(0, noise, len(LOGIT)))))


CORRECT = (seen() > np.random.default_rng(2).random(len(LOGIT))).cast(int)


@pytest.mark.parametrize(
    ("challenger", "champion", "fresher", "reason"),
    [
        (seen(0.3), seen(1), False, "it is better"),
        (seen(0.32), seen(0.3), True, "it is as good"),
        (seen(0.32), seen(0.3), False, "it is no better"),
        (seen(1), seen(0.3), True, "it is no better"),
        (seen(0, bias=3), seen(0.5), True, "it is no better"),  # by log loss, though its AUC is higher
        (seen(1) / 2 + 0.33, seen(0, bias=3), True, "it is no better"),  # and the reverse
        (seen() * float("nan"), seen(1), True, "the challenger's predictions are not"),
    ],
)
def test_the_gate(challenger, champion, fresher, reason):
    rows = pl.DataFrame({"correct": CORRECT, "challenger": challenger, "champion": champion})
    verdict = judge(rows, fresher=fresher)
    assert verdict.reason.startswith(reason) and verdict.promoted == (
        reason in ("it is better", "it is as good")
    )


def test_a_first_model_must_beat_the_item_mean():
    rows = [{"correct": CORRECT, "challenger": seen(noise), "item mean": seen(4)} for noise in (0.3, 30)]
    assert [judge(pl.DataFrame(each)).promoted for each in rows] == [True, False]


@pytest.mark.parametrize("clock", [True, False])
@pytest.mark.parametrize("new", [pl.col("start") > ROWS["start"][5000], pl.col("student") < "pupil-2"])
def test_neither_model_has_trained_on_the_answers_that_judge_them(new, clock):
    table = TABLE.with_columns(new=new).with_columns(pl.when(clock).then("start"))
    contest = Contest(table)
    held_out = table.filter(contest.held_out)
    assert held_out["new"].all() and 400 < len(held_out) <= table["new"].sum() / 2 + 10
    assert contest.past["new"].sum() > 400 and (~contest.past["new"]).sum() == (~table["new"]).sum()
    first = held_out.group_by("student").agg(first=pl.col("order").min())
    assert contest.past.join(first, "student").filter(pl.col("order") >= pl.col("first")).is_empty()


def test_a_large_table_is_scored_by_some_whole_histories():
    among = (TABLE["student"] < "pupil-5").to_numpy()
    some = TABLE.filter(some_students(TABLE, 1000, among))
    assert 1000 <= len(some) < 1200 and some["student"].max() < "pupil-5"
    assert some.equals(TABLE.join(some, "student", "semi", maintain_order="left"))


@pytest.mark.parametrize(("known", "warm"), [(0.9, True), (0.999, True), (0.5, False)])
def test_a_challenger_starts_warm_until_the_dataset_has_grown(monkeypatch, known, warm):
    monkeypatch.setattr(tuning, "SMALL_LOG", 1000)
    timeline, settings = Timeline.of(TABLE), resolve({"train.max_epochs": 2})
    table = TABLE.with_columns(new=~timeline.before(timeline.cut(known)))
    past = table.filter(~pl.col("new"))
    champion = folds.complete(folds.Fold.by_time(past).fit("lfekt-plus", settings), past, settings)
    served = successor(table, champion, settings, print)
    assert (served.notes["result"]["warm"], served.notes["afresh"]) == (warm, len(past if warm else table))
    assert served.notes["result"]["train_interactions"] == len(table)
    if known == 0.9:
        assert successor(table, champion, resolve({"train.learning_rate": 1}), print) is champion


def test_lineage_knows_late_rows(tmp_path):
    old = pl.LazyFrame({"student": list("aabc"), "exercise": list("xyxx")})
    rows = pl.DataFrame(
        {"student": list("aaaabd"), "exercise": list("zxyxxy"), "correct": [1, 0, 1, 1, 0, 0]}
    )
    marks = Lineage.write(tmp_path / "lineage", old, {}).marks(rows)
    assert marks["new"].to_list() == [True, False, False, True, False, True]

    chances = pl.Series([0.9, None, None, 0.8, None, 0.1])
    found = drift.measure(
        rows.with_columns(*marks, champion=chances, answer_time=5.0, hints=pl.lit(None, int)), 0.7
    )
    assert (found.old["success_rate"], found.new["success_rate"]) == pytest.approx((1 / 3, 2 / 3))
    assert (found.new["share_on_unseen_exercises"], found.served()["served_auc"]) == pytest.approx((1 / 3, 1))
    assert "hints_per_answer" not in found.new


def test_drift_is_a_large_fall_in_auc_or_a_large_bias():
    assert drift.worry(CORRECT, seen(0.5), 0.82) is None
    assert "AUC" in drift.worry(CORRECT, seen(6) / 4 + 0.53, 0.82)
    assert "expected" in drift.worry(CORRECT, seen(0, bias=1.5), 0.82)


def test_a_quiet_dataset_is_told_of_once_in_each_span():
    watch = Watch()
    assert not watch.stale("table", 10)
    watch.changed -= 11 * DAY
    [alert] = watch.stale("table", 10)
    watch.told = [alert.key]
    assert not watch.untold(watch.stale("table", 10)) and watch.untold(watch.stale("table", 5))
    assert not watch.stale("another", 10)
