"""Which flow runs are alive. Prefect leaves a killed run Running for ever.

A flow's process holds a file lock named after the run. The system frees it when the process dies.
A run in the foreground can die before it knows its id, so it is also tagged with a lock's name.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID, uuid4

from filelock import BaseFileLock, FileLock, Timeout

from lfekt.workspace import Workspace

WORK_POOL = "lfekt"

# Held until the process ends, since the run's last state is sent after the flow's body returns.
_HELD: list[BaseFileLock] = []


def is_held(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


def _folder(workspace: Workspace) -> Path:
    return workspace.root / "servers" / "runs"


def announce(workspace: Workspace, run: UUID | str) -> None:
    """Say that this process runs the flow run."""
    lock = FileLock(_folder(workspace) / f"{run}.lock")
    lock.acquire()
    _HELD.append(lock)
    (_folder(workspace) / f"{run}.run").touch()


@contextmanager
def tagging_runs(workspace: Workspace) -> Iterator[None]:
    """Tie the flow runs that the block creates to this process."""
    from prefect import tags

    announce(workspace, name := uuid4())
    with tags(_tag(name)):
        yield


def _tag(name: UUID) -> str:
    return f"process-{name.hex[:12]}"


def crash_dead_runs(workspace: Workspace, unannounced_for: timedelta | None = None) -> list[str]:
    """Mark as Crashed the unfinished runs whose process is gone. Return their names.

    With `unannounced_for`, also those that our worker took that long ago and that never began.
    """
    from prefect.client.orchestration import get_client
    from prefect.client.schemas import filters
    from prefect.client.schemas.objects import StateType
    from prefect.states import Crashed

    announced = {UUID(path.stem): path for path in _folder(workspace).glob("*.run")}
    gone = [run for run, path in announced.items() if not is_held(path.with_suffix(".lock"))]
    unfinished = filters.FlowRunFilterState(
        type=filters.FlowRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING, StateType.CANCELLING])
    )
    with get_client(sync_client=True) as client:
        dead = []
        if gone:
            tags = set(map(_tag, gone))
            found = client.read_flow_runs(
                flow_filter=filters.FlowFilter(name=filters.FlowFilterName(like_="lfekt")),
                flow_run_filter=filters.FlowRunFilter(state=unfinished),
            )
            dead += [run for run in found if run.id in gone or tags.intersection(run.tags)]
        if unannounced_for is not None:
            taken = client.read_flow_runs(
                flow_run_filter=filters.FlowRunFilter(state=unfinished),
                work_pool_filter=filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[WORK_POOL])),
            )
            latest = datetime.now(UTC) - unannounced_for
            dead += [r for r in taken if r.id not in announced and r.state and r.state.timestamp < latest]
        for run in dead:
            client.set_flow_run_state(run.id, Crashed(message="The run's process is gone."), force=True)
    for run_id in gone:
        announced[run_id].unlink(missing_ok=True)
        announced[run_id].with_suffix(".lock").unlink(missing_ok=True)
    return [run.name for run in dead]
