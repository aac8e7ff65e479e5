import json

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from lfekt.data.erased import NO_ONE
from lfekt.data.ingest import read_log
from lfekt.retraining.erasure import Erasure


@given(st.text("aé@.-' <&7", min_size=1, max_size=90).map(lambda middle: f"Q{middle}z"))
def test_an_id_is_found_in_any_message_and_is_not_kept(student):
    erased = NO_ONE.adding(student)
    assert student in erased and f"{student}z" not in erased and student not in repr(erased)
    assert erased.redact(f"line 3: {student}, {student}z") == f"line 3: [erased], {student}z"
    marked = "".join(f"&#{ord(each)};" for each in student)
    assert all(
        Erasure([student]).named_in(f"of {each}.") for each in (repr(student), json.dumps(student), marked)
    )


def test_a_number_is_not_found_inside_another():
    named = Erasure(["17"]).named_in
    assert named("student 17, order 2") and not named("AUC 0.17 at 12:17:05 on 2027-01-17, 170 rows")


def test_a_log_is_read_without_them(tmp_path):
    (tmp_path / "log.csv").write_text("student,exercise,correct\n17,a,1\n8,a,0\n17.0,b,1\n17,cut\n8,b,1\n")
    log = read_log(tmp_path / "log.csv", erased=NO_ONE.adding("17"))
    assert log.table.select(pl.col("student").unique()).item() == "8"
    assert log.set_aside["text"].to_list() == ["[erased]"]
