"""A dataset's interaction table in the workspace, known by its answers."""

import hashlib
import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from lfekt.data import ingest
from lfekt.data.formats import SIDE_FILES
from lfekt.data.reading import from_json, to_json
from lfekt.data.sidetables import companions
from lfekt.data.sources import Source, is_database
from lfekt.files import atomic_write, digest
from lfekt.settings import DataSettings

_ROWS, _SUMMARY = "interactions.parquet", "table.json"


@dataclass(frozen=True)
class StoredTable:
    """Two are equal if they hold the same answers."""

    path: Path = field(compare=False)
    fingerprint: str  # of the answers, whichever files they came in
    answers: int

    @classmethod
    def at(cls, folder: Path, write: Callable[[Path], object]) -> "StoredTable":
        """The table in `folder`, which `write` makes if it is not there yet."""
        if not folder.exists():
            with atomic_write(folder) as draft:
                draft.mkdir()
                write(draft / _ROWS)
                (draft / _SUMMARY).write_text(json.dumps(_summarise(draft / _ROWS)))
        return cls.read(folder)

    @classmethod
    def read(cls, folder: Path) -> "StoredTable":
        return cls(folder / _ROWS, *json.loads((folder / _SUMMARY).read_text()))

    def only(self, students: pl.Expr, folder: Path) -> "StoredTable":
        about = {ingest.METADATA_KEY: pl.read_parquet_metadata(self.path)[ingest.METADATA_KEY]}
        return self.at(folder, lambda path: self.scan().filter(students).sink_parquet(path, metadata=about))

    def scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path, glob=False)

    def reading(self) -> DataSettings:
        return from_json(ingest.read_report(self.path).reading)

    def about(self) -> dict[str, Any]:
        """As `Log.about`."""
        return {"concept_names": ingest.read_concept_names(self.path), "reading": to_json(self.reading())}

    def lines(self) -> list[str]:
        aside = ingest.set_aside_path(self.path)
        return ingest.read_report(self.path).lines() + [f"Rows set aside: {aside}"] * aside.exists()


def contents(files: Sequence[Source], settings: DataSettings) -> list[tuple[str, str]]:
    """What a table is made from, to know it by. A database cannot be known without reading it."""
    side = [Path(path).expanduser() for name in SIDE_FILES if (path := getattr(settings, name))]
    side += [
        each
        for folder in {file.parent for file in files if isinstance(file, Path)}
        for each in companions(folder)
    ]
    return [
        (file.name, digest(file))
        if isinstance(file, Path) and file.is_file() and not is_database(file)
        else ("", uuid.uuid4().hex)
        for file in (*files, *side)
    ]


def _summarise(path: Path) -> tuple[str, int]:
    """The table's fingerprint and height. Text is hashed, since Parquet's bytes depend on the writer."""
    content = hashlib.sha256(json.dumps(ingest.read_concept_names(path), sort_keys=True).encode())
    answers = 0
    rows = pl.scan_parquet(path, glob=False).with_columns(
        pl.col("concepts").list.join("\x1f"), pl.col(pl.Datetime("us", "UTC")).dt.epoch("us")
    )
    for batch in rows.collect_batches():
        content.update(batch.write_csv(include_header=False).encode())
        answers += batch.height
    return content.hexdigest()[:20], answers
