"""The Prefect API for a run in the foreground: the user's own, that of `lfekt up`, or a temporary one."""

import importlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

from lfekt import environment
from lfekt.errors import LfektError
from lfekt.servers import liveness
from lfekt.servers.process import HOST, Service, free_port
from lfekt.workspace import Workspace, first_start


def database(workspace: Workspace) -> Path:
    return workspace.prefect_home / "prefect.db"


def addresses_file(workspace: Workspace) -> Path:
    """Where `lfekt up` leaves its servers' addresses. It holds a lock beside the file while it runs."""
    return workspace.root / "servers" / "up.json"


def running_servers(workspace: Workspace) -> dict[str, str]:
    """The addresses of a running `lfekt up`, or nothing."""
    path = addresses_file(workspace)
    if path.exists() and liveness.is_held(path.with_suffix(".lock")):
        return dict(json.loads(path.read_text()))
    return {}


def server_environment(workspace: Workspace, port: int) -> dict[str, str]:
    return {
        "PREFECT_API_URL": f"http://{HOST}:{port}/api",
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{quote(database(workspace).as_posix())}",
        "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
        # The API can start processes, so no web page but its own may call it.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{port}",
        "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": "true",
    }


def prepare_client(workspace: Workspace) -> None:
    """Keep Prefect out of the user's global profile, and its tracebacks off the terminal."""
    environment.prepare()
    workspace.create().prefect_home.mkdir(exist_ok=True)
    os.environ["LFEKT_HOME"] = str(workspace.root)
    os.environ["PREFECT_HOME"] = str(workspace.prefect_home)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    logging.raiseExceptions = False  # a log line that the server cannot store is no news for the terminal
    for name in ("no_proxy", "NO_PROXY"):  # a company's proxy cannot reach our loopback
        os.environ[name] = ",".join(dict.fromkeys([*os.environ.get(name, HOST).split(","), HOST]))


@contextmanager
def connected(url: str) -> Iterator[None]:
    """Point Prefect's clients at `url` for the block."""
    import httpx
    from prefect import context
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: url}):
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise LfektError(f"The Prefect API at {url} does not answer: {error}")
        # Plain threads, such as the one that relays a process pool's logs, see only the global settings.
        # With no URL there, Prefect would start a second server for them.
        before, context.GLOBAL_SETTINGS_CONTEXT = (
            context.GLOBAL_SETTINGS_CONTEXT,
            context.get_settings_context(),
        )
        try:
            yield
        except httpx.HTTPError as error:
            cause = str(error).partition("\n")[0]
            raise LfektError(f"The Prefect API at {url} failed: {cause}") from error
        finally:
            context.GLOBAL_SETTINGS_CONTEXT = before


@contextmanager
def prefect_api(workspace: Workspace, preload: Sequence[str] = ()) -> Iterator[None]:
    """Let flows be called in the block. While a temporary server starts, import the modules in `preload`."""
    prepare_client(workspace)
    with ExitStack() as stack:
        url = os.environ.get("PREFECT_API_URL") or running_servers(workspace).get("prefect")
        if not url:
            url = stack.enter_context(_temporary_server(workspace, ["prefect.flow_engine", *preload]))
        stack.enter_context(connected(url))
        stack.callback(send_what_is_queued)
        liveness.crash_dead_runs(workspace)
        with liveness.tagging_runs(workspace):
            yield


@contextmanager
def _temporary_server(workspace: Workspace, preload: Sequence[str]) -> Iterator[str]:
    port = free_port()
    variables = server_environment(workspace, port)
    server = Service(
        "temporary Prefect server",
        ["lfekt.servers.prefect_server", str(port), "temporary"],
        workspace.root / "servers" / "temporary.log",
        variables
        | {
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        },
        health=f"{variables['PREFECT_API_URL']}/health",
    )
    try:
        with first_start(database(workspace)):
            server.start()
            for module in preload:
                if not server.ready():
                    importlib.import_module(module)
            server.wait_until_ready()
        yield variables["PREFECT_API_URL"]
    finally:
        server.stop()


def send_what_is_queued() -> None:
    """Logs and task states travel on background threads, and the server may be about to stop."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)
