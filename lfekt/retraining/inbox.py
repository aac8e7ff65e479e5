"""The files that arrive in `logs/DATASET/`, known by content and each read once.

What a file held is kept after the file is overwritten or removed, so rotating exports loses no answer.
The files themselves are only ever read.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import psutil

from lfekt.data.ingest import combine, stage
from lfekt.data.sources import is_log
from lfekt.data.stored import StoredTable
from lfekt.errors import LfektError
from lfekt.files import atomic_write, digest
from lfekt.settings import DataSettings
from lfekt.text import natural
from lfekt.workspace import Dataset, code_version, discard, key_of

QUIET_SECONDS = 3.0  # a file must go unchanged this long to count as whole

Status = Literal["known", "new", "still being written", "set aside"]
Combined = TypeVar("Combined")


class Arrival(NamedTuple):
    name: str
    status: Status
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.name} is {self.status}{': ' * bool(self.reason)}{self.reason}"


@dataclass(frozen=True)
class _Reading:
    name: str
    size: int
    reader: str  # the key of the code and the settings that read it
    replaces: list[str]  # the contents that the file had before it grew: their last rows may be cut short
    accepted: bool = False  # it has been part of a table
    only_copy: bool = False  # the file is gone, and no other held all its answers


def _stamp(path: Path) -> list[int]:
    """Changes with every write, even one that puts the modification time back."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _open_for_writing() -> set[str]:
    """As far as this machine shows: a writer elsewhere is noticed by the file changing."""
    processes = psutil.process_iter(["open_files"], ad_value=None)
    files = [file for process in processes for file in process.info["open_files"] or ()]
    return {file.path for file in files if getattr(file, "mode", "r") != "r"}


def _begins_with(path: Path, size: int, content: str) -> bool:
    start = hashlib.sha256()
    with path.open("rb") as file:
        while size and (block := file.read(min(size, 1 << 24))):
            start.update(block)
            size -= len(block)
    return start.hexdigest() == content


