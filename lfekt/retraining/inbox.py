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

from lfekt.data.ingest import absolute, combine, stage
from lfekt.data.reader import Reader
from lfekt.data.reading import UNSET, Question, from_json, to_json, under
from lfekt.data.sources import is_log
from lfekt.data.stored import StoredTable
from lfekt.data.stored import contents as side_contents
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
class _Export:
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

    def __init__(self, dataset: Dataset, settings: DataSettings, saved: DataSettings = UNSET) -> None:
        self._logs, self._folder = dataset.logs, dataset.folder / "inbox"
        self._read = Reader(settings, saved)
        self._reader = key_of(code_version(), settings)
        self._ledger = self._folder / "ledger.json"
        stored = json.loads(self._ledger.read_text()) if self._ledger.exists() else {}
        # By content, in order of arrival.
        self._exports = {key: _Export(**entry) for key, entry in stored.get("readings", {}).items()}
        # By name, the stamp and the content last seen: a year of exports is not hashed every night.
        self._seen: dict[str, tuple[list[int], str]] = stored.get("seen", {})
        self.arrivals: dict[str, Arrival] = {}
        self._afresh = False

    def look(self, *, rebuild: bool = False) -> None:
        """Read the files that are new. With `rebuild`, read all again and forget those that are gone."""
        self._afresh = rebuild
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
        for name, stamp in stamps.items() if fresh else ():  # a later file may answer what one leaves open
            if self.arrivals[name].status == "set aside" and "--set" in self.arrivals[name].reason:
                self.arrivals[name] = self._take(name, stamp, busy)
        if rebuild:
            self._exports = self._without(self._gone())
        elif fresh and self._exports:
            self._save()

    def combine(self, make: Callable[[list[Path]], Combined]) -> Combined | None:
        """`make` of all the exports, if there are any. A new file that makes it fail is set aside."""
        try:
            made = make(self._staged(self._exports)) if self._exports else None
        except LfektError:
            sound = {content: each for content, each in self._exports.items() if each.accepted}
            made = make(self._staged(sound)) if sound else None
            for content, export in self._exports.items():
                try:
                    if content not in sound:
                        made = make(self._staged(sound | {content: export}))
                        sound[content] = export
                except LfektError as error:
                    if isinstance(error, Question) and not self._read.saved.format:
                        raise  # it is about the dataset, which must not be read from some of its files alone
                    reason = str(error).removeprefix(f"{export.name}: ")
                    self.arrivals[export.name] = Arrival(export.name, "set aside", reason)
            self._exports = sound
        if made is None:
            return None
        self._exports = _current(self._exports)
        # A full export that replaces last night's makes it redundant. Kept, they would add up without bound.
        just_gone = {content for content in self._gone() if not self._exports[content].only_copy}
        with suppress(LfektError):
            if (
                just_gone
                and (rest := self._without(just_gone))
                and (leaner := make(self._staged(rest))) == made
            ):
                self._exports, made = rest, leaner
        gone = self._gone()
        for content, export in self._exports.items():
            self._exports[content] = replace(export, accepted=True, only_copy=content in gone)
        self._save()
        for path in set(self._folder.iterdir()) - {self._ledger, *self._staged(self._exports)}:
            discard(path)
        return made

    def arrival_of(self, staged: list[Path]) -> list[int]:
        """For each staged file, how many came before it."""
        order = {
            self._path(content, each.reader): at for at, (content, each) in enumerate(self._exports.items())
        }
        return [order[path] for path in staged]

    def _gone(self) -> set[str]:
        return self._exports.keys() - {content for _, content in self._seen.values()}

    def _without(self, contents: set[str]) -> dict[str, _Export]:
        return {content: export for content, export in self._exports.items() if content not in contents}

    def _staged(self, exports: dict[str, _Export]) -> list[Path]:
        """In the order of the files' names, as if the folder had come at once."""
        by_name = sorted(_current(exports).items(), key=lambda entry: natural(entry[1].name))
        return [self._path(content, export.reader) for content, export in by_name]

    def _take(self, name: str, stamp: list[int], busy: set[str]) -> Arrival:
        path = self._logs / name
        unfinished = Arrival(name, "still being written", "left for the next run")
        try:
            if name not in self._seen and (os.path.realpath(path) in busy or _stamp(path) != stamp):
                return unfinished
            content = self._seen[name][1] if name in self._seen else digest(path)
            earlier = self._exports.get(content)
            if earlier is None or earlier.reader != self._reader or self._afresh:
                # A failure is not remembered, since its cause may be a setting or a full disk.
                stage(path, self._path(content, self._reader), self._read)
                if _stamp(path) != stamp:
                    return unfinished
                first = earlier or _Export(name, stamp[0], self._reader, self._beginnings(name, stamp[0]))
                self._exports[content] = replace(first, reader=self._reader)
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
            key: each.size for key, each in self._exports.items() if each.name == name and each.size < size
        }
        return [
            content for content, length in shorter.items() if _begins_with(self._logs / name, length, content)
        ]

    def _path(self, content: str, reader: str) -> Path:
        return self._folder / f"{key_of(content, reader)}.parquet"

    def _save(self) -> None:
        exports = {content: asdict(export) for content, export in self._exports.items()}
        with atomic_write(self._ledger) as draft:
            draft.write_text(json.dumps({"readings": exports, "seen": self._seen}, indent=1))


def take_in(
    dataset: Dataset, settings: DataSettings, rebuild: bool
) -> tuple[StoredTable | None, list[Arrival]]:
    """The table of every log that has arrived so far, and how each file in the folder fared.

    They are read as the dataset always is, but for `settings`. With `rebuild`, its reading is decided afresh.
    """
    kept, settings = dataset.reading_file.exists() and not rebuild, absolute(settings)
    saved = from_json(json.loads(dataset.reading_file.read_text())["reading"]) if kept else UNSET
    inbox = Inbox(dataset, settings, saved)

    def table(staged: list[Path]) -> StoredTable:
        side, arrivals = side_contents([], under(settings, saved)), inbox.arrival_of(staged)
        out = dataset.result("table", *staged, arrivals, settings, saved, side, rebuild and time.time_ns())
        return StoredTable.at(out, lambda path: combine(staged, path, settings, saved, arrivals))

    inbox.look(rebuild=rebuild)
    if found := inbox.combine(table):
        _save_reading(dataset, found.reading())
    return found, list(inbox.arrivals.values())


def propose_reading(dataset: Dataset, reading: DataSettings) -> None:
    """That of a run on named logs becomes the dataset's, until its own folder has been read."""
    if not (dataset.folder / "inbox").exists():
        _save_reading(dataset, reading)


def _save_reading(dataset: Dataset, reading: DataSettings) -> None:
    with atomic_write(dataset.reading_file) as draft:
        draft.write_text(json.dumps({"format": 1, "reading": to_json(reading)}, indent=1))


def _current(exports: dict[str, _Export]) -> dict[str, _Export]:
    replaced = {content for export in exports.values() for content in export.replaces}
    return {content: export for content, export in exports.items() if content not in replaced}
