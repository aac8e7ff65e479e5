"""Sources to staged tables, through one reading."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lfekt.data import formats, raw, reshaping, sidetables, sources
from lfekt.data.erased import NO_ONE, Erased
from lfekt.data.parsing import parse
from lfekt.data.reading import UNSET, from_json, under
from lfekt.data.recognition import Layout, NotALog, format_of, recognise
from lfekt.data.staging import Staged, stop_if_broken
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

_KDD_ENTRY = ["row", "correctfirstattempt"]  # the form for a competitor's predictions


class _Opened(NamedTuple):
    layout: Layout
    separator: str
    name: str
    rows: raw.Rows


@dataclass
class Reader:
    """`given` is the user's word, and `saved` the dataset's reading so far.

    With `strict`, as for a request, a table may lack outcomes but none of its cells may be bad.
    """

    given: DataSettings = UNSET
    saved: DataSettings = UNSET
    strict: bool = False
    erased: Erased = NO_ONE
    passed_over: list[LfektError] = field(default_factory=list)  # why tables were not taken for logs
    _layouts: dict[object, Layout] = field(default_factory=dict)
    _learned: DataSettings = UNSET  # how the files so far spell their dates and numbers

    def files(self, files: Iterable[sources.Source]) -> list[Staged]:
        settings = under(self.given, self.saved)
        side = {Path(path).resolve() for name in formats.SIDE_FILES if (path := getattr(settings, name))}
        logs = (file for file in files if isinstance(file, str) or not side or file.resolve() not in side)
        return self.tables((file, table) for file in logs for table in sources.tables_in(file, settings))

    def tables(self, tables: Iterable[tuple[sources.Source, raw.Raw]]) -> list[Staged]:
        """Those of one layout in a row are parsed together, so that many small files cost little each."""
        opened = (each for file, table in tables for each in self._open(file, table))
        groups = [list(group) for _, group in groupby(opened, lambda each: (id(each.layout), each.separator))]
        staged: dict[int, Staged] = {}
        for last_try in False, True:  # a later file may answer what an earlier one leaves open
            for at in sorted(set(range(len(groups))) - staged.keys()):
                try:
                    staged[at], groups[at] = self._parse(groups[at]), []
                except LfektError:
                    if last_try or len(groups) == 1:
                        raise
        return [staged[at] for at in sorted(staged)]

    def _open(self, file: sources.Source, table: raw.Raw) -> Iterator[_Opened]:
        names = list(map(formats.plain, table.header))
        optional = (
            table.sheet or formats.COMPANIONS.fullmatch(PurePosixPath(table.name).name) or names == _KDD_ENTRY
        )
        with sources.blaming(table.name, self.strict):
            kind = format_of(table, self.given, self.saved)
            table = reshaping.long(table, kind, under(self.given, self.saved))
            if (key := (kind.name, *table.header)) not in self._layouts:
                found: dict[str, Any] = (
                    sidetables.beside(file.parent, kind) if isinstance(file, Path) and kind.beside else {}
                )
                try:
                    self._layouts[key] = recognise(
                        table, kind, self.given, replace(self.saved, **found), not self.strict
                    )
                except NotALog as error:
                    if not optional:
                        raise
                    self.passed_over.append(LfektError(f"{table.name}: {error}"))
                    return
            layout = self._layouts[key]
            wanted = {place for places in layout.places.values() for place in places} - {len(table.header)}
            rows = table.read(sorted(wanted), kind.multiline)
            if isinstance(rows, pl.LazyFrame) and len(first := rows.head(raw.SMALL).collect()) < raw.SMALL:
                rows = first
        if isinstance(rows, pl.DataFrame) and rows.is_empty():
            self.passed_over.append(
                LfektError(f"{table.name}: the log is empty: it has a header and no rows")
            )
        else:
            yield _Opened(layout, table.separator, table.name, rows)

    def _parse(self, group: Sequence[_Opened]) -> Staged:
        names, layout = [each.name for each in group], group[0].layout
        rows = raw.stacked([each.rows for each in group])
        sizes = [
            len(each.rows)
            if isinstance(each.rows, pl.DataFrame)
            else each.rows.select(pl.len()).collect().item()
            for each in group
        ]
        part = pl.Series(np.arange(len(group), dtype=np.uint32).repeat(sizes))
        layout = replace(layout, reading=under(layout.reading, self._learned))
        with sources.blaming(
            names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more", self.strict
        ):
            staged = parse(names, rows, part, layout, group[0].separator, self.strict)
        found = from_json(staged.parts[0].reading)
        self._learned = under(
            self._learned, DataSettings(day_first=found.day_first, decimal_comma=found.decimal_comma)
        )
        stop_if_broken(staged.set_aside, part, names, self.given, self.strict)
        return self.erased.without(staged)
