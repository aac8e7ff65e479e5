"""The champion, and the challenger that is trained on from it."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from lfekt.data.stored import StoredTable
from lfekt.errors import LfektError
from lfekt.evaluation.folds import predict
from lfekt.retraining.lineage import Lineage
from lfekt.settings import Overrides, Settings, as_overrides, resolve
from lfekt.training.result import for_warm_start


@dataclass(frozen=True)
class Champion:
    """The current version, fetched into the workspace."""

    version: int
    served: Path  # its bundle
    lineage: Lineage

    @property
    def bundle(self) -> Path:
        """The model as it was judged, which never met the test students."""
        return self.lineage.judged if self.lineage.judged.exists() else self.served

    def score(self, table: StoredTable, device: str) -> pl.DataFrame:
        """The table, flagged with what is new to the champion, and its predictions for what it never saw."""
        from lfekt.training.bundle import Bundle
        from lfekt.training.fitting import threads

        rows = self.lineage.mark_new(table.scan().collect())
        rows = rows.with_columns(fitted=pl.col("student").is_in(self.lineage.fitted_students().implode()))
        histories = rows.filter((pl.col("new_answer") | ~pl.col("fitted")).any().over("student"))
        rows = rows.drop("exercise", "concepts", "start")
        if histories.is_empty():
            return rows.with_columns(champion=pl.lit(None, pl.Float64))
        with threads(1):
            scored = predict(Bundle.load(self.bundle, device), histories).select(
                "student", "order", champion="p"
            )
        return rows.join(scored, on=("student", "order"), how="left", maintain_order="left")


def shape_of(model: str, settings: Settings) -> Overrides:
    """The settings that a challenger inherits."""
    chosen = {key: value for key, value in as_overrides(settings).items() if value is not None}
    return {key: chosen[key] for key in chosen if key.startswith("model.")} | {"models": [model]}


def plan_challenger(
    champion: Champion | None, table: StoredTable, sources: list[Overrides]
) -> tuple[str, Settings, Path | None]:
    """Its model, its settings, and the bundle to start from.

    It has the champion's shape, unless the user asks for another: then it starts afresh.
    """
    from lfekt.training.bundle import Bundle

    inherited = champion.lineage.shape() if champion else {}
    settings, shape = resolve(inherited, *sources), resolve(inherited)
    if settings.split:
        raise LfektError("Retraining cannot use a split file: it would leave out every new student")
    model = shape.models[0] if shape.models[0] in settings.models else settings.models[0]
    if champion is None or (model, settings.model) != (shape.models[0], shape.model):
        return model, settings, None
    if not Bundle.load(champion.bundle).is_shaped_as(model, settings):  # the model's defaults have changed
        return model, settings, None
    new = champion.lineage.mark_new(table.scan().select("student", "exercise").collect())["new_answer"]
    return model, for_warm_start(settings, int(new.sum()) / table.answers), champion.bundle
