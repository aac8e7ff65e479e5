"""Child processes that end when their parent does, however it ends.

Run as a module, this file is the child's side: `python -m lfekt.servers.process MODULE ARG...`.
"""

import contextlib
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from lfekt.errors import LfektError

HOST = "127.0.0.1"
START_SECONDS = 300  # a first start migrates a database, perhaps on a busy machine
STOP_SECONDS = 15
LOG_BYTES = 5_000_000


def free_port(preferred: int = 0) -> int:
    """`preferred` if nothing listens there, or else any free port."""
    try:
        listener = socket.create_server((HOST, preferred))
    except OSError:
        listener = socket.create_server((HOST, 0))
    with listener:
        return int(listener.getsockname()[1])


def _answers(url: str) -> bool:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


def _end(processes: Iterable[psutil.Process]) -> None:
    left = list(processes)
    for send in (psutil.Process.terminate, psutil.Process.kill):
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                send(process)
        deadline = time.monotonic() + STOP_SECONDS
        while (left := [process for process in left if _alive(process)]) and time.monotonic() < deadline:
            time.sleep(0.02)


def _alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@dataclass
class Service:
    """A Python module that runs as a server, with its output in a log file."""

    name: str
    command: list[str]  # the module and its arguments
    log: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    health: str | None = None  # a URL that answers once the server is ready
    _process: subprocess.Popen[bytes] | None = None
    _family: set[psutil.Process] = field(default_factory=set)

    def start(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        full = self.log.exists() and self.log.stat().st_size > LOG_BYTES
        with self.log.open("wb" if full else "ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *self.command],
                stdin=subprocess.PIPE,  # never written: the child sees its end when we die
                stdout=log,
                stderr=log,
                env={**os.environ, **self.environment},
                start_new_session=True,  # Ctrl-C reaches us alone, and we stop the servers in order
            )

    def running(self) -> bool:
        if self._process is None or self._process.poll() is not None:
            return False
        with contextlib.suppress(psutil.NoSuchProcess):  # noted now: orphans cannot be found later
            leader = psutil.Process(self._process.pid)
            self._family = {*filter(_alive, self._family), leader, *leader.children(recursive=True)}
        return True

    def ready(self) -> bool:
        if not self.running():
            last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise LfektError(f"The {self.name} did not start: {last} (see {self.log})")
        return self.health is None or _answers(self.health)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self.ready():
            if time.monotonic() > deadline:
                raise LfektError(f"The {self.name} was not ready after {START_SECONDS} s (see {self.log})")
            time.sleep(0.1)

    def stop(self) -> None:
        """End the server and all that it started."""
        self.running()
        _end(self._family)
        if self._process is not None:
            self._process.communicate()
            self._process = None


def _follow_parent(pipe: int) -> None:
    os.read(pipe, 1)
    me = psutil.Process()
    _end([me, *me.children(recursive=True)][::-1])


if __name__ == "__main__":
    # A shell's `&` hands down an ignored SIGINT, and Prefect's worker then outlives SIGTERM.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_follow_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
