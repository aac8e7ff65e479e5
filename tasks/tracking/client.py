"""The connection to MLflow, and retries for a server that is briefly away."""

import functools
import sqlite3
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from lfekt.errors import LfektError
from lfekt.tasks.reporting import say
from lfekt.workspace import Dataset, Workspace, first_start

if TYPE_CHECKING:
    from mlflow import MlflowClient

RETRY_SECONDS = (2, 4, 8, 16, 30, 30, 30, 60)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def connect(workspace: Workspace) -> "MlflowClient":
    from mlflow import MlflowClient

    if not workspace.own_mlflow:
        with first_start(workspace.mlflow_database) as new:
            if new:
                MlflowClient(workspace.tracking_uri).search_experiments()
        workspace.follow_move()
    return MlflowClient(workspace.tracking_uri, workspace.tracking_uri)


def every(search: Callable[..., Any]) -> list[Any]:
    """All pages of one of MLflow's searches."""
    found = list(page := search(max_results=1000))
    while page.token:
        found += (page := search(max_results=1000, page_token=page.token))
    return found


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
