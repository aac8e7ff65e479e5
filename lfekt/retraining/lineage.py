"""What a model version has seen. It is stored beside the version, and is no part of the served model."""

import json
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from lfekt.errors import LfektError
from lfekt.settings import Overrides

FORMAT = 1
_PAIR = ["student", "exercise"]


@dataclass(frozen=True)
class Lineage:
    folder: Path

    @classmethod
    def write(cls, folder: Path, interactions: pl.LazyFrame, shape: Overrides) -> "Lineage":
        folder.mkdir()
        interactions.group_by(_PAIR).agg(known=pl.len()).sort(_PAIR).sink_parquet(folder / "answers.parquet")
        (folder / "lineage.json").write_text(json.dumps({"format": FORMAT, "recipe": shape}))
        return cls(folder)

    def shape(self) -> Overrides:
        """The settings that give the model its shape."""
        stored = json.loads((self.folder / "lineage.json").read_text())
        if stored["format"] != FORMAT:
            raise LfektError(
                f"The champion's record has format {stored['format']}; this lfekt reads {FORMAT}"
            )
        return dict(stored["recipe"])

    def marks(self, interactions: pl.DataFrame) -> pl.DataFrame:
        """`new` and `new_exercise`, for each answer: what this version's table did not hold.

        A late row renumbers a history, so answers are counted by student and exercise, not by `order`.
        """
        known = pl.read_parquet(self.folder / "answers.parquet", glob=False)
        return (
            interactions.select(_PAIR)
            .join(known, on=_PAIR, how="left", maintain_order="left")
            .select(
                new=pl.int_range(pl.len()).over(_PAIR) >= pl.col("known").fill_null(0),
                new_exercise=~pl.col("exercise").is_in(known["exercise"].unique().implode()),
            )
        )
