"""The champion, what it makes of a later table, and the shape that its challenger takes."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from lfekt.data.stored import StoredTable
from lfekt.data.writing import write_table
from lfekt.errors import LfektError
from lfekt.retraining.contest import Contest
from lfekt.retraining.lineage import Lineage
from lfekt.settings import Overrides, Settings, as_overrides, resolve
from lfekt.training.result import FoldResult
from lfekt.workspace import Dataset


@dataclass(frozen=True)
class Champion:
    """A version, fetched into the workspace."""

    version: int
    bundle: Path
    lineage: Lineage

    @property
    def usual_auc(self) -> float:
        """On the validation answers of its last fit from scratch."""
        return FoldResult.of(self.bundle).valid_auc

    def marks(self, dataset: Dataset, table: StoredTable) -> Path:
        """A file of `Lineage.marks` for the table, with the chances `champion` of `Contest`."""
        from lfekt.training.bundle import Bundle

        out = dataset.result("champion-marks", table.fingerprint, self.bundle, suffix=".parquet")
        if not out.exists():
            bundle, rows = Bundle.load(self.bundle), table.scan().collect()
            marks, chances = self.lineage.marks(rows), pl.lit(None, pl.Float64)
            if marks["new"].any():
                chances = pl.lit(Contest(rows.with_columns(marks["new"])).chances_of_champion(bundle))
            write_table(marks.with_columns(champion=chances), out)
        return out

    def expects(self, dataset: Dataset, table: StoredTable) -> pl.Series | None:
        """Those chances, or None if it cannot be loaded."""
        with suppress(LfektError):
            return pl.read_parquet(self.marks(dataset, table), glob=False)["champion"]
        return None


def number_of(champion: Champion | None) -> int | None:
    return champion.version if champion else None


def shape_of(model: str, settings: Settings) -> Overrides:
    """The settings that a challenger inherits."""
    chosen = {key: value for key, value in as_overrides(settings).items() if value is not None}
    return {key: chosen[key] for key in chosen if key.startswith("model.")} | {"models": [model]}


def challenger_of(shape: Overrides, sources: list[Overrides]) -> tuple[str, Settings]:
    """Its model and its settings. It has the champion's `shape`, unless the user asks for another."""
    settings, [inherited] = resolve(shape, *sources), resolve(shape).models
    if settings.split:
        raise LfektError("Retraining cannot use a split file: it would leave out every new student")
    return inherited if inherited in settings.models else settings.models[0], settings
