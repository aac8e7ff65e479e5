import numpy as np
import polars as pl
import pytest

from lfekt.retraining import drift
from lfekt.retraining.gate import judge
from lfekt.retraining.lineage import Lineage


def group(new, challenger, champion, students=40, random_labels=False):
    """Held-out answers. Each model sees the true logit through the noise given for it."""
    rng, size = np.random.default_rng(int(new)), students * 50
    logit = rng.normal(1, 1.5, size)

    def seen(noise):
        return 1 / (1 + np.exp(-logit - rng.normal(0, noise, size)))

    columns = {
        "student": [f"{new}{number // 50}" for number in range(size)],
        "correct": (rng.random(size) < (0.5 if random_labels else seen(0))).astype(int),
        "challenger": seen(challenger),
        "champion": seen(champion),
        "item mean": seen(4),
    }
    return pl.DataFrame(columns).with_columns(new_student=new, new_answer=new)


@pytest.mark.parametrize(
    ("earlier", "new", "reason"),
    [
        ((0.3, 1), (0.3, 1), "better overall and"),
        ((0.3, 0.3), (0.3, 2), "better overall and"),
        ((1.5, 0.3), (0.1, 9), "worse on earlier students"),
        ((0.1, 9), (1.5, 0.3), "worse on new students"),
        ((0, 0), (0, 0), "not better overall"),
        ((8, 20), (8, 20), "does not beat the item mean"),
    ],
)
def test_each_condition_of_the_gate(earlier, new, reason):
    verdict = judge(pl.concat([group(False, *earlier), group(True, *new)]))
    assert reason in verdict.reason
    assert verdict.promoted == (reason == "better overall and")


def test_a_challenger_that_only_spots_a_flood_does_not_win():
    flood = group(True, 0, 0.3, students=80, random_labels=True)
    verdict = judge(pl.concat([group(False, 0.3, 0.3), flood.with_columns(pl.col("challenger") / 10 + 0.45)]))
    [overall] = [each for each in verdict.comparisons if (each.group, each.rival) == ("all", "champion")]
    assert overall.auc > overall.rival_auc
    assert not verdict.promoted and "look random" in verdict.reason


def test_a_first_model_must_be_sound_and_beat_the_item_mean():
    good, poor = (group(False, noise, 0).drop("champion") for noise in (0.3, 30))
    assert judge(good).promoted
    for rows in poor, good.clear(), good.with_columns(challenger=float("nan")):
        assert not judge(rows).promoted


def test_lineage_knows_late_rows_and_everyone_fitted_before(tmp_path):
    def lineage(name, parts, parent):
        split = {"student": list(parts), "fold": 0, "part": list(parts.values())}
        pl.DataFrame(split).write_parquet(tmp_path / "split.parquet")
        return Lineage.write(
            tmp_path / name, tmp_path / "old.parquet", tmp_path / "split.parquet", {}, parent
        )

    pl.DataFrame({"student": list("aabc"), "exercise": list("xyxx")}).write_parquet(tmp_path / "old.parquet")
    first = lineage("first", {"a": "train", "b": "test", "c": "test"}, None)
    second = lineage("second", {"a": "test", "b": "valid", "c": "test"}, first)
    assert second.fitted_students().to_list() == ["a", "b"]

    marked = second.mark_new(pl.DataFrame({"student": list("aaaabd"), "exercise": list("zxyxxy")}))
    assert marked["new_answer"].to_list() == [True, False, False, True, False, True]
    assert marked["new_student"].to_list() == [False] * 5 + [True]

    outcomes = {
        "correct": pl.Series([1, 0, 1, 1, 0, 0]),
        "champion": pl.Series([0.9, 0.5, 0.5, 0.8, 0.5, 0.1]),
    }
    found = drift.measure(
        marked.with_columns(**outcomes, fitted=True, answer_time=5.0, hints=pl.lit(None, int))
    )
    assert (found.old["success_rate"], found.new["success_rate"]) == pytest.approx((1 / 3, 2 / 3))
    assert (found.new["share_on_unseen_exercises"], found.new["champion_auc"]) == pytest.approx((1 / 3, 1))
    assert "champion_auc" not in found.old and "hints_per_answer" not in found.new
