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
    def write(
        cls, folder: Path, interactions: Path, split: Path, shape: Overrides, parent: "Lineage | None"
    ) -> "Lineage":
        """The lineage of fold 0's model, which was warm-started from `parent` if there is one."""
        folder.mkdir()
        answers = pl.scan_parquet(interactions, glob=False).group_by(_PAIR).agg(known=pl.len())
        answers.sort(_PAIR).sink_parquet(folder / "answers.parquet")
        # Validation students count: they chose the epoch.
        parts = pl.read_parquet(split, glob=False)
        fitted = parts.filter(pl.col("fold") == 0, pl.col("part") != "test")["student"]
        if parent:
            fitted = pl.concat([fitted, parent.fitted_students()])
        fitted.unique().sort().to_frame().write_parquet(folder / "fitted.parquet")
        (folder / "lineage.json").write_text(json.dumps({"format": FORMAT, "recipe": shape}))
        return cls(folder)

    @property
    def judged(self) -> Path:
        """The bundle that passed the gate, if the version's own was then fitted on every student."""
        return self.folder / "judged"

    def shape(self) -> Overrides:
        """The settings that give the model its shape."""
        stored = json.loads((self.folder / "lineage.json").read_text())
        if stored["format"] != FORMAT:
            raise LfektError(
                f"The champion's record has format {stored['format']}; this lfekt reads {FORMAT}"
            )
        return dict(stored["recipe"])

    def fitted_students(self) -> pl.Series:
        """Everyone whose answers shaped the judged model's weights, through any number of warm starts."""
        return pl.read_parquet(self.folder / "fitted.parquet", glob=False)["student"]

    def mark_new(self, interactions: pl.DataFrame) -> pl.DataFrame:
        """Add `new_answer`, `new_student` and `new_exercise`: what this version's table did not hold.

        A late row renumbers a history, so answers are counted by student and exercise, not by `order`.
        """
        known = pl.read_parquet(self.folder / "answers.parquet", glob=False)
        return (
            interactions.join(known, on=_PAIR, how="left", maintain_order="left")
            .with_columns(
                new_answer=pl.int_range(pl.len()).over(_PAIR) >= pl.col("known").fill_null(0),
                new_student=~pl.col("student").is_in(known["student"].unique().implode()),
                new_exercise=~pl.col("exercise").is_in(known["exercise"].unique().implode()),
            )
            .drop("known")
        )
