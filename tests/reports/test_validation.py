import polars as pl
from exports import ROWS
from playwright.sync_api import expect

from lfekt.data import ingest
from lfekt.data.stored import StoredTable
from lfekt.expectations import frames, runner
from lfekt.reports import validation


def test_the_page_points_to_lines_of_the_file(visit, tmp_path):
    line = pl.int_range(pl.len()) + 2
    rows = ROWS.with_columns(
        "<i>" + pl.col("student"),
        correct=pl.when(line == 9).then(pl.lit("<b>maybe")).otherwise(pl.col("correct").cast(str)),
        answer_time=pl.when(line == 700).then(20_000).otherwise("answer_time"),
    )
    rows.drop("student").rename({"literal": "student"}).write_csv(tmp_path / "week 1.csv")
    table = StoredTable.at(
        tmp_path / "table", lambda path: ingest.store(ingest.read_log(tmp_path / "week 1.csv"), path)
    )
    checks = [runner.validate(frames.interactions(table.path), "interactions")]
    page = visit(validation.write(tmp_path / "page.html", "<b>", table, checks, []))
    expect(page.locator(".masthead")).to_contain_text("UTC · week 1.csv")
    expect(page.locator("#verdict")).to_contain_text("1 unusable row")
    expect(page.locator("#set-aside td")).to_have_text(["week 1.csv, line 9", "<b>maybe"])
    allowed = page.locator(".rule", has_text="within limit")
    for words in "week 1.csv, line 700", "<i>pupil", "is allowed":
        expect(allowed).to_contain_text(words)

    page = visit(validation.write(tmp_path / "page.html", "<b>", table, checks, ["week 2.csv: <u>broken"]))
    expect(page.locator("#verdict")).to_have_class("bad")
    expect(page.locator("#refused")).to_contain_text("week 2.csv: <u>broken")
