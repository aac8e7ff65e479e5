"""Removing the lines that name someone from what the servers have recorded."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from itertools import count, takewhile

from lfekt.errors import LfektError
from lfekt.servers.api import database, send_what_is_queued
from lfekt.workspace import Workspace

PAGE = 200  # Prefect's limit on a reply
# Where Prefect keeps our text. It has no call to change a log line, a state or an event.
_DROPPED = {
    "log": ("message",),
    "artifact": ("data", "description"),
    "artifact_collection": ("data", "description"),
    "events": ("resource", "payload"),
    "event_resources": ("resource",),
}
_BLANKED = {
    ("flow_run_state", "message"): "[erased]",
    ("task_run_state", "message"): "[erased]",
    ("flow_run", "parameters"): "{}",
}

Names = Callable[[object], bool]


def forget(workspace: Workspace, names: Names) -> None:
    """Call it with Prefect's API connected."""
    send_what_is_queued()
    for log in workspace.root.glob("servers/*.log"):
        with log.open("r+b") as file:  # in place, since a server may have it open
            kept = [line for line in file if not names(line.decode(errors="replace"))]
            file.seek(0)
            file.writelines(kept)
            file.truncate()
    if database(workspace).exists():
        _from_database(workspace, names)
    _through_the_api(names)


def _from_database(workspace: Workspace, names: Names) -> None:
    with closing(sqlite3.connect(database(workspace), timeout=60, isolation_level=None)) as held:
        held.create_function("names", 1, names)
        for table, columns in _DROPPED.items():
            held.execute(f"DELETE FROM {table} WHERE {' OR '.join(f'names({name})' for name in columns)}")
        for (table, column), blank in _BLANKED.items():
            held.execute(f"UPDATE {table} SET {column} = ? WHERE names({column})", (blank,))
        held.execute("VACUUM")  # deleted rows stay in free pages, and in the write-ahead log
        for _ in range(60):
            if not held.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                return
            time.sleep(0.5)
    raise LfektError("Prefect's database is too busy to be cleared: the next run goes on with the erasure")


def _through_the_api(names: Names) -> None:
    """On a server of the user's, a run that names them can only go whole."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas import filters
    from prefect.runtime import flow_run

    ours = filters.FlowFilter(name=filters.FlowFilterName(any_=["lfekt"]))
    with get_client(sync_client=True) as client:
        pages = (client.read_flow_runs(flow_filter=ours, limit=PAGE, offset=at) for at in count(0, PAGE))
        for run in [run for page in takewhile(bool, pages) for run in page if str(run.id) != flow_run.id]:
            own = filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[run.id]))
            for artifact in client.read_artifacts(flow_run_filter=own):
                if names(artifact.data):
                    client.delete_artifact(artifact.id)
            of_run = filters.LogFilter(flow_run_id=filters.LogFilterFlowRunId(any_=[run.id]))
            logs = takewhile(bool, (client.read_logs(of_run, PAGE, at) for at in count(0, PAGE)))
            lines = [run.state and run.state.message, *(line.message for page in logs for line in page)]
            if any(map(names, lines)):
                client.delete_flow_run(run.id)
