"""Files as people save them."""

import zipfile
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from lfekt.data.ingest import read_log
from lfekt.errors import LfektError
from lfekt.settings import DataSettings
from lfekt.simulation.learners import simulate

LOG = """student,exercise,concepts,correct,start,answer_time,hints
Zoë,007,géométrie|aire,1,2024-03-25 14:05:09,12.5,0
Zoë,7,,0,2024-03-25 14:06:00,1200,2
"""
MOMENT = datetime(2024, 3, 25, 14, 5, 9, tzinfo=UTC)
ROWS = [
    ("Zoë", 0, "007", ["aire", "géométrie"], 1, MOMENT, 12.5, 0),
    ("Zoë", 1, "7", [], 0, MOMENT.replace(minute=6, second=0), 1200.0, 2),
]
USUAL = "User ID, item_id ,SKILL,is_correct,Start Time,response_time,hint_count"


@pytest.mark.parametrize(
    "text",
    [
        LOG,
        LOG.replace(",", ";").replace("12.5", "12,5").replace("1200", "1.200"),
        LOG.replace(",", "\t"),
        LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.replace("\n", ",\n"),
        LOG.replace("hints", "hints,"),
        LOG.replace(",0\n", ",0,\n").replace(",2\n", ",2,\n"),
        LOG.replace("1200", '"1,200"'),
        LOG.replace("12.5", "0:00:12.5").replace("1200", "0:20:00"),
        LOG.replace(",1,", ",TRUE,").replace(",0,", ",false,"),
        LOG.replace(",1,", ",1.0,").replace(",0,", ",0.25,").replace(",2\n", ",2.0\n"),
        LOG.replace("géométrie|aire", "\"['géométrie', 'aire']\"").replace("7,,", "7,[],"),
        "sep=,\nScores by student, March\n\n" + LOG.replace("\nZoë,7", "\n\n,,,,,,\nZoë,7"),
        "\n".join([USUAL, *LOG.split("\n")[1:]]),
    ],
)
def test_spellings(text, read):
    log = read(text)
    assert (log.table.rows(), log.report.rows_in) == (ROWS, 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(encoding, read):
    assert read(LOG, encoding=encoding).table.rows() == ROWS


@given(name=st.text("aZé½€’°ßÃ©", min_size=1, max_size=6), encoding=st.sampled_from(["utf-8", "utf-16"]))
def test_unicode_is_never_taken_for_a_code_page(name, encoding, tmp_path_factory):
    path = tmp_path_factory.mktemp("unicode") / "log.csv"
    path.write_text(f"student,exercise,correct\n{name},1,1\n", encoding)
    assert read_log(path).table["student"].item() == name


def test_another_code_page_is_asked_for(tmp_path):
    (tmp_path / "log.csv").write_text("student,exercise,correct\nИван,1,1", "cp1251")
    with pytest.raises(LfektError, match=r"data\.encoding"):
        read_log(tmp_path)
    assert read_log(tmp_path, DataSettings(encoding="cp1251")).table["student"].item() == "Иван"


def test_an_order_may_be_written_as_dates(read):
    log = read("student,exercise,correct,order\na,late,1,2024-01-02\na,early,1,2024-01-01")
    assert log.table["exercise"].to_list() == ["early", "late"]


def test_the_first_accent_may_come_late(read, monkeypatch):
    monkeypatch.setattr("lfekt.data.sources.BLOCK", 200)
    text = "student,exercise,correct\n" + "a,1,1\n" * 100 + "René,1,1\nRenè,1,0"
    assert set(read(text, encoding="cp1252").table["student"]) == {"a", "René", "Renè"}


@pytest.mark.parametrize(
    "written",
    [
        "1711375509",
        "1711375509000",
        "1711375509000000000",
        "45376.5869097222",
        "20240325140509",
        "2024-03-25T14:05:09.000Z",
        "2024-03-25T19:35:09+05:30",
        "2024-03-25 09:05:09-0500",
        "2024-03-25 14:05:09 UTC",
        "2024/3/25 14:05:09",
        "25.03.2024 14:05:09",
        "3/25/24 2:05:09 PM",
        "25-Mar-2024 14:05:09",
        "March 25, 2024 2:05:09 pm",
        "Mon, 25 Mar 2024 14:05:09 GMT",
        "Mon Mar 25 14:05:09 UTC 2024",
        "25 March 2024  5:05:09 PM GMT+3",
        "2024-03-25 07:05:09 PDT",
        "March 25th, 2024 at 10:05:09 a.m. EDT",
        "2024-03-25 14:05:09,000",
    ],
)
def test_times(written, read):
    assert read(f'student,exercise,correct,start\na,1,1,"{written}"').table["start"].item() == MOMENT


def test_a_day_and_a_clock_in_a_named_zone(read):
    log = read("student,exercise,correct,Date,Time\na,1,1,25/03/2024,15:05:09", timezone="Europe/Paris")
    assert log.table["end"].item() == MOMENT


def test_what_can_be_read_two_ways_is_asked_not_guessed(read):
    dates = "student,exercise,correct,start\na,1,1,01/02/2024\na,2,1,03/02/2024"
    with pytest.raises(LfektError, match=r"01/02/2024.*data\.day_first"):
        read(dates)
    assert read(dates, day_first=True).table["start"].dt.month().to_list() == [2, 2]
    assert read(dates, day_first=False).table["start"].dt.month().to_list() == [1, 3]
    numbers = 'student,exercise,correct,answer_time\na,1,1,"1,250"'
    with pytest.raises(LfektError, match=r"1,250.*data\.decimal_comma"):
        read(numbers)
    assert read(numbers, decimal_comma=True).table["answer_time"].item() == 1.25


def test_a_cell_may_hold_a_line_break(read):
    assert read('student,exercise,correct\na,"two\nlines",1').table["exercise"].item() == "two\nlines"


def test_mapped_columns(read):
    text = "who,what,ok,duration\na,1,yes,3"
    with pytest.raises(LfektError, match=r"'who', 'what', 'ok'.*data\.columns\.student"):
        read(text)
    columns = {"student": "who", "exercise": "What", "correct": "ok", "answer_time": ""}
    assert read(text, columns=columns).table.rows() == [("a", 0, "1", ["1"], 1, None, None, None)]


def test_workbooks_archives_and_frames(tmp_path):
    table = simulate(5, answers=10, untagged=0.2).drop("true_p", "true_skill")
    flat = table.with_columns(pl.col("concepts").list.join("|"), pl.col("start").dt.replace_time_zone(None))
    flat.cast({"student": pl.Float64, "correct": pl.Boolean}).write_excel(tmp_path / "a.xlsx", position="B3")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("logs/1.csv", flat[:20].write_csv())
        archive.writestr("logs/2.jsonl", table[20:].write_ndjson())
        archive.writestr("README.txt", "About these logs")
        archive.writestr("__MACOSX/logs/._1.csv", b"\0\5")
    pandas = table.to_pandas()
    for source in (
        tmp_path / "a.xlsx",
        tmp_path / "a.zip",
        table.lazy(),
        pandas,
        pandas.set_index("student"),
    ):
        assert_frame_equal(read_log(source).table, table)


IDS = st.text("ab07é,;\"' |\t\\", min_size=1, max_size=5).map("<{}>".format)


@given(
    rows=st.lists(st.tuples(IDS, IDS, st.integers(0, 1)), min_size=1, max_size=8),
    note=st.text('a,"\n\\', max_size=6),
    separator=st.sampled_from(",;\t"),
)
def test_any_ids_survive(rows, note, separator, tmp_path_factory):
    frame = pl.DataFrame(rows, ["student", "exercise", "correct"], orient="row")
    path = tmp_path_factory.mktemp("ids") / "log.csv"
    frame.with_columns(note=pl.lit(note)).write_csv(path, separator=separator)
    assert read_log(path).table.select(frame.columns).rows() == sorted(rows, key=lambda row: row[0])
