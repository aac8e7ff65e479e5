from datetime import timedelta

import polars as pl
import pytest
from exports import NEXT, PAST, ROWS, WEEK, arrive, exported, night

from lfekt.data.ingest import read_log
from lfekt.retraining.ledger import Ledger
from lfekt.simulation.learners import simulate

START, CORRECT = pl.col("start"), pl.col("correct")
OLD, ONE_DAY = PAST[-1200:], START.dt.date() == WEEK["start"][500].date()
SHIFTED = OLD.with_columns(START + timedelta(hours=1))
BAD = {
    "all right": (WEEK.with_columns(correct=1), "1,200 of 1,200 answers are right"),
    "all wrong": (WEEK.with_columns(correct=0), "0 of 1,200 answers are right"),
    "nearly all right": (WEEK.with_columns(correct=(pl.int_range(pl.len()) % 50 > 0).cast(int)), "are right"),
    "all right, after old rows": (pl.concat([PAST, WEEK.with_columns(CORRECT * 0 + 1)]), "are right"),
    "one day all right": (
        WEEK.with_columns(CORRECT | ONE_DAY.cast(int)),
        r"answers on 2024-\d\d-\d\d are right",
    ),
    "old answers regraded as all right": (OLD.with_columns(correct=1), "are right"),
    "right and wrong swapped": (WEEK.with_columns(correct=1 - CORRECT), "1 means right"),
    "an hour later": (SHIFTED, "1 h apart"),
    "an hour later, among new ones": (pl.concat([SHIFTED[-200:], WEEK]), "1 h apart"),
    "in another zone": (OLD.with_columns(START - timedelta(hours=9.5)).drop("answer_time"), "9.5 h apart"),
    "dates only": (OLD.with_columns(START.dt.date()), "cut to the day"),
    "shifted, and to the minute": (
        SHIFTED.with_columns(START.dt.truncate("1m")).drop("answer_time"),
        "repeat",
    ),
    "hours only": (OLD.with_columns(START.dt.truncate("1h")), "repeat"),
    "a month later": (OLD.with_columns(START + timedelta(days=31)), "repeat"),
    "under new students": (OLD.with_columns(pl.col("student") + ".uk"), "under other students"),
    "under new exercises": (OLD.with_columns(pl.col("exercise") + "b"), "under other exercises"),
    "regraded, with other answer times": (
        OLD[:30].with_columns(correct=1 - CORRECT, answer_time=None),
        "regraded",
    ),
    "the column of concepts renamed": (WEEK.rename({"concepts": "area"}), "column for the concepts"),
    "the concepts renamed": (
        WEEK.with_columns(pl.col("concepts").str.replace_all(r"\d", "skill $0")),
        "concepts",
    ),
    "no concepts": (WEEK.with_columns(concepts=None), "concepts"),
    "milliseconds": (WEEK.with_columns(pl.col("answer_time") * 1000), "unit"),
    "another century": (WEEK.with_columns(START + timedelta(days=25_000)), "dated 20[89]"),
    "stamped when exported": (
        PAST[:150].with_columns(start=NEXT["start"].max()).drop("answer_time"),
        "own time",
    ),
    "shifted, under new students": (SHIFTED.with_columns(pl.col("student") + ".uk"), "under other ids"),
    "under new students and exercises": (
        OLD.with_columns(pl.col("student", "exercise") + "b"),
        "under other ids",
    ),
    "a month later, with no answer times": (
        OLD.with_columns(START + timedelta(days=31)).drop("answer_time"),
        "same order",
    ),
    "ids in capitals": (WEEK.with_columns(pl.col("student").str.to_uppercase()), "letter case"),
    "no one's": (WEEK.with_columns(student=pl.lit("Anonymous")), "placeholder"),
    "columns swapped": (WEEK.rename({"student": "exercise", "exercise": "student"}), "swapped"),
    "half the class all wrong": (
        WEEK.with_columns(CORRECT * (pl.col("student") < "pupil-4")),
        "every answer wrong",
    ),
    "each row twice": (pl.concat([WEEK, WEEK.with_columns(START + timedelta(seconds=1))]), "its labels"),
}
OTHER = exported(simulate(60, 7, exercises=40, concepts=5, answers=30))
OTHER = OTHER.with_columns(pl.col("student") + ".uk", START + timedelta(days=365))
SOUND = {
    "a week": (WEEK, len(WEEK)),
    "a full export": (ROWS, len(ROWS) - len(PAST)),
    "a new cohort, on a changed course": (OTHER, len(OTHER)),
    "a new course": (OTHER.with_columns(pl.col("exercise", "concepts") + "b"), len(OTHER)),
    "an easy course": (
        OTHER.with_columns(pl.col("exercise") + "b", CORRECT | (pl.col("answer_time") % 5 > 0).cast(int)),
        len(OTHER),
    ),
    "one student who gets all right": (WEEK[:80].with_columns(student=pl.lit("new"), correct=1), 80),
    "a key that was mended": (PAST.filter(exercise="1003").with_columns(correct=1 - CORRECT), 0),
    "old answers to the minute": (OLD.with_columns(START.dt.truncate("1m")), 0),
}


