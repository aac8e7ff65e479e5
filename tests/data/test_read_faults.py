"""Bad rows are set aside with their line; a bad file gets one clear line and leaves nothing behind."""

import gzip
import json

import polars as pl
import pytest
from click.testing import CliRunner

from lfekt.cli.main import main
from lfekt.data.ingest import ingest, read_concept_names, read_report, set_aside_path
from lfekt.errors import LfektError

HEADER = "student,exercise,correct,hints,note\n"
GOOD = [f"s{at % 7},e{at},{at % 2},0,\n" for at in range(200)]


def test_every_row_is_accounted_for(tmp_path):
    rows = [HEADER, *GOOD]
    faults = {
        11: ("s1,e1\n", "2 fields where the header has 5"),
        21: ("s1,e1,1,0,a,b\n", "6 fields where the header has 5"),
        31: ("s1,e1,=1+1,0,\n", "unreadable correct"),
        41: (",e1,1,0,\n", "no student"),
        61: ("1.23457E+15,e1,1,0,\n", "unreadable student"),
        71: ('s1,"e1,1,0,\n', "a quote is never closed"),
    }
    for line, (text, _) in faults.items():
        rows[line - 1] = text
    rows[90] = 's1,12",1,0,\n'  # which would close the stray quote
    rows[100] = 's1,e1,1,0,"two\nlines"\n'
    (tmp_path / "log.csv").write_text("".join(rows) + "s1,e")
    out = tmp_path / "table.parquet"
    report = ingest(tmp_path / "log.csv", out)
    aside = pl.read_csv(set_aside_path(out))
    expected = [(line, reason) for line, (_, reason) in faults.items()]
    assert aside.select("line", "reason").rows() == [*expected, (203, "2 fields where the header has 5")]
    assert aside["text"][2] == "'=1+1"
    assert (report.rows_in, report.kept, report.set_aside, report.merged) == (201, 194, 7, 0)
    assert (read_report(out), read_concept_names(out)) == (report, {})

    (tmp_path / "log.csv").write_text("".join([HEADER, *GOOD]))
    ingest(tmp_path / "log.csv", out)
    assert not set_aside_path(out).exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (HEADER.encode(), "empty"),
        (b"student,exercise\na,b\n", "no column for correct"),
        (b"student,exercise,correct,correct\na,b,1,0\n", "more than one column"),
        ("".join([HEADER, *GOOD, *["s,e,85,0,\n"] * 20]).encode(), "data.pass_mark"),
        (gzip.compress("".join([HEADER, *GOOD]).encode())[:-30], "cannot be read"),
        (b"PAR1 and no more", "cannot be read"),
        (b"PK\x03\x04 and no more", "cannot be read"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0", "not text"),
        (b'[{"student": 1}', "not valid JSON"),
        ("".join([HEADER, *GOOD, *["s,e,maybe,0,\n"] * 20]).encode(), "20 of 220 rows"),
        (HEADER.encode() + b"x" * 3_000_000, "line 2 starts a row of more than"),
        (
            b"student,exercise,correct,concepts\na,b,1," + "|".join(map(str, range(300))).encode(),
            "limit is 200",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_in_one_line(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "log.csv").write_bytes(content)
    result = CliRunner().invoke(
        main, ["ingest", str(tmp_path / "log.csv"), "--out", str(tmp_path / "t.parquet")]
    )
    assert result.exit_code == 1
    assert cause in result.output
    assert result.output.count("\n") == 1
    assert {path.name for path in tmp_path.iterdir()} <= {"log.csv"}


def test_the_limit_on_size(read):
    with pytest.raises(LfektError, match="max_unpacked_gb"):
        read("".join([HEADER, *GOOD]), max_unpacked_gb=1e-6)


def test_a_log_is_never_overwritten(tmp_path):
    (tmp_path / "log.csv").write_text("".join([HEADER, *GOOD]))
    with pytest.raises(LfektError, match="one of the logs"):
        ingest(tmp_path, tmp_path / "log.csv")


def test_the_commands_work_together(tmp_path):
    log, out = str(tmp_path / "log.csv"), str(tmp_path / "table.parquet")
    made = CliRunner().invoke(main, ["simulate", "--format", "assist2009", "--students", "5", "--out", log])
    assert "simulated" in made.output
    report = json.loads(CliRunner().invoke(main, ["ingest", log, "--out", out, "--json"]).stdout)
    assert (report["format"], report["statistics"]["students"]) == ("assist2009", 5)
    assert report["found"] == {"concepts": True, "start": False, "answer_time": True, "hints": True}
    assert report["kept"] == len(pl.read_parquet(out))
