"""Every layout gives back the table that was written in it, and the real excerpts their known figures."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lfekt.data import sources
from lfekt.data.ingest import read_log
from lfekt.expectations.leaks import screen
from lfekt.settings import DataSettings
from lfekt.simulation import layouts
from lfekt.simulation.learners import simulate

TABLE = simulate(9, answers=25, multi_concept=0.3, untagged=0.1).drop("true_p", "true_skill")

TAGGED = pl.col("concepts").list.len() > 0
NO_START = pl.lit(None, pl.Datetime("us", "UTC")).alias("start")
NO_TIME = pl.lit(None, pl.Float64).alias("answer_time")
NO_HINTS = pl.lit(None, pl.Int32).alias("hints")
ONE_CONCEPT = pl.col("concepts").list.head(1)
END = (pl.col("start") + pl.duration(seconds="answer_time")).alias("end")
STEP = pl.col("exercise") + " / answer"
LOSSES = {
    "own": [],
    "assist2009": [NO_START],
    "assist2009-first": [NO_START],
    "assist2009-collapsed": [NO_START],
    "assist2012": [ONE_CONCEPT],
    "assist2017": [ONE_CONCEPT],
    "assist2017-parts": [ONE_CONCEPT],
    "datashop-steps": [STEP],
    "statics2011": [STEP, pl.col("start").dt.truncate("1m")],
    "kddcup2010": [STEP],
    "datashop-transactions": [STEP, END.shift().over("student").alias("start"), END],
    "3-line": [ONE_CONCEPT, pl.col("concepts").list.first().alias("exercise"), NO_START, NO_TIME, NO_HINTS],
    "4-line": [NO_START, NO_TIME, NO_HINTS],
    "6-line": [NO_HINTS, pl.col("start").shift().over("student"), pl.col("start").alias("end")],
}


def held(name):
    table = TABLE.filter(TAGGED) if name.endswith("-line") else TABLE
    return table.with_columns(*LOSSES[name], order=pl.int_range(pl.len()).over("student"))


@pytest.mark.parametrize("name", layouts.NAMES)
def test_a_layout_reads_back(name, tmp_path):
    layouts.write(TABLE, name, tmp_path / "log.csv")
    log = read_log(tmp_path / "log.csv")
    if name == "statics2011":  # steps that share a minute go by their names
        assert_frame_equal(log.table.drop("order"), held(name).drop("order"), check_row_order=False)
    else:
        assert_frame_equal(log.table, held(name))
    assert log.report.set_aside == 0


@pytest.mark.parametrize("name", ["own", "assist2009", "assist2012", "datashop-transactions"])
@pytest.mark.parametrize("suffix", [".csv.gz", ".parquet", ".jsonl"])
def test_a_layout_reads_back_from_other_kinds_of_file(name, suffix, tmp_path):
    layouts.write(TABLE, name, tmp_path / f"log{suffix}")
    assert_frame_equal(read_log(tmp_path).table, held(name))


@pytest.mark.parametrize("name", ["assist2012", "assist2009", "6-line"])
def test_records_may_straddle_blocks(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK", 3001)
    monkeypatch.setattr("lfekt.data.records.MAX_ROW", 1000)
    layouts.write(TABLE, name, tmp_path / "log.csv")
    assert_frame_equal(read_log(tmp_path / "log.csv").table, held(name))


def test_2012_saved_again_with_doubled_quotes(tmp_path):
    layouts.write(TABLE, "assist2012", tmp_path / "log.parquet")
    rows = pl.read_parquet(tmp_path / "log.parquet").with_columns(answer_text=pl.lit("3\\"))
    rows.write_csv(tmp_path / "log.csv", quote_style="always")
    assert_frame_equal(read_log(tmp_path / "log.csv").table, held("assist2012"))


def test_a_broken_2012_record_is_one_row_set_aside(tmp_path):
    path = tmp_path / "log.csv"
    layouts.write(TABLE, "assist2012", path)
    lines = path.read_text().split("\n")
    starts = [at for at, line in enumerate(lines) if line.startswith('"137')]
    lines[starts[3] + 7] = '  - "an unescaped " quote"'
    path.write_text("\n".join(lines[: starts[-1] + 4]))
    log = read_log(path)
    assert log.set_aside["line"].to_list() == [starts[3] + 1, starts[-1] + 1]
    assert (log.report.rows_in, log.report.kept) == (len(TABLE), len(TABLE) - 2)


def test_the_files_of_2017_may_differ_in_letter_case(tmp_path):
    layouts.write(TABLE, "assist2017-parts", tmp_path / "all")
    header, *rows = (tmp_path / "all").read_text().splitlines(keepends=True)
    (tmp_path / "student_log_1.csv").write_text("".join([header, *rows[:100]]))
    (tmp_path / "student_log_10.csv").write_text("".join([header.lower(), *rows[100:]]))
    assert_frame_equal(read_log(tmp_path).table, held("assist2017"))


def test_concept_names_and_dropping_untagged_answers(tmp_path):
    layouts.write(TABLE, "assist2009", tmp_path / "log.csv")
    log = read_log(tmp_path / "log.csv", DataSettings(drop_untagged=True))
    assert log.concept_names == {tag: f"Skill {tag}" for tags in TABLE["concepts"] for tag in tags}
    assert log.table["order"].equals(held("4-line")["order"])
    assert log.report.set_aside == len(TABLE.filter(~TAGGED)) > 0


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("raw/assist2009-15-students.csv", {"answers": 1548, "tagged": 1210, "right": 1014, "hints": 684}),
        ("raw/assist2017-row-sample.csv", {"answers": 1500}),
        ("raw/ds96_student_step_export.txt", {"answers": 951, "right": 660, "hints": 130}),
        ("raw/ds96_tx_export_example.txt", {"hints": 130}),
        ("raw/oli_student_step.txt", {"answers": 446, "students": 2}),
        ("raw/ednet", {"answers": 1082, "students": 1, "right": 753, "tagged": 1082}),
        ("raw/eedi", {"answers": 8714, "students": 100, "right": 4662, "tagged": 8714}),
        ("raw/junyi-one-student.tsv", {"answers": 384, "right": 230, "hints": 139}),
        ("raw/moodle-grades.csv", {"answers": 3529, "students": 272, "right": 2483}),
        ("raw/canvas-student-analysis.csv", {"answers": 29, "students": 5, "right": 12}),
        ("timed/algebra05.csv.gz", {"answers": 129_998}),
        ("timed/assist2017-first.csv.gz", {"answers": 90_586}),
        ("timed/cloze.csv.gz", {"answers": 55_122}),
        ("timed/ednet.csv.gz", {"answers": 76_356}),
        ("timed/forget-se.csv.gz", {"answers": 10_144}),
        ("benchmarks/assist2009.csv.gz", {"answers": 274_561, "students": 4150}),
        ("benchmarks/assist2017.csv.gz", {"answers": 941_502, "students": 1705}),
        ("benchmarks/statics2011.csv.gz", {"answers": 186_642, "students": 330}),
        ("benchmarks/assist2009-timed.csv.gz", {"answers": 48_981, "students": 804}),
        ("benchmarks/assist2017-timed.csv.gz", {"answers": 181_706, "students": 1077}),
    ],
)
def test_real_files_are_read_and_pass_the_screen(name, figures, real_data):
    log = read_log(real_data / name)
    found = log.table.select(
        answers=pl.len(),
        students=pl.col("student").n_unique(),
        tagged=TAGGED.sum(),
        right=pl.col("correct").sum(),
        hints=pl.col("hints").sum(),
    )
    assert found.select(*figures).row(0, named=True) == figures
    assert log.report.reasons.keys() <= {"not an answer"}
    assert len(screen(log.table.lazy(), log.reading)) == ("timed/ednet" in name)  # which has late copies


@pytest.mark.parametrize(
    ("lines", "name"), [("statics-3-line", "statics2011"), ("assist2009-4-line", "assist2009")]
)
def test_real_line_files_hold_the_test_students_of_the_benchmarks(lines, name, real_data):
    def histories(table):
        return sorted(table.group_by("student").agg("exercise", "concepts", "correct").drop("student").rows())

    test = pl.read_csv(real_data / f"benchmarks/{name}.split.csv", infer_schema=False).filter(part="test")
    whole = read_log(real_data / f"benchmarks/{name}.csv.gz").table
    expected = whole.filter(pl.col("student").is_in(test["student"].implode()))
    assert histories(read_log(real_data / f"raw/{lines}.csv").table) == histories(expected)
