"""Exports of one simulated log that would show a model its labels. Each is mended, or refused with a cure."""

import re
import shlex
from functools import cache

import numpy as np
import polars as pl
import pytest

import lfekt
from lfekt.data.ingest import read_log
from lfekt.expectations import leaks, runner
from lfekt.settings import DataSettings, parse_assignment, resolve
from lfekt.simulation.learners import simulate

LOG = simulate(190, 1, multi_concept=0.4).drop("true_p", "true_skill", "order")
BARE, WRONG = LOG.drop("start", "answer_time", "hints"), 1 - pl.col("correct").cast(pl.Int64)
DATED = BARE.with_columns(date=LOG["start"].dt.date())
SOME = pl.Series(np.random.default_rng(0).random(len(LOG)) < 0.2)
NOISE = pl.Series(np.random.default_rng(1).integers(60, size=len(LOG)))


def later(seconds, column="start"):
    return pl.col(column) + pl.duration(seconds=seconds)


def taking(seconds):
    """The log if answers took so much longer to finish, with each one's `end`."""
    rows = LOG.with_columns(extra=seconds)
    rows = rows.with_columns(later(pl.col("extra").cum_sum().over("student") - pl.col("extra")))
    return rows.with_columns(end=later(pl.col("answer_time") + pl.col("extra"))).drop("extra", "start")


def by_concept(rows):
    return rows.explode("concepts", empty_as_null=True)


def in_place(rows, again):
    """With some rows twice, one after the other."""
    numbered = rows.with_row_index()
    return pl.concat([numbered, numbered.filter(again)]).sort("index").drop("index")


def tagged(where, tag):
    return LOG.with_columns(
        pl.when(where).then(pl.col("concepts").list.concat(pl.lit(tag))).otherwise("concepts")
    )


def unless_some_wrong(column, value):
    return LOG.with_columns(pl.when(SOME & (LOG["correct"] == 0)).then(value).otherwise(column).alias(column))


FIRST = LOG.unique(["student", "exercise"], keep="first", maintain_order=True)
SLOW = taking(420 + 720 * WRONG + NOISE)
MENDED = {
    "the time to the first attempt beside the end": taking(60 * WRONG).rename(
        {"end": "completed_at", "answer_time": "response_time"}
    ),
    "a timestamp that ends long answers": SLOW.drop("answer_time").rename({"end": "timestamp"}),
    "a timestamp that ends answers of days": taking(90_000 * WRONG).rename({"end": "timestamp"}),
    "an end to the minute beside the duration": taking(pl.lit(0))
    .with_columns(pl.col("end").dt.truncate("1m"))
    .rename({"end": "timestamp", "answer_time": "duration"}),
    "a row for each concept, 3 ms apart": by_concept(LOG)
    .with_columns(
        pl.col("start") + pl.duration(milliseconds=3 * pl.int_range(pl.len()).over("student", "start"))
    )
    .rename({"start": "created_at"}),
    "a row for each concept, each with its own id": by_concept(LOG).with_row_index("event_id"),
    "every row twice, to the second": pl.concat([LOG, LOG]),
    "rows with ids, sent again an hour later": pl.concat(
        [rows := LOG.with_row_index("id"), rows.with_columns(later(3600))]
    ),
}
REFUSED = {
    "dates, sorted by outcome": (DATED.sort("student", "date", "correct"), "ties"),
    "dates, sorted by concept and outcome": (
        DATED.sort(
            "student", "date", pl.col("concepts").list.join(""), "correct", descending=[False] * 3 + [True]
        ),
        "ties",
    ),
    "no clock, sorted by outcome": (BARE.sort("student", "correct"), "ties"),
    "dates, every row twice": (in_place(DATED, True), "repeats"),
    "dates, the whole file twice": (pl.concat([DATED, DATED]), "repeats"),
    "no clock, a fifth of the rows twice": (in_place(BARE, SOME), "repeats"),
    "no clock, the whole file twice": (pl.concat([BARE, BARE]), "repeats"),
    "a row for each concept, sorted by concept": (
        by_concept(BARE).sort("concepts", maintain_order=True),
        "repeats",
    ),
    "a fifth sent again a second later": (
        pl.concat([LOG, LOG.filter(SOME).with_columns(later(1))]),
        "repeats",
    ),
    "a fifth sent again within the minute": (
        pl.concat([LOG, LOG.with_columns(later(NOISE + 3)).filter(SOME)]),
        "repeats",
    ),
    "wrong answers sent again": (pl.concat([LOG, LOG.filter(correct=0).with_columns(later(1))]), "repeats"),
    "all sent again an hour shifted": (pl.concat([LOG, LOG.with_columns(later(3600))]), "repeats"),
    "every row twice, under new ids": (in_place(LOG, True).with_row_index("event_id"), "repeats"),
    "the concept as the exercise": (
        by_concept(LOG).drop_nulls().with_columns(exercise="concepts"),
        "neighbours",
    ),
    "an end that is called the start": (SLOW.rename({"end": "started_at"}), "gaps"),
    "a start that was worked out from the end": (
        taking(60 * WRONG).with_columns(start=later(-pl.col("answer_time"), "end")).drop("end"),
        "gaps",
    ),
    "a tag for the mistake": (tagged(pl.col("correct") == 0, "slip"), "names"),
    "the option chosen as the exercise": (
        FIRST.with_columns(
            pl.format("{}-{}", "exercise", WRONG * (1 + pl.int_range(pl.len()) % 3)).alias("exercise")
        ),
        "names",
    ),
    "a tag on a fifth of the wrong answers": (tagged(SOME & (LOG["correct"] == 0), "review"), "marks"),
    "a tag for a streak": (tagged(pl.col("correct").rolling_sum(3).over("student") == 3, "streak"), "marks"),
    "some wrong answers without a concept": (unless_some_wrong("concepts", []), "marks"),
    "some wrong answers without a start": (unless_some_wrong("start", None), "marks"),
    "some wrong answers with only a date": (
        unless_some_wrong("start", pl.col("start").dt.truncate("1d")),
        "marks",
    ),
    "no clock, sorted by hints": (BARE.with_columns(LOG["hints"]).sort("student", "hints"), "ties"),
    "no clock, sorted by day and outcome": (DATED.sort("student", "date", "correct").drop("date"), "streaks"),
    "no clock, sorted by exercise and outcome": (BARE.sort("exercise", "correct"), "repeats"),
    "wrong answers in another time zone": (FIRST.with_columns(later(3600 * WRONG)), "streaks"),
    "a rolling score as the outcome": (
        LOG.with_columns(pl.col("correct").rolling_mean(5, min_samples=1).over("student") > 0.5),
        "neighbours",
    ),
    "the concept's last outcome on each row": (
        FIRST.with_columns(pl.col("correct").last().over("student", "concepts")),
        "neighbours",
    ),
    "all again, under other exercises": (
        pl.concat([LOG, LOG.with_columns(pl.col("exercise") + "x", later(3600))]),
        "neighbours",
    ),
    "the next answer's hints": (LOG.with_columns(pl.col("hints").shift(-1).over("student")), "ahead"),
    "students under two ids": (
        pl.concat([LOG, LOG.head(3000).with_columns(pl.col("student") + "b")]),
        "twins",
    ),
}


