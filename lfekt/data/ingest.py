"""Raw logs to the interaction table.

Each file is staged on its own: parsed, with the log's own order keys and answer ids. Staged files are
then combined: rows are merged into answers, and answers ordered into histories.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from lfekt.data import sources, staging
from lfekt.data.combining import Log, combined
from lfekt.data.parsing import parse
from lfekt.data.raw import from_frame
from lfekt.data.report import Report
from lfekt.data.staging import Staged
from lfekt.data.writing import write_table
from lfekt.errors import LfektError
from lfekt.files import atomic_write
from lfekt.settings import DataSettings

VERSION = 1
METADATA_KEY = "lfekt.log"
DEFAULTS = DataSettings()


def read_log(source: Any, settings: DataSettings = DEFAULTS) -> Log:
    """Read a file, a folder, a list of either, or a Polars or pandas frame."""
    if hasattr(source, "collect_schema") or hasattr(source, "iloc"):
        with sources.blaming("the frame"):
            tables = [parse(from_frame("frame", source, settings), settings)]
    else:
        tables = [table for path in sources.log_files(_listed(source)) for table in _staged(path, settings)]
    return combined(tables, settings)


def ingest(logs: str | Path | Sequence[str | Path], out: Path, settings: DataSettings = DEFAULTS) -> Report:
    """Write the interaction table to `out`, and any rows that were set aside to `set_aside_path(out)`."""
    files = sources.log_files(_listed(logs))
    if out.exists() and any(out.samefile(path) for path in files):
        raise LfektError(f"{out} is one of the logs; write the table somewhere else")
    if out.is_dir():
        raise LfektError(f"{out} is a folder; name a file for the table")
    return _write(read_log(files, settings), out)


def stage(path: Path, out: Path, settings: DataSettings = DEFAULTS) -> int:
    """Parse one file for `combine`, and count its readable rows. A broken file raises LfektError."""
    tables = _staged(sources.log_files([path])[0], settings)
    with atomic_write(out) as draft:
        staging.write(tables, draft)
    return sum(table.rows.select(pl.len()).collect().item() for table in tables)


def combine(staged: Iterable[Path], out: Path, settings: DataSettings = DEFAULTS) -> Report:
    """Write what `ingest` would for the staged files. Give them oldest first: ties keep that order."""
    tables = []
    for path in staged:
        with sources.blaming(path.name):
            tables += staging.load(path)
    return _write(combined(tables, settings), out)


def set_aside_path(table: Path) -> Path:
    return table.with_suffix(".set-aside.csv")


def read_report(table: Path) -> Report:
    return Report(**_about(table)["report"])


def read_concept_names(table: Path) -> dict[str, str]:
    return dict(_about(table)["concept_names"])


def _about(table: Path) -> Any:
    with sources.blaming(str(table)):
        about = json.loads(pl.read_parquet_metadata(table).get(METADATA_KEY, "{}"))
        if about.get("version") != VERSION:
            raise LfektError("is not a table written by this version of lfekt")
    return about


def _listed(logs: Any) -> list[str | Path]:
    return [Path(logs)] if isinstance(logs, str | os.PathLike) else list(logs)


def _staged(path: Path, settings: DataSettings) -> list[Staged]:
    tables = []
    for raw in sources.from_file(path, settings):
        with sources.blaming(raw.name):
            tables.append(parse(raw, settings))
    return tables


def _write(log: Log, out: Path) -> Report:
    about = {"version": VERSION, "report": asdict(log.report), "concept_names": log.concept_names}
    with atomic_write(out) as draft:
        log.table.write_parquet(draft, metadata={METADATA_KEY: json.dumps(about)}, row_group_size=500_000)
        if log.set_aside.is_empty():
            set_aside_path(out).unlink(missing_ok=True)
        else:
            write_table(log.set_aside, set_aside_path(out))
    return log.report