@pytest.fixture
def begun(dataset):
    arrive(dataset, "1.csv", PAST)
    return dataset


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_set_aside_and_holds_up_no_other(begun, case):
    rows, reason = BAD[case]
    rows.write_csv(begun.logs / "2.csv")
    for table, said in arrive(begun, "3.csv", NEXT), night(begun):
        assert pl.Series([said["2.csv"]]).str.contains(f"^set aside: .*{reason}").item(), said
        assert table.equals(read_log(pl.concat([PAST, NEXT])).table)


@pytest.mark.parametrize("case", SOUND)
def test_a_real_change_gets_through(begun, case):
    rows, added = SOUND[case]
    table, said = arrive(begun, "2.csv", rows)
    assert (said, len(table)) == ({"2.csv": "new"}, len(PAST) + added)


@pytest.mark.parametrize("time", [START + timedelta(hours=1), START.dt.date()], ids=["shifted", "dates"])
def test_answers_with_ids_count_once_whatever_their_time(dataset, time):
    before, _ = arrive(dataset, "1.csv", rows := PAST.with_row_index("id"))
    table, _ = arrive(dataset, "2.csv", rows.with_columns(time))
    assert table.drop("start").equals(before.drop("start"))
    table, said = arrive(dataset, "3.csv", rows.with_columns(START + timedelta(hours=2), pl.col("id") + 9000))
    assert len(table) == len(PAST) and "repeat" in said["3.csv"]


def test_a_regrade_that_only_a_date_places_is_not_taken_for_a_second_try(dataset):
    rows = ROWS.drop("answer_time").with_columns(START.dt.date())
    arrive(dataset, "export.csv", rows[:4000])
    mended = rows.with_columns(CORRECT ^ (pl.col("exercise") == "1003").cast(pl.Int8))
    assert "regraded" in arrive(dataset, "export.csv", mended)[1]["export.csv"]
    Ledger(dataset).withdraw("export.csv", earlier=True)
    assert night(dataset)[0].equals(read_log(mended).table)


def test_a_file_with_which_the_whole_would_leak_is_set_aside(begun, monkeypatch):
    monkeypatch.setattr("lfekt.retraining.copies.faults", lambda *_: iter(()))
    WEEK.write_csv(begun.logs / "2.csv")
    PAST.with_columns(START + timedelta(seconds=2)).write_csv(begun.logs / "3.csv")
    table, said = arrive(begun, "4.csv", NEXT)
    assert len(table) == len(ROWS) and "together with" in said["3.csv"]


def test_a_bad_week_at_the_end_of_a_growing_file(begun):
    table, said = arrive(begun, "1.csv", pl.concat([PAST, SHIFTED]))
    assert len(table) == len(PAST) and "1 h apart" in said["1.csv"]
    assert len(arrive(begun, "1.csv", ROWS)[0]) == len(ROWS)


def test_files_too_small_to_show_a_fault_alone(begun):
    for at, part in enumerate(WEEK[:200].with_columns(correct=1).iter_slices(8)):
        part.write_csv(begun.logs / f"hour {at}.csv")
    assert len(night(begun)[0]) == len(PAST)


def test_a_first_batch_is_screened_too(dataset):
    for name, rows in ("1.csv", PAST), ("2.csv", BAD["all right"][0]):
        rows.write_csv(dataset.logs / name)
    assert len(arrive(dataset, "3.csv", NEXT)[0]) == len(PAST) + len(NEXT)


def test_a_file_that_was_stopped_wrongly_is_admitted_even_after_it_was_rotated(begun):
    arrive(begun, "2.csv", BAD["all right"][0])
    (begun.logs / "2.csv").unlink()
    assert len(night(begun)[0]) == len(PAST)
    Ledger(begun).admit("2.csv")
    assert len(night(begun, rebuild=True)[0]) == len(PAST) + len(WEEK)


@pytest.mark.parametrize("name", ["cloze", "forget-se"])
def test_no_week_of_a_real_log_is_set_aside(dataset, real_data, name):
    rows = pl.read_csv(real_data / f"timed/{name}.csv.gz", infer_schema=False)
    clock = next(column for column in ("start", "timestamp", "end") if column in rows.columns)
    week = rows[clock].str.to_datetime(time_zone="UTC").dt.truncate("1w").rank("dense")
    for number in week.unique().sort():
        assert arrive(dataset, f"{number}.csv", rows.filter(week == number))[1] == {f"{number}.csv": "new"}
