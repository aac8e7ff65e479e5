import polars as pl
import pytest

from lfekt.data.ingest import combine, read_log
from lfekt.errors import LfektError
from lfekt.files import digest
from lfekt.retraining import inbox
from lfekt.settings import DataSettings
from lfekt.simulation import layouts
from lfekt.simulation.learners import simulate
from lfekt.workspace import Workspace


@pytest.fixture
def rows(tmp_path):
    layouts.write(simulate(12, answers=30), "own", tmp_path / "whole.csv")
    return pl.read_csv(tmp_path / "whole.csv", infer_schema=False)


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "QUIET_SECONDS", 0)
    dataset = Workspace(tmp_path / "workspace").dataset("maths")
    dataset.logs.mkdir(parents=True)
    return dataset


def take_in(dataset, rebuild=False):
    def table(staged):
        combine(staged, dataset.folder / "table.parquet")
        combined = pl.read_parquet(dataset.folder / "table.parquet")
        if "past a limit" in combined["student"]:
            raise LfektError("the table is past a limit")
        return combined.rows()

    box = inbox.Inbox(dataset, DataSettings())
    box.look(rebuild=rebuild)
    return box.combine(table), {name: arrival.status for name, arrival in box.arrivals.items()}


def test_overlapping_shuffled_and_resent_files_give_the_table_of_the_whole(dataset, rows):
    shuffled, tenth = rows.sample(fraction=1, shuffle=True, seed=0), len(rows) // 10 + 1
    for number in (3, 9, 0, 5, 1, 7, 2, 8, 6, 4):
        shuffled.slice(number * tenth, 2 * tenth).write_csv(dataset.logs / f"day{number}.csv")
        _, statuses = take_in(dataset)
        assert [name for name, status in statuses.items() if status != "known"] == [f"day{number}.csv"]
    (dataset.logs / "again.csv").write_bytes((dataset.logs / "day3.csv").read_bytes())
    before = {path: digest(path) for path in dataset.logs.iterdir()}
    table, statuses = take_in(dataset)
    assert table == read_log(rows).table.rows()
    assert set(statuses.values()) == {"known"}
    assert before == {path: digest(path) for path in dataset.logs.iterdir()}


def test_a_known_file_is_not_read_again(dataset, rows, monkeypatch):
    rows.write_csv(dataset.logs / "a.csv")
    take_in(dataset)
    for reader in ("stage", "digest"):
        monkeypatch.delattr(inbox, reader)
    assert len(take_in(dataset)[0]) == len(rows)


def test_an_overwritten_export_loses_nothing_until_a_rebuild(dataset, rows):
    for part in rows[:100], rows[100:]:
        part.write_csv(dataset.logs / "export.csv")
        table, _ = take_in(dataset)
    assert len(table) == len(rows)
    assert len(take_in(dataset, rebuild=True)[0]) == len(rows) - 100


def test_full_exports_that_replace_each_other_do_not_pile_up(dataset, rows):
    for night in 1, 2, 3:
        rows[: 100 * night].reverse().write_csv(dataset.logs / "export.csv")
        assert len(take_in(dataset)[0]) == 100 * night
        assert len(list(dataset.folder.glob("inbox/*.parquet"))) == 1


def test_a_file_being_written_waits_and_a_stalled_one_is_mended(dataset, rows):
    text = rows.select(pl.exclude("exercise"), "exercise").write_csv()
    cut = text.index("\n", len(text) // 2) - 1  # inside an exercise's id, so the row still reads
    with (dataset.logs / "a.csv").open("w") as file:
        file.write(text[:cut])
        file.flush()
        assert take_in(dataset) == (None, {"a.csv": "still being written"})
    assert 0 < len(take_in(dataset)[0]) < len(rows)
    (dataset.logs / "a.csv").write_text(text)
    assert take_in(dataset)[0] == read_log(rows).table.rows()
    assert len(list(dataset.folder.glob("inbox/*.parquet"))) == 1


def test_a_file_that_changes_while_we_wait_is_left(dataset, rows, monkeypatch):
    rows[:50].write_csv(dataset.logs / "a.csv")
    monkeypatch.setattr(inbox.time, "sleep", lambda _: rows.write_csv(dataset.logs / "a.csv"))
    assert take_in(dataset) == (None, {"a.csv": "still being written"})


def test_broken_files_block_no_other(dataset, rows):
    rows[:200].write_csv(dataset.logs / "a.csv")
    take_in(dataset)
    rows[200:].write_csv(dataset.logs / "d.csv")
    rows.drop("correct").write_csv(dataset.logs / "b.csv")
    # This one reads well alone, and fails as part of a table.
    rows[:5].with_columns(student=pl.lit("past a limit")).write_csv(dataset.logs / "c.csv")
    table, statuses = take_in(dataset)
    assert statuses == {"a.csv": "known", "b.csv": "set aside", "c.csv": "set aside", "d.csv": "new"}
    assert table == read_log(rows).table.rows()


def night(dataset, rebuild=False, **settings):
    table, arrivals = inbox.take_in(dataset, DataSettings(**settings), rebuild)
    return table.scan().collect(), {file.name: file.reason for file in arrivals if file.reason}


def test_a_dataset_is_read_one_way_from_night_to_night(dataset):
    header = "who,exercise,skill,correct,start,duration\n"
    (dataset.logs / "1.csv").write_text(header + "a,q1,x,1,25/01/2024 10:00:01,4200\n")
    with pytest.raises(LfektError, match="names no unit"):
        night(dataset, columns={"student": "who"})
    night(dataset, columns={"student": "who", "answer_ms": "duration"})

    (dataset.logs / "2.csv").write_text(header + "a,q2,x,1,01/02/2024 10:00:01,800\n")
    (dataset.logs / "3.csv").write_text(
        header.replace("skill", "area") + "a,q3,x,1,02/02/2024 10:00:01,800\n"
    )
    table, refused = night(dataset)
    assert table.select(pl.col("start").dt.month(), "answer_time").rows() == [(1, 4.2), (2, 0.8)]
    assert list(refused) == ["3.csv"] and "column for the concepts is none" in refused["3.csv"]
    table, refused = night(dataset, columns={"concepts": ""})
    assert (table["concepts"].to_list(), refused) == ([["q1"], ["q2"], ["q3"]], {})


def test_the_file_that_came_last_corrects_the_others_whatever_its_name(dataset):
    for name, outcome in ("export.csv", 0), ("corrections.csv", 1):
        (dataset.logs / name).write_text(f"id,student,exercise,correct\n7,a,q,{outcome}\n")
        assert night(dataset)[0]["correct"].to_list() == [outcome]


def test_a_changed_side_table_reaches_answers_whose_file_is_gone(dataset):
    (dataset.logs / "a.csv").write_text("student,exercise,response\na,q,b\n")
    for key, outcome in ("a", 0), ("b", 1):
        (dataset.logs / "items.csv").write_text(f"exercise,key\nq,{key}\n")
        table, refused = night(dataset, exercises=str(dataset.logs / "items.csv"))
        assert (table["correct"].to_list(), refused) == ([outcome], {})
        (dataset.logs / "a.csv").unlink(missing_ok=True)
