"""The stretches of a DAG that the flows share. Call them inside a flow, and inside `opened`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from prefect.context import TagsContext
from prefect.runtime import flow_run

from lfekt.data.stored import StoredTable
from lfekt.errors import LfektError
from lfekt.expectations.runner import Validation
from lfekt.retraining.gate import Outcome, Verdict
from lfekt.servers import liveness
from lfekt.settings import Overrides, Settings, read_file
from lfekt.tasks import featurize, gate, ingest, placement, train, validate
from lfekt.tasks.reporting import say
from lfekt.tasks.results import Evaluation, Prepared, Variant
from lfekt.tasks.tracking import runs
from lfekt.workspace import Dataset, Workspace, name_after

Result = TypeVar("Result")


@contextmanager
def opened(name: str) -> Iterator[Dataset]:
    """A dataset that this flow run alone may write."""
    dataset = Workspace.locate().dataset(name)
    liveness.announce(dataset.workspace.create(), flow_run.id)
    # A task that inherited the run's tags would have to ask the server for a slot.
    with dataset.writing(say), TagsContext(current_tags=set()):
        yield dataset


def each_dataset(name: str | None, work: Callable[[Dataset], Result]) -> dict[str, Result]:
    """Do `work` on one dataset, or on each in `logs/`. One that fails does not hold up the others."""
    workspace = Workspace.locate()
    names = workspace.dataset_names() if name is None else [name]
    if not names:
        raise LfektError(f"There is no dataset in {workspace.logs}: put logs in a folder there")
    results, failures = {}, {}
    for each in names:
        try:
            with opened(each) as dataset:
                results[each] = work(dataset)
        except Exception as error:
            if len(names) == 1:
                raise
            say(f"{each} failed: {error}")
            failures[each] = error
    if failures:
        causes = "; ".join(f"{each}: {error}" for each, error in failures.items())
        raise LfektError(
            f"{len(failures)} of {len(names)} datasets failed. {causes}"
        ) from failures.popitem()[1]
    return results


def on_logs(
    logs: list[str] | None, name: str | int | None, work: Callable[[Dataset, list[str]], Result]
) -> dict[str, Result]:
    """`each_dataset`, where logs that are named make one dataset."""
    paths = list(logs or ())
    named = str(name) if name is not None else name_after(paths[0]) if paths else None
    return each_dataset(named, lambda dataset: work(dataset, paths))


def read(dataset: Dataset, logs: list[str], settings: Settings) -> StoredTable:
    return ingest.ingest(dataset, logs, settings.data) if logs else ingest.take_in(dataset, settings.data)[0]


def check(variants: Sequence[Variant]) -> None:
    """Refuse an unknown model, option, device or backend before any long work."""
    from lfekt.kernels.backends import choose_device, choose_kernels
    from lfekt.models.registry import configure

    for variant in variants:
        configure(variant.model, variant.settings)
        if not variant.settings.run.dask:
            choose_kernels(variant.settings.train.backend, choose_device(variant.settings.device))


def screen(dataset: Dataset, table: StoredTable) -> list[Validation]:
    return [validate.validate_interactions(dataset, table), validate.screen_for_leaks(dataset, table)]


def prepare(
    dataset: Dataset,
    table: StoredTable,
    settings: Settings,
    *,
    first: int | None = None,
    warm: Path | None = None,
) -> Prepared:
    """Validate, split, featurize and validate again: every fold, or the `first` few."""
    checks = screen(dataset, table)
    if any(check.failure for check in checks):
        validate.conclude(dataset, checks)
    split, folds = featurize.split(dataset, table, settings)
    features = []
    for fold in range(folds)[:first]:
        features.append(featurize.featurize(dataset, table, split, fold, warm))
        checks.append(validate.validate_features(dataset, features[-1], fold))
    return Prepared(table, split, features, validate.conclude(dataset, checks))


def fit(
    dataset: Dataset,
    prepared: Prepared,
    variants: Sequence[Variant],
    *,
    warm: Path | None = None,
    lasting: bool = True,
) -> list[Evaluation]:
    """Train every fold of every variant, side by side, and score them. Finished folds are reused.

    The first variant's `run` and `device` place them all. Results are pruned unless `lasting`.
    """
    plans = [
        [train.plan(dataset, variant, *fold, warm, lasting) for fold in enumerate(prepared.features)]
        for variant in variants
    ]
    jobs = {job.bundle: job for plan in plans for job in plan}  # two variants may be one and the same
    if left := [{"job": job} for job in jobs.values() if not job.done]:
        placement.side_by_side(train.train, left, variants[0].settings, prepared.table.answers * len(left))
    if len(left) < len(jobs):
        say(f"{len(jobs) - len(left)} of {len(jobs)} folds are reused: same data, same settings")
    return [
        train.evaluate(dataset, variant, plan, lasting) for variant, plan in zip(variants, plans, strict=True)
    ]


def challenge(
    dataset: Dataset, prepared: Prepared, challenger: Evaluation, run: str, warm: bool = False
) -> Outcome:
    """Measure drift, put fold 0's model before the gate, and register it with its verdict.

    One that passes is first fitted again, on every student.
    """
    history, champion = gate.read_versions(dataset)
    current = champion.version if champion else None
    if known := [version for version in history if version.bundle_key == challenger.bundle.name]:
        return Outcome("unchanged", current, f"this model is version {known[0].version}")
    scored, drift, device = None, {}, challenger.variant.settings.device
    try:
        if champion:
            scored = gate.score_champion(dataset, prepared.table, champion, device)
            drift = gate.measure_drift(dataset, scored, champion)
    except LfektError as error:  # such as a user's own model whose file is gone: this run's results stand
        verdict = Verdict(False, f"the champion cannot be scored: {error}")
    else:
        verdict = gate.judge(dataset, prepared, challenger, scored)
    runs.add_metrics(dataset, run, drift | verdict.figures())
    parent = champion if warm else None
    served = gate.complete(dataset, prepared, challenger, parent) if verdict.promoted else challenger.bundle
    version = gate.register(dataset, prepared, challenger, served, run, verdict, parent)
    if verdict.promoted:
        return Outcome("promoted", version, verdict.reason)
    return Outcome("kept", current, f"version {version} is rejected: {verdict.reason}")


def given_for(dataset: Dataset, given: Mapping[str, Any] | None) -> list[Overrides]:
    """The user's settings: `logs/DATASET.toml`, then those of this run."""
    own = dataset.settings_file
    if own.exists():
        say(f"Settings from {own}")
    return [read_file(own) if own.exists() else {}, dict(given or {})]