class Inbox:
    """Use it under the dataset's lock: `look`, then `combine`."""

    def __init__(self, dataset: Dataset, settings: DataSettings) -> None:
        self._logs, self._folder, self._settings = dataset.logs, dataset.folder / "inbox", settings
        self._reader = key_of(code_version(), settings)
        self._ledger = self._folder / "ledger.json"
        stored = json.loads(self._ledger.read_text()) if self._ledger.exists() else {}
        # By content, in order of arrival.
        self._readings = {key: _Reading(**entry) for key, entry in stored.get("readings", {}).items()}
        # By name, the stamp and the content last seen: a year of exports is not hashed every night.
        self._seen: dict[str, tuple[list[int], str]] = stored.get("seen", {})
        self.arrivals: dict[str, Arrival] = {}

    def look(self, *, rebuild: bool = False) -> None:
        """Read the files that are new. With `rebuild`, forget those that are no longer there."""
        found = [path for path in self._logs.rglob("*") if is_log(path.relative_to(self._logs))]
        stamps = {}
        for path in sorted(filter(Path.is_file, found), key=natural):
            with suppress(FileNotFoundError):
                stamps[path.relative_to(self._logs).as_posix()] = _stamp(path)
        self._seen = {name: seen for name, seen in self._seen.items() if seen[0] == stamps.get(name)}
        busy: set[str] = set()
        if fresh := [stamp for name, stamp in stamps.items() if name not in self._seen]:
            age = time.time() - max(stamp[2] for stamp in fresh) / 1e9
            time.sleep(min(max(QUIET_SECONDS - age, 0), QUIET_SECONDS))
            busy = _open_for_writing()
        for name, stamp in stamps.items():
            self.arrivals[name] = self._take(name, stamp, busy)
        if rebuild:
            self._readings = self._without(self._gone())

    def combine(self, make: Callable[[list[Path]], Combined]) -> Combined | None:
        """`make` of all the readings, if there are any. A new file that makes it fail is set aside."""
        try:
            made = make(self._staged(self._readings)) if self._readings else None
        except LfektError:
            sound = {content: each for content, each in self._readings.items() if each.accepted}
            made = make(self._staged(sound)) if sound else None
            for content, reading in self._readings.items():
                try:
                    if content not in sound:
                        made = make(self._staged(sound | {content: reading}))
                        sound[content] = reading
                except LfektError as error:
                    self.arrivals[reading.name] = Arrival(reading.name, "set aside", str(error))
            self._readings = sound
        if made is None:
            return None
        self._readings = _current(self._readings)
        # A full export that replaces last night's makes it redundant. Kept, they would add up without bound.
        just_gone = {content for content in self._gone() if not self._readings[content].only_copy}
        with suppress(LfektError):
            if (
                just_gone
                and (rest := self._without(just_gone))
                and (leaner := make(self._staged(rest))) == made
            ):
                self._readings, made = rest, leaner
        gone = self._gone()
        for content, reading in self._readings.items():
            self._readings[content] = replace(reading, accepted=True, only_copy=content in gone)
        self._save()
        for path in set(self._folder.iterdir()) - {self._ledger, *self._staged(self._readings)}:
            discard(path)
        return made

    def _gone(self) -> set[str]:
        return self._readings.keys() - {content for _, content in self._seen.values()}

    def _without(self, contents: set[str]) -> dict[str, _Reading]:
        return {content: reading for content, reading in self._readings.items() if content not in contents}

    def _staged(self, readings: dict[str, _Reading]) -> list[Path]:
        """In the order of the files' names, as if the folder had come at once."""
        by_name = sorted(_current(readings).items(), key=lambda entry: natural(entry[1].name))
        return [self._path(content, reading.reader) for content, reading in by_name]

    def _take(self, name: str, stamp: list[int], busy: set[str]) -> Arrival:
        path = self._logs / name
        unfinished = Arrival(name, "still being written", "left for the next run")
        try:
            if name not in self._seen and (os.path.realpath(path) in busy or _stamp(path) != stamp):
                return unfinished
            content = self._seen[name][1] if name in self._seen else digest(path)
            earlier = self._readings.get(content)
            if earlier is None or earlier.reader != self._reader:
                # A failure is not remembered, since its cause may be a setting or a full disk.
                stage(path, self._path(content, self._reader), self._settings)
                if _stamp(path) != stamp:
                    return unfinished
                first = earlier or _Reading(name, stamp[0], self._reader, self._beginnings(name, stamp[0]))
                self._readings[content] = replace(first, reader=self._reader)
                self._save()
        except LfektError as error:
            return Arrival(name, "set aside", str(error).removeprefix(f"{path.name}: "))
        except (FileNotFoundError, PermissionError) as error:
            if error.filename != str(path):
                raise
            return Arrival(name, "set aside", str(error.strerror))
        self._seen[name] = (stamp, content)
        return Arrival(name, "known" if earlier else "new")

    def _beginnings(self, name: str, size: int) -> list[str]:
        shorter = {
            key: each.size for key, each in self._readings.items() if each.name == name and each.size < size
        }
        return [
            content for content, length in shorter.items() if _begins_with(self._logs / name, length, content)
        ]

    def _path(self, content: str, reader: str) -> Path:
        return self._folder / f"{key_of(content, reader)}.parquet"

    def _save(self) -> None:
        readings = {content: asdict(reading) for content, reading in self._readings.items()}
        with atomic_write(self._ledger) as draft:
            draft.write_text(json.dumps({"readings": readings, "seen": self._seen}, indent=1))


def take_in(
    dataset: Dataset, settings: DataSettings, rebuild: bool
) -> tuple[StoredTable | None, list[Arrival]]:
    """The table of every log that has arrived so far, and how each file in the folder fared."""

    def table(staged: list[Path]) -> StoredTable:
        out = dataset.result("table", *staged, settings)
        return StoredTable.at(out, lambda path: combine(staged, path, settings))

    inbox = Inbox(dataset, settings)
    inbox.look(rebuild=rebuild)
    return inbox.combine(table), list(inbox.arrivals.values())


def _current(readings: dict[str, _Reading]) -> dict[str, _Reading]:
    replaced = {content for reading in readings.values() for content in reading.replaces}
    return {content: reading for content, reading in readings.items() if content not in replaced}
