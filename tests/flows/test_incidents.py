"""Bad nights: who is told, and what is taken out again."""

import json
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from commands import Nights, artifact, lfekt, run
from exports import NEXT, PAST, ROWS, WEEK

from lfekt import Tracer
from lfekt.retraining.alerts import DAY, Watch

pytestmark = pytest.mark.servers
ELO = ("--set", "models=elo")


@pytest.fixture
def messages(workspace):
    """Those that reach the block `custom-webhook/alerts`."""
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        block = CustomWebhookNotificationBlock(name="alerts", url=url, json_data={"text": "{{body}}"})
        block.save("alerts", overwrite=True)
        yield received
        server.shutdown()


def test_each_fault_is_told_once(workspace, messages):
    night = Nights(workspace, "told")
    night.dataset.settings_file.write_text('retrain.notify = "custom-webhook/alerts"\nmodels = ["elo"]')
    assert night(PAST) == ("promoted", 1) and not messages

    (night.dataset.logs / "<b>.csv").write_text("a,b\n1,2\n")
    coins = pl.Series(np.random.default_rng(0).integers(2, size=len(ROWS)))
    ROWS.with_columns(pl.col("student") + ".bot", correct=coins).write_csv(night.dataset.logs / "bots.csv")
    assert night(WEEK, status=3) == ("promoted", 2)
    assert (night.found["answers"], night.found["set_aside"]) == (
        len(PAST) + len(WEEK),
        ["<b>.csv", "bots.csv"],
    )
    assert "look random" in lfekt("files", "--dataset", "told").stdout and "<b>" not in artifact("told-logs")
    assert night() == ("unchanged", 2) and len(night.found["set_aside"]) == 2
    assert "2 logs could not be used" in (night.dataset.folder / "validation.html").read_text()
    assert len(messages) == 1 and "told: bots.csv is set aside" in messages[0]
    night.command("admit", "<b>.csv", status=1)
    assert "cannot be admitted" in night.said

    watch = Watch.of(night.dataset)
    watch.changed, watch.running = watch.changed - 11 * DAY, True
    watch.save(night.dataset)
    night(status=4)
    night()
    assert len(messages) == 3 and "cut short" in messages[1] and "for 11 days" in messages[2]

    night(None, "--set", "retrain.notify=custom-webhook/alarms", status=4)
    assert [alert["kind"] for alert in night.found["alerts"]] == ["notify"]
    night.command("admit", "bots.csv", status=4)
    assert "drifting" in messages[-1] and night.found["set_aside"] == ["<b>.csv"]
    night.dataset.settings_file.write_text("not TOML")
    night(status=1)
    assert "failed" in messages[-1]


def test_a_champion_that_learned_from_a_withdrawn_file_is_replaced(workspace):
    night = Nights(workspace, "withdrawn")
    night(PAST, *ELO)
    assert night(WEEK) == ("promoted", 2)
    (night.dataset.logs / "2.csv").unlink()
    assert night(None, "--rebuild") == ("unchanged", 2) and "lfekt withdraw" in night.said
    assert night.command("withdraw", "2.csv") == ("promoted", 1) and night.found["answers"] == len(PAST)
    assert "withdrawn" in lfekt("promote", 2, "--dataset", "withdrawn", exit_code=1).stderr

    assert night(NEXT) == ("promoted", 3)
    with patch("lfekt.evaluation.folds.Fold.fit", side_effect=OSError("killed")):
        night.command("withdraw", "1.csv", status=1)
    assert Tracer.load("models:/withdrawn@champion")  # it serves until there is another
    assert night() == ("promoted", 4) and night.versions()[-1]["interactions"] == len(NEXT)
    assert night.command("withdraw", "3.csv", status=4) == ("unchanged", None)


def holders(root, student):
    """The files in which any text, cell or byte has the id."""

    def holds(path):
        if path.suffix == ".parquet":
            return student in str(pl.read_parquet(path, glob=False).rows()) + str(
                pl.read_parquet_metadata(path)
            )
        if path.suffix == ".db":
            with closing(sqlite3.connect(path)) as database:
                assert database.execute("PRAGMA quick_check").fetchone() == ("ok",)
        return any(each.encode() in path.read_bytes() for each in (student, student.replace("-", "&#45;")))

    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file() and holds(path))


def test_nothing_is_left_of_an_erased_student(workspace):
    night, student = Nights(workspace, "erased"), "Zoe-Quill"
    rows = ROWS.with_columns(pl.col("student").replace("pupil-1@x.org", student))
    past, theirs = rows[:4000], rows.filter(student=student)
    night(past.filter(pl.col("student") != student), *ELO)
    (night.dataset.logs / "0.csv").write_text(past.write_csv() + f"{student},cut short\n")
    theirs.write_csv(night.dataset.logs / f"{student}.csv")
    # This one is set aside, with their rows as its example.
    twice = rows[4000:].with_columns(pl.col("student").replace(rows[4000:]["student"].min(), student))
    night(pl.concat([twice, twice.with_columns(pl.col("start").dt.offset_by("1s"))]), status=3)
    split = night.dataset.logs.parent / "split.txt"
    parts = (
        rows.select("student").unique().with_columns(part=pl.Series(["test", "valid", "train", "train"] * 30))
    )
    parts.with_columns(part=pl.when(student=student).then(pl.lit("test")).otherwise("part")).write_csv(split)
    summary, _ = run(night.dataset.logs, "erased", "--model", "item-mean", "--split", split)
    split.unlink()
    lfekt("backtest", "--dataset", "erased", "--model", "elo", "--from", "0.1")
    tested = pl.read_parquet(predictions := summary["models"]["item-mean"]["predictions"])
    (night.dataset.logs / "0.csv").unlink()
    found = " ".join(holders(workspace.root, student))
    assert all(place in found for place in ("inbox", "cache", "results", "lineage", "prefect.db"))

    assert "holds no student" in lfekt("erase", "Zoe", "--dataset", "erased", exit_code=1).stderr
    with patch("lfekt.servers.records.forget", side_effect=OSError("killed")):
        night.command("erase", student, status=1)
    night()
    own = [f"logs/erased/{name}.csv" for name in (2, student)]
    assert holders(workspace.root, student) == own
    assert pl.read_parquet(predictions).equals(tested.filter(pl.col("student") != student))
    assert [each["interactions"] for each in night.versions()] == [night.found["answers"]]

    night(rows)
    assert night.found["answers"] == len(rows) - len(theirs)
    run(night.dataset.logs / "3.csv", "erased", "--model", "item-mean")
    own = sorted([*own, "logs/erased/3.csv"])
    assert holders(workspace.root, student) == own
    night.command("erase", student)
    assert night.found["still_in"] == [str(workspace.root / each) for each in own]


def test_erasing_from_a_dataset_of_named_logs(workspace, tmp_path):
    ROWS.write_csv(tmp_path / "log.csv")
    run(tmp_path / "log.csv", "named", "--model", "elo")
    lfekt("erase", student := "pupil-7@x.org", "--dataset", "named")
    [version] = json.loads(lfekt("versions", "--dataset", "named", "--json").stdout)
    assert version["champion"] and version["model"] == "elo"
    assert version["interactions"] == len(ROWS.filter(pl.col("student") != student))
