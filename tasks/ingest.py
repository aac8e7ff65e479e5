"""Raw logs to the interaction table: from named files, or from all that has arrived in `logs/DATASET/`."""

from collections.abc import Sequence

from prefect import task

from lfekt.data import ingest as reader
from lfekt.data.sources import log_files
from lfekt.data.stored import StoredTable, contents
from lfekt.errors import LfektError
from lfekt.retraining import inbox
from lfekt.settings import DataSettings
from lfekt.tasks.reporting import publish, say
from lfekt.workspace import Dataset


class NothingToRead(LfektError):
    """No whole, readable log has arrived yet."""


@task(persist_result=False)
def ingest(dataset: Dataset, logs: Sequence[str], settings: DataSettings) -> StoredTable:
    out = dataset.result("table", contents(log_files(logs), settings), settings)
    if out.exists():
        say("The logs are unchanged, so their table is reused")
    table = StoredTable.at(out, lambda path: reader.ingest(logs, path, settings))
    inbox.propose_reading(dataset, table.reading())
    say(*table.lines())
    return table


@task(persist_result=False, name="take in")
def take_in(dataset: Dataset, settings: DataSettings, rebuild: bool = False) -> tuple[StoredTable, list[str]]:
    """The table of every log that has arrived so far, and the names of the files that are set aside."""
    table, arrivals = inbox.take_in(dataset, settings, rebuild)
    if notable := [file for file in arrivals if file.status != "known"]:
        publish(
            dataset, "logs", f"{len(arrivals)} files in {dataset.logs}", ("file", "status", "reason"), notable
        )
    if table is None:
        raise NothingToRead(". ".join([f"There is no log to read in {dataset.logs}", *map(str, notable[:3])]))
    say(*map(str, notable), *table.lines())
    return table, [file.name for file in notable if file.status == "set aside"]
