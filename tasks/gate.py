"""The champion, its figures on new logs, and the gate that a challenger must pass to replace it."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import polars as pl
from prefect import task

from lfekt.data.stored import StoredTable
from lfekt.evaluation import folds, items
from lfekt.files import PARTIAL_PREFIX
from lfekt.retraining import drift, gate
from lfekt.retraining.champion import Champion, shape_of
from lfekt.retraining.contest import Contest, can_go_on
from lfekt.retraining.lineage import Lineage
from lfekt.settings import resolve
from lfekt.tasks import train as training
from lfekt.tasks.reporting import publish, say
from lfekt.tasks.results import Evaluation, Prepared, Variant
from lfekt.tasks.tracking import versions
from lfekt.text import columns
from lfekt.training import checksum
from lfekt.workspace import Dataset

if TYPE_CHECKING:
    from lfekt.training.bundle import Bundle


@dataclass(frozen=True)
class Challenge:
    dataset: Dataset
    table: StoredTable
    variant: Variant
    champion: Champion | None = None
    marks: Path | None = None  # `Champion.marks`, if the champion has new answers to be judged on

    @property
    def key(self) -> str:
        return self.result("challenger").name

    def result(self, stage: str, *inputs: object) -> Path:
        return self.dataset.result(stage, self.table.fingerprint, *training.inputs_of(self.variant), *inputs)

    def contest(self) -> Contest:
        marks = pl.read_parquet(self.marks, glob=False) if self.marks else [pl.lit(True).alias("new")]
        return Contest(self.table.scan().collect().with_columns(*marks), self.table.about())

    def start(self) -> "Bundle | None":
        """The champion, if a retrain can go on from its weights."""
        from lfekt.training.bundle import Bundle

        if not (self.champion and self.marks):
            return None
        bundle, variant = Bundle.load(self.champion.bundle), self.variant
        same_reading = bundle.notes.get("reading") == self.table.about()["reading"]
        return (
            bundle
            if same_reading and can_go_on(bundle, variant.model, variant.settings, self.table.answers)
            else None
        )


@task(persist_result=False, name="read the versions")
def read_versions(dataset: Dataset) -> tuple[list[versions.Version], Champion | None]:
    """A barred or damaged champion gives way to the last that is neither, or has no say in the gate."""
    history = versions.history(dataset, settle=True)
    current = next((version for version in history if version.champion), None)
    for version in (
        [current, *(each for each in reversed(history) if each.verdict == "promoted")] if current else []
    ):
        if not version.barred and checksum.holds((found := versions.fetch(dataset, version)).bundle):
            if version != current:
                versions.set_champion(dataset, version.version)
            return history, found
        history = [
            replace(each, barred=each.barred or versions.DAMAGED) if each == version else each
            for each in history
        ]
    return history, None


@task(persist_result=False, name="score the champion")
def score_champion(
    dataset: Dataset, table: StoredTable, champion: Champion
) -> tuple[Path | None, dict[str, float]]:
    """Its marks and the figures of drift, if any answer is new to it."""
    marks = champion.marks(dataset, table)
    found = drift.measure(
        table.scan().collect().hstack(pl.read_parquet(marks, glob=False)), champion.usual_auc
    )
    if not found.new["answers"]:
        return None, {}
    header = ("", f"known to version {champion.version}", "new")
    say(*columns(header, found.rows()))
    note = "The champion's AUC on known answers is from validation."
    publish(dataset, "drift", note, header, found.rows())
    versions.tag(dataset, champion.version, found.served())
    return marks, found.figures()


@task(persist_result=False, name="featurize the past")
def featurize(challenge: Challenge) -> Path:
    out = challenge.result("features", challenge.marks)
    if not out.exists():
        challenge.contest().fold(challenge.start()).save(out)
    return out


@task(persist_result=False, name="train the challenger")
def train(challenge: Challenge, features: Path) -> Path:
    out, variant, start = challenge.result("bundle", features), challenge.variant, challenge.start()
    say(f"Training {variant.model} {'on from the champion' if start else 'afresh'}")
    with training.resumable(challenge.dataset, out, variant.name) as options:
        if not out.exists():
            fold = folds.Fold.load(features)
            challenge.contest().challenger(fold, variant.model, variant.settings, start, **options).save(out)
    return out


@task(persist_result=False, task_run_name="train {what}")
def refit(challenge: Challenge, judged: Path, what: str, *, past: bool = False) -> Path:
    """The fit that gave `judged`, on every answer or on the contest's past."""
    from lfekt.training.bundle import Bundle
    from lfekt.training.result import FoldResult

    out, variant = challenge.result("bundle", judged, past and (challenge.marks or True)), challenge.variant
    with training.resumable(challenge.dataset, out, f"{variant.name} {what}") as options:
        if not out.exists():
            contest, start = challenge.contest(), challenge.start() if FoldResult.of(judged).warm else None
            table = contest.past if past else contest.table
            bundle = folds.complete(Bundle.load(judged), table, variant.settings, start, **options)
            bundle.notes["flagged"] = [] if past else list(items.flagged(table))
            bundle.save(out)
    return out