@cache
def clean_auc():
    return lfekt.fit(LOG).scores["auc"]


@pytest.mark.parametrize("export", MENDED)
def test_a_mended_export_scores_as_the_clean_log(export):
    assert lfekt.fit(MENDED[export]).scores["auc"] == pytest.approx(clean_auc(), abs=0.01)


@pytest.mark.parametrize("export", REFUSED)
def test_a_leaky_export_is_refused_and_its_cure_works(export):
    rows, rule = REFUSED[export]
    with pytest.raises(lfekt.LfektError, match=f"For example, as student.*data.trust={rule}$") as refused:
        lfekt.fit(rows)
    cure = re.search(r"--set ('[^']*'|\S+?)\. ", str(refused.value))
    if cure and "COLUMN" not in cure[1]:
        settings = parse_assignment(shlex.split(cure[1])[0])
        assert lfekt.fit(rows, settings=settings).scores["auc"] < clean_auc() + 0.01
        assert read_log(rows, resolve(settings).data).report.kept > len(LOG) / 2


@pytest.mark.parametrize(
    "rows",
    [
        LOG,
        BARE,
        DATED,
        DATED.reverse(),
        BARE.with_columns(exercise=pl.col("concepts").list.join("").replace("", "none")),
        simulate(40, exercises=10, concepts=5, answers=400, half_life_days=0.5),
        # Each exercise is tried until it is right.
        in_place(DATED, DATED["correct"] == 0).with_columns(
            correct=pl.col("correct") | ~pl.struct(pl.all()).is_first_distinct().cast(pl.Int8) & 1
        ),
        *(simulate(4, seed, answers=15) for seed in range(5)),
    ],
)
def test_honest_logs_pass(rows):
    log = read_log(rows)
    assert leaks.screen(log.table.lazy(), log.reading) == []


def test_great_expectations_gives_the_same_verdicts():
    for export in "dates, every row twice", "an end that is called the start":
        rows, rule = REFUSED[export]
        log = read_log(rows)
        failure = runner.screen(log.table.lazy(), log.reading).failure
        assert failure.columns == [rule] and failure.examples and f"data.trust={rule}" in str(failure)
        trusted = read_log(rows, DataSettings(trust=rule)).reading
        assert runner.screen(log.table.lazy(), trusted).failure is None


def test_a_few_late_copies_are_warned_of():
    few = LOG.filter(pl.col("student").rle_id() % 40 == 0).with_columns(later(200_000))
    with pytest.warns(UserWarning, match="200,000 seconds later"):
        lfekt.fit(pl.concat([LOG, few]), "item-mean")
