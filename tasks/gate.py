"""The champion, its figures on new logs, and the gate that a challenger must pass to replace it."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import polars as pl
from prefect import task

from lfekt.files import PARTIAL_PREFIX, whole
from lfekt.folds import FEATURES, predict
from lfekt.retraining import drift, gate
from lfekt.retraining.lineage import Lineage
from lfekt.settings import as_layer
from lfekt.tasks.reporting import publish, say
from lfekt.tasks.results import Evaluation, Prepared, Table
from lfekt.tasks.tracking import runs, versions
from lfekt.tasks.tracking.versions import Champion, Version
from lfekt.text import columns
from lfekt.workspace import Dataset

_ANSWER = ["student", "order"]


@dataclass(frozen=True)
class Outcome:
    outcome: Literal["promoted", "kept", "unchanged"]
    champion: int | None
    reason: str

    def describe(self, dataset: Dataset) -> str:
        state = f"is version {self.champion}" if self.champion else "is not set"
        return f"models:/{dataset.name}@{versions.ALIAS} {state} ({self.outcome}: {self.reason})"


@task(persist_result=False, name="read the registry")
def read_registry(dataset: Dataset) -> tuple[list[Version], Champion | None]:
    history = versions.history(dataset, settle=True)
    current = next((version for version in history if version.champion), None)
    return history, versions.fetch(dataset, current) if current else None


@task(persist_result=False, name="count new answers")
def share_new(table: Table, champion: Champion) -> float:
    """The share of the table's answers that the champion's table did not hold."""
    pairs = pl.read_parquet(table.path, columns=["student", "exercise"], glob=False)
    return int(champion.lineage.mark_new(pairs)["new_answer"].sum()) / table.answers


@task(persist_result=False, name="score the champion")
def score_champion(dataset: Dataset, table: Table, champion: Champion, device: str) -> Path:
    """The table, flagged with what is new to the champion, and its predictions for what it never saw."""
    out = dataset.result("champion-predictions", table.fingerprint, champion.bundle, suffix=".parquet")
    if not out.exists():
        rows = champion.lineage.mark_new(pl.read_parquet(table.path, glob=False))
        rows = rows.with_columns(fitted=pl.col("student").is_in(champion.lineage.fitted_students().implode()))
        histories = rows.filter((pl.col("new_answer") | ~pl.col("fitted")).any().over("student"))
        if histories.is_empty():
            rows = rows.with_columns(champion=pl.lit(None, pl.Float64))
        else:
            from lfekt.fitting import threads

            with threads(1):  # on a busy machine, torch's threads spend far longer waiting for each other
                predictions = predict(champion.bundle, histories, device=device).select(
                    *_ANSWER, champion="p"
                )
            rows = rows.join(predictions, on=_ANSWER, how="left", maintain_order="left")
        with whole(out) as draft:
            rows.drop("exercise", "concepts", "start").write_parquet(draft)
    return out


@task(persist_result=False, name="measure drift")
def measure_drift(dataset: Dataset, scored: Path, champion: Champion) -> dict[str, float]:
    found = drift.measure(pl.read_parquet(scored, glob=False))
    if not found.new["answers"]:
        return {}
    header = ("", f"known to version {champion.version}", "new")
    for line in columns(header, found.rows()):
        say(line)
    note = "The champion's figures on known answers are from students that it was not fitted on."
    publish(dataset, "drift", note, header, found.rows())
    return {f"drift.{age}.{name}": value for age, side in vars(found).items() for name, value in side.items()}


@task(persist_result=False)
def judge(dataset: Dataset, prepared: Prepared, challenger: Evaluation, scored: Path | None) -> gate.Verdict:
    """Compare on fold 0's test students, less any that the champion was fitted on."""
    rows = pl.scan_parquet(challenger.predictions, glob=False).filter(fold=0).rename({"p": "challenger"})
    features = pl.scan_parquet(prepared.features[0] / FEATURES, glob=False).filter(part="test")
    item_mean = features.select(*_ANSWER, (1 - pl.col("difficulty")).alias("item mean"))
    rows = rows.join(item_mean, on=_ANSWER, maintain_order="left")
    if scored:
        unfitted = pl.scan_parquet(scored, glob=False).filter(~pl.col("fitted"))
        flags = unfitted.select(*_ANSWER, "champion", "new_student", "new_answer")
        rows = rows.join(flags, on=_ANSWER, maintain_order="left")
    verdict = gate.judge(rows.collect())

    header = (
        "group",
        "students",
        "answers",
        "challenger's AUC",
        "against",
        "its AUC",
        "95% interval of the gap",
    )
    shown = [
        (c.group, c.students, c.answers, f"{c.auc:.4f}", c.rival, f"{c.rival_auc:.4f}", c.shown_interval())
        for c in verdict.comparisons
    ]
    publish(
        dataset, "gate", f"{'Promoted' if verdict.promoted else 'Rejected'}: {verdict.reason}", header, shown
    )
    return verdict


@task(persist_result=False)
def register(
    dataset: Dataset,
    prepared: Prepared,
    challenger: Evaluation,
    run: str,
    verdict: gate.Verdict,
    parent: Champion | None,
    figures: dict[str, float],
) -> int:
    """Register the challenger whatever the verdict, so that a user can promote it. Return its version."""
    for each in verdict.comparisons:
        name = f"gate.{each.group}"
        figures = figures | {f"{name}.auc": each.auc, f"{name}.{each.rival}_auc": each.rival_auc}
    runs.add_metrics(dataset, run, figures)

    variant = challenger.variant
    chosen = {key: value for key, value in as_layer(variant.settings).items() if value is not None}
    recipe = {key: chosen[key] for key in chosen if key.startswith("model.")} | {"models": [variant.model]}
    with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=dataset.folder) as scratch:
        folder = Path(scratch)
        versions.save_model(challenger.bundle, folder / "model")
        inherited = parent.lineage if parent else None
        Lineage.write(folder / "lineage", prepared.table.path, prepared.split, recipe, inherited)
        version = versions.register(dataset, run, folder, prepared.table, challenger, verdict)
    versions.history(dataset, settle=True)
    return version
