import json
import os
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lfekt.errors import LfektError
from lfekt.workspace import RUNS_REMEMBERED, Workspace, check_name, first_start, name_after


@pytest.mark.parametrize("name", ["", "..", "../x", "a/b", "a@b", ".hidden", "a\n", 'a"b', "x" * 61])
def test_a_name_that_would_not_stay_a_name_is_refused(name):
    with pytest.raises(LfektError, match="cannot name a dataset"):
        check_name(name)


@given(st.text(min_size=1).filter(lambda name: "\0" not in name))
def test_any_file_gives_a_usable_name(name):
    assert check_name(name_after(Path(name)))


def test_a_dataset_is_named_after_its_log():
    names = [name_after(Path(path)) for path in ("in/año 7.csv.gz", "week.2.csv", "a#b.xlsx")]
    assert names == ["año 7", "week.2", "a-b"]


def test_a_workspace_of_another_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("LFEKT_HOME", str(tmp_path))
    assert Workspace.locate().create() == Workspace.locate()
    (tmp_path / "workspace.json").write_text('{"format": 99}')
    with pytest.raises(LfektError, match="format 99"):
        Workspace.locate()


def test_unused_intermediate_results_and_half_written_ones_go(tmp_path):
    dataset = Workspace(tmp_path).dataset("maths")
    unused, used, lasting = (dataset.result("stage", key, lasting=key == 2) for key in range(3))
    partial = unused.with_name(".partial-x")
    for folder in unused, used, lasting, partial:
        folder.mkdir(parents=True)
        os.utime(folder, (0, 0))
    for _ in range(RUNS_REMEMBERED):
        assert unused.exists()
        with dataset.writing(print):
            assert dataset.result("stage", 1).exists() and not partial.exists()
    assert [folder.exists() for folder in (unused, used, lasting)] == [False, True, True]


def test_a_second_writer_waits(tmp_path):
    dataset, events, waiting = Workspace(tmp_path).dataset("maths"), [], threading.Event()

    def second():
        with dataset.writing(lambda _: waiting.set()):
            events.append("second")

    with dataset.writing(print):
        thread = threading.Thread(target=second)
        thread.start()
        assert waiting.wait(30)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


def test_only_a_database_whose_first_start_was_cut_short_is_thrown_away(tmp_path):
    database = tmp_path / "x.db"
    with pytest.raises(KeyboardInterrupt), first_start(database):
        database.write_text("half")
        raise KeyboardInterrupt
    with first_start(database) as new:
        assert new and not database.exists()
        database.write_text("whole")
    with first_start(database) as new:
        assert not new and database.read_text() == "whole"


def test_a_workspace_is_private_and_its_side_tables_move_with_it(tmp_path):
    (tmp_path / "año").mkdir(0o755)
    dataset = Workspace(tmp_path / "año").create().dataset("maths")
    assert dataset.workspace.root.stat().st_mode & 0o077 == 0
    dataset.folder.mkdir(parents=True)
    tables = {
        "exercises": str(dataset.logs / "items.csv"),
        "students": str(tmp_path / "año 2" / "roster.csv"),
    }
    dataset.reading_file.write_text(json.dumps({"reading": tables}))
    moved = Workspace(dataset.workspace.root.rename(tmp_path / "moved")).create().dataset("maths")
    found = json.loads(moved.reading_file.read_text())["reading"]
    assert found == tables | {"exercises": str(moved.logs / "items.csv")}
