"""Raw logs to the interaction table: from named files, or from all that has arrived in `logs/DATASET/`."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl
from prefect import task

from lfekt.data import ingest as reader
from lfekt.data.settings import DataSettings
from lfekt.data.sources import log_files
from lfekt.errors import LfektError
from lfekt.files import digest, whole
from lfekt.retraining.inbox import Inbox
from lfekt.tasks.reporting import publish, say
from lfekt.tasks.results import Table
from lfekt.workspace import Dataset


class NothingToRead(LfektError):
    """No whole, readable log has arrived yet."""


@task(persist_result=False)
def ingest(dataset: Dataset, logs: Sequence[Path], settings: DataSettings) -> Table:
    contents = [(path.name, digest(path)) for path in log_files(logs)]
    out = dataset.result("table", contents, settings)
    if out.exists():
        say("The logs are unchanged, so their table is reused")
    table = _table(out, lambda path: reader.ingest(logs, path, settings))
    _report(table)
    return table


@task(persist_result=False, name="take in")
def take_in(dataset: Dataset, settings: DataSettings, rebuild: bool = False) -> tuple[Table, list[str]]:
    """The table of every log that has arrived so far, and the names of the files that are set aside."""

    def combined(staged: list[Path]) -> Table:
        out = dataset.result("table", *staged, settings)
        return _table(out, lambda path: reader.combine(staged, path, settings))

    inbox = Inbox(dataset, settings)
    inbox.look(rebuild=rebuild)
    table = inbox.combine(combined)
    notable = [file for file in inbox.arrivals.values() if file.status != "known"]
    lines = [f"{file.name} is {file.status}{': ' * bool(file.reason)}{file.reason}" for file in notable]
    if notable:
        rows = [(file.name, file.status, file.reason) for file in notable]
        note = f"{len(inbox.arrivals)} files in {dataset.logs}"
        publish(dataset, "logs", note, ("file", "status", "reason"), rows)
    if table is None:
        raise NothingToRead(". ".join([f"There is no log to read in {dataset.logs}", *lines[:3]]))
    for line in lines:
        say(line)
    _report(table)
    return table, [file.name for file in notable if file.status == "set aside"]


def _table(out: Path, write: Callable[[Path], object]) -> Table:
    path, summary = out / "interactions.parquet", out / "table.json"
    if not out.exists():
        with whole(out) as draft:
            draft.mkdir()
            write(draft / path.name)
            (draft / summary.name).write_text(json.dumps(_summarise(draft / path.name)))
    return Table(path, *json.loads(summary.read_text()))


def _report(table: Table) -> None:
    for line in reader.read_report(table.path).lines():
        say(line)
    if (aside := reader.set_aside_path(table.path)).exists():
        say(f"The rows that were set aside are in {aside}")


def _summarise(path: Path) -> tuple[str, int]:
    """The table's fingerprint and height. Text is hashed, since Parquet's bytes depend on the writer."""
    content = hashlib.sha256(json.dumps(reader.read_concept_names(path), sort_keys=True).encode())
    answers = 0
    rows = pl.scan_parquet(path, glob=False).with_columns(
        pl.col("concepts").list.join("\x1f"), pl.col("start").dt.epoch("us")
    )
    for batch in rows.collect_batches():
        content.update(batch.write_csv(include_header=False).encode())
        answers += batch.height
    return content.hexdigest()[:20], answers
