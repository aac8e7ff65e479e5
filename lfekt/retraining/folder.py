"""The files in `logs/DATASET/`, and whether each is whole. They are only ever read."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

import psutil

from lfekt.data.sources import is_log
from lfekt.text import natural

QUIET_SECONDS = 3.0  # a file must go unchanged this long to count as whole


def stamp_of(path: Path) -> list[int]:
    """Changes with every write, even one that puts the modification time back."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def stamps(folder: Path) -> dict[str, list[int]]:
    """By name, in the names' order."""
    logs, found = [path for path in folder.rglob("*") if is_log(path.relative_to(folder))], {}
    for path in sorted(filter(Path.is_file, logs), key=natural):
        with suppress(FileNotFoundError):
            found[path.relative_to(folder).as_posix()] = stamp_of(path)
    return found


def busy_after_waiting(fresh: list[list[int]]) -> set[str]:
    """The files that are open for writing on this machine. A writer elsewhere shows in a changed stamp."""
    age = time.time() - max(stamp[2] for stamp in fresh) / 1e9
    time.sleep(min(max(QUIET_SECONDS - age, 0), QUIET_SECONDS))
    processes = psutil.process_iter(["open_files"], ad_value=None)
    files = [file for process in processes for file in process.info["open_files"] or ()]
    return {file.path for file in files if getattr(file, "mode", "r") != "r"}


def begins_with(path: Path, size: int, content: str) -> bool:
    start = hashlib.sha256()
    with path.open("rb") as file:
        while size and (block := file.read(min(size, 1 << 24))):
            start.update(block)
            size -= len(block)
    return start.hexdigest() == content
