"""The connection to MLflow, and retries for a server that is briefly away."""

import functools
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar
from urllib.parse import quote

from lfekt.errors import LfektError
from lfekt.tasks.reporting import say
from lfekt.workspace import Dataset, Workspace, first_start

if TYPE_CHECKING:
    from mlflow import MlflowClient

RETRY_SECONDS = (2, 4, 8, 16, 30, 30, 30, 60)
_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def connect(workspace: Workspace) -> "MlflowClient":
    from mlflow import MlflowClient

    if not workspace.own_mlflow:
        with first_start(workspace.mlflow_database) as new:
            if new:
                MlflowClient(workspace.tracking_uri).search_experiments()
        _follow_move(workspace)
    return MlflowClient(workspace.tracking_uri, workspace.tracking_uri)


def _follow_move(workspace: Workspace) -> None:
    """MLflow stores absolute paths and has no call to change them. A copied workspace must use its own."""
    here = f"{workspace.mlflow_artifacts.as_uri()}/"
    with closing(sqlite3.connect(workspace.mlflow_database, timeout=60)) as database, database:
        found = database.execute("SELECT name, artifact_location FROM experiments").fetchall()
        ours = [place.removesuffix(quote(name)) for name, place in found if place.endswith(f"/{quote(name)}")]
        for before in {place for place in ours if place.endswith("/mlflow/artifacts/")} - {here}:
            for table, column in _PATHS:
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))


def with_retries(
    call: "Callable[Concatenate[MlflowClient, Dataset, Arguments], Result]",
) -> Callable[Concatenate[Dataset, Arguments], Result]:
    """Hand `call` a client, and repeat it while the server is away. It must be safe to repeat."""

    def repeated(dataset: Dataset, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import OperationalError

        delays = iter(RETRY_SECONDS if dataset.workspace.own_mlflow else RETRY_SECONDS[:1])
        while True:
            try:
                return call(connect(dataset.workspace), dataset, *args, **kwargs)
            except (MlflowException, OSError, OperationalError, sqlite3.Error) as error:
                if isinstance(error, OSError) and not dataset.workspace.own_mlflow:
                    raise  # with no server, it is the disk's and not a broken connection
                status = error.get_http_status_code() if isinstance(error, MlflowException) else 500
                delay = None if 400 <= status < 429 else next(delays, None)
                if delay is None:
                    cause = str(error).strip().partition("\n")[0][:300]
                    raise LfektError(
                        f"MLflow failed: {cause}. Trained models are kept, and the next run records them"
                    ) from error
            say(f"MLflow is not answering: trying again in {delay} s")
            time.sleep(delay)

    functools.update_wrapper(repeated, call)
    del repeated.__wrapped__  # type: ignore[attr-defined]  # the signature has no client
    return repeated