@task(persist_result=False, name="train the champion's stand-in")
def stand_in(challenge: Challenge, champion: Champion) -> Path:
    """A champion that knows every answer is represented by its model, fitted again without the latest."""
    settings = resolve(champion.lineage.shape(), {"device": challenge.variant.settings.device})
    out = challenge.dataset.result("bundle", challenge.table.fingerprint, champion.bundle)
    with training.resumable(challenge.dataset, out, f"stand-in for version {champion.version}") as options:
        if not out.exists():
            challenge.contest().fold(None).fit(settings.models[0], settings, **options).save(out)
    return out


@task(persist_result=False, name="judge on the latest answers")
def judge(
    challenge: Challenge, challenger: Path, stand_in: Path | None = None
) -> tuple[gate.Verdict, str | None]:
    """Also why the winner is drifting, if it is."""
    from lfekt.training.bundle import Bundle

    contest, champion = challenge.contest(), challenge.champion
    rival = contest.chances(Bundle.load(stand_in), contest.held_out) if stand_in else None
    rows = contest.rows(Bundle.load(challenger), contest.table.get_column("champion", default=rival))
    verdict = _published(challenge.dataset, gate.judge(rows, fresher=not stand_in))
    if not (champion and challenge.marks):
        return verdict, None
    winner = "challenger" if verdict.promoted else "champion"
    return verdict, drift.worry(rows["correct"], rows[winner], champion.usual_auc)


@task(persist_result=False, name="judge on the test students")
def judge_first(dataset: Dataset, prepared: Prepared, challenger: Evaluation) -> gate.Verdict:
    """With no champion to compare it with, fold 0's model need not be fitted again."""
    rows = pl.read_parquet(challenger.predictions, glob=False).filter(fold=0).rename({"p": "challenger"})
    taught = folds.Fold.load(prepared.features[0]).features["train"].select("exercise", "correct").collect()
    return _published(dataset, gate.judge(gate.with_item_mean(rows, taught)))


def _published(dataset: Dataset, verdict: gate.Verdict) -> gate.Verdict:
    note = f"{'Promoted' if verdict.promoted else 'Rejected'}: {verdict.reason}"
    publish(dataset, "gate", note, gate.HEADER, verdict.rows())
    return verdict


@task(persist_result=False)
def register(challenge: Challenge, bundle: Path, run: str, verdict: gate.Verdict) -> int:
    """Register the challenger whatever the verdict, so that a user can promote it. Return its version."""
    from lfekt.serving import pyfunc

    dataset, table, variant = challenge.dataset, challenge.table, challenge.variant
    about = {"model": variant.model, "data": table.fingerprint, "interactions": table.answers}
    with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=dataset.folder) as scratch:
        pyfunc.save(bundle, Path(scratch, "model"))
        Lineage.write(Path(scratch, "lineage"), table.scan(), shape_of(variant.model, variant.settings))
        version = versions.register(dataset, run, Path(scratch), about | {"bundle": challenge.key}, verdict)
    versions.history(dataset, settle=True)
    return version
