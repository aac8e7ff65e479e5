"""The champion, its figures on new logs, and the gate that a challenger must pass to replace it."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from prefect import task

from lfekt.data.stored import StoredTable
from lfekt.data.writing import write_table
from lfekt.evaluation import folds
from lfekt.features.splits import PARTS, answers_in
from lfekt.files import PARTIAL_PREFIX
from lfekt.retraining import drift, gate
from lfekt.retraining.champion import Champion, shape_of
from lfekt.retraining.lineage import Lineage
from lfekt.tasks.reporting import prefixed, publish, say
from lfekt.tasks.results import Evaluation, Prepared
from lfekt.tasks.tracking import versions
from lfekt.text import columns
from lfekt.workspace import Dataset


@task(persist_result=False, name="read the versions")
def read_versions(dataset: Dataset) -> tuple[list[versions.Version], Champion | None]:
    history = versions.history(dataset, settle=True)
    current = next((version for version in history if version.champion), None)
    return history, versions.fetch(dataset, current) if current else None


@task(persist_result=False, name="score the champion")
def score_champion(dataset: Dataset, table: StoredTable, champion: Champion, device: str) -> Path:
    out = dataset.result("champion-predictions", table.fingerprint, champion.bundle, suffix=".parquet")
    if not out.exists():
        write_table(champion.score(table, device), out)
    return out


@task(persist_result=False, name="measure drift")
def measure_drift(dataset: Dataset, scored: Path, champion: Champion) -> dict[str, float]:
    found = drift.measure(pl.read_parquet(scored, glob=False))
    if not found.new["answers"]:
        return {}
    header = ("", f"known to version {champion.version}", "new")
    say(*columns(header, found.rows()))
    note = "The champion's figures on known answers are from students that it was not fitted on."
    publish(dataset, "drift", note, header, found.rows())
    return found.figures()


@task(persist_result=False)
def judge(dataset: Dataset, prepared: Prepared, challenger: Evaluation, scored: Path | None) -> gate.Verdict:
    verdict = gate.judge(
        gate.held_out_answers(folds.Fold.load(prepared.features[0]), challenger.predictions, scored)
    )
    note = f"{'Promoted' if verdict.promoted else 'Rejected'}: {verdict.reason}"
    publish(dataset, "gate", note, gate.HEADER, [each.row() for each in verdict.comparisons])
    return verdict


@task(persist_result=False, name="train on every student")
def complete(dataset: Dataset, prepared: Prepared, challenger: Evaluation, parent: Champion | None) -> Path:
    from lfekt.training.bundle import Bundle

    start, variant = parent.served if parent else None, challenger.variant
    out = dataset.result("complete-bundle", challenger.bundle, start)
    checkpoint = dataset.result("checkpoint", out, suffix=".safetensors")
    if not out.exists():
        table = answers_in(prepared.table.scan(), pl.read_parquet(prepared.split, glob=False), 0, *PARTS)
        judged, warm = Bundle.load(challenger.bundle), Bundle.load(start) if start else None
        progress = prefixed(f"{variant.name} on every student")
        folds.complete(judged, table, variant.settings, warm, checkpoint=checkpoint, progress=progress).save(
            out
        )
    checkpoint.unlink(missing_ok=True)
    return out


@task(persist_result=False)
def register(
    dataset: Dataset,
    prepared: Prepared,
    challenger: Evaluation,
    served: Path,
    run: str,
    verdict: gate.Verdict,
    parent: Champion | None,
) -> int:
    """Register the challenger whatever the verdict, so that a user can promote it. Return its version."""
    from lfekt.serving import pyfunc

    shape = shape_of(challenger.variant.model, challenger.variant.settings)
    with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=dataset.folder) as scratch:
        pyfunc.save(served, Path(scratch, "model"))
        earlier = parent.lineage if parent else None
        lineage = Lineage.write(Path(scratch, "lineage"), prepared.table.path, prepared.split, shape, earlier)
        if served != challenger.bundle:
            shutil.copytree(challenger.bundle, lineage.judged)
        version = versions.register(dataset, run, Path(scratch), prepared.table, challenger, verdict)
    versions.history(dataset, settle=True)
    return version
