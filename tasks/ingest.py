"""Raw logs to the interaction table: from named files, or from all that has arrived in `logs/DATASET/`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prefect import task

from lfekt.data import ingest as reader
from lfekt.data.erased import Erased
from lfekt.data.sources import log_files
from lfekt.data.stored import StoredTable, contents
from lfekt.errors import LfektError
from lfekt.retraining import inbox
from lfekt.retraining.champion import Champion
from lfekt.settings import DataSettings
from lfekt.tasks import validate
from lfekt.tasks.reporting import publish, say
from lfekt.workspace import Dataset


@contextmanager
def _shown_if_refused(dataset: Dataset) -> Iterator[None]:
    try:
        yield
    except LfektError as error:
        validate.write_page(dataset, None, [], str(error))
        raise


@task(persist_result=False)
def ingest(dataset: Dataset, logs: Sequence[str], settings: DataSettings) -> StoredTable:
    out = dataset.result("table", contents(log_files(logs), settings), settings)
    if out.exists():
        say("The logs are unchanged, so their table is reused")
    with _shown_if_refused(dataset):
        erased = Erased.load(dataset.erased_file)
        table = StoredTable.at(
            out, lambda path: reader.store(reader.read_log(logs, settings, erased=erased), path)
        )
    inbox.propose_reading(dataset, table.reading())
    say(*table.lines())
    return table


@task(persist_result=False, name="take in")
def take_in(
    dataset: Dataset, settings: DataSettings, rebuild: bool, champion: Champion | None
) -> inbox.Intake:
    with _shown_if_refused(dataset):
        intake = inbox.take_in(dataset, settings, rebuild, champion)
    validate.write_page(dataset, intake.table, [])
    if notable := _notable(intake):
        rows = [(file.name, file.status, file.reason) for file in notable]
        publish(dataset, "logs", f"The files in {dataset.logs}", ("file", "status", "reason"), rows)
    if intake.table:
        say(*map(str, notable), *intake.table.lines())
    return intake


def nothing_in(dataset: Dataset, intake: inbox.Intake) -> str:
    return ". ".join([f"There is no log to read in {dataset.logs}", *map(str, _notable(intake)[:3])])


def _notable(intake: inbox.Intake) -> list[inbox.Arrival]:
    return [file for file in intake.arrivals if file.status != "known" or file.reason]
