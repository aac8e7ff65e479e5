"""What must hold of any log, however it is spelt."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from lfekt.data.ingest import read_log
from lfekt.data.reading import Question
from lfekt.simulation.learners import simulate

ROW = st.fixed_dictionaries(
    {
        "exercise": st.sampled_from(["1", "1.0", "2", "q"]),
        "correct": st.sampled_from(["0", "1", "true", "0.5"]),
        "skill": st.sampled_from(["", "3", "3.0", "4", "3|4", "3;4", "ratio"]),
        "response_time": st.sampled_from(["", "3", "3.141", "800", "0:12"]),
        "order": st.sampled_from(["", "1", "2", "3"]),
        "created_at": st.sampled_from([0, 0.003, 1, 60, 61, 86_400]).map(
            lambda seconds: str(datetime(2024, 3, 25) + timedelta(seconds=seconds))
        ),
    }
)
OPTIONAL = ["skill", "response_time", "order", "created_at"]


@settings(max_examples=120)
@given(
    own=st.lists(ROW, min_size=1, max_size=7),
    others=st.lists(ROW, min_size=1, max_size=7),
    unread=st.sets(st.sampled_from(OPTIONAL)),
)
def test_no_students_rows_change_how_anothers_are_read(own, others, unread):
    def read(*students):
        rows = pl.concat(
            pl.DataFrame(rows).select("exercise", "correct", *OPTIONAL, student=pl.lit(name))
            for name, rows in students
        )
        try:
            return read_log(rows.drop(unread)).table.filter(student="own")
        except Question:  # another's rows may stop the reading, but not change it
            assume(False)

    assert_frame_equal(read(("other", others), ("own", own)), read(("own", own)))


# So few exercises that real second tries are common.
TABLE = simulate(6, answers=30, exercises=6, concepts=3, multi_concept=0.5).drop(
    "true_p", "true_skill", "order"
)
ROWS = TABLE.sort("start").with_columns(pl.col("concepts").list.join("|"))
BARE = ROWS.drop("start", "answer_time", "hints")
EXPORTS = {
    "starts": ROWS,
    "ends": ROWS.rename({"start": "submitted_at"}),
    "ids": BARE.with_row_index("event_id"),
    "ids and dates": ROWS.with_columns(pl.col("start").dt.date()).with_row_index("id"),
    "dates": BARE.with_columns(date=ROWS["start"].dt.date()),
    "minutes": BARE.with_columns(timestamp=ROWS["start"].dt.to_string("%d %b %Y %H:%M")),
    "no clock": BARE,
    "a clock of zeros": BARE.with_columns(timestamp=0),
    "a row for each concept": ROWS.with_columns(pl.col("concepts").str.split("|")).explode("concepts"),
}


@pytest.mark.parametrize("export", EXPORTS)
@settings(max_examples=10)
@given(
    cuts=st.lists(st.tuples(st.integers(10, len(ROWS) - 10), st.integers(5, 60)), min_size=1, max_size=4),
    again=st.booleans(),
)
def test_cutting_a_log_into_overlapping_files_changes_nothing(export, cuts, again, tmp_path_factory):
    rows, folder, first = EXPORTS[export], tmp_path_factory.mktemp("cut"), 0
    for at, (end, overlap) in enumerate([*sorted(cuts), (len(rows), 0)]):
        rows[first:end].write_csv(folder / f"day {at}.csv")
        first = max(end - overlap, 0)
    if again:
        rows[20:60].write_csv(folder / "sent again.csv")
    assert_frame_equal(read_log(folder).table, read_log(rows).table)
