"""Take in new logs, train on from the champion, and promote the result if it passes the gate."""

from dataclasses import asdict, replace
from typing import Any

from prefect import flow

from lfekt.data.stored import StoredTable
from lfekt.expectations.runner import ValidationFailed
from lfekt.features.splits import TooFewStudents
from lfekt.flows import stages
from lfekt.retraining.champion import plan_challenger
from lfekt.retraining.gate import Outcome
from lfekt.settings import Overrides, resolve
from lfekt.tasks import gate, ingest
from lfekt.tasks.reporting import log, say
from lfekt.tasks.results import Variant
from lfekt.tasks.tracking import runs
from lfekt.workspace import Dataset, Workspace


@flow(name="lfekt", persist_result=False)
def retrain(
    dataset: str | int | None = None, settings: dict[str, Any] | None = None, rebuild: bool = False
) -> dict[str, dict[str, Any]]:
    """Retrain on the logs that have arrived. Return the outcome for each dataset.

    Args:
        dataset: A folder in `logs/`. By default, each of them.
        settings: Nested or dotted keys, such as `{"train.max_epochs": 10}`.
        rebuild: Forget the answers of files that are no longer in the dataset's folder.
    """
    if dataset is None and not Workspace.locate().dataset_names():
        say("There is no dataset in logs/ yet")  # no failure: the schedule runs from the first night
        return {}
    name = None if dataset is None else str(dataset)
    return stages.each_dataset(name, lambda opened: _run(opened, settings, rebuild))


def _run(dataset: Dataset, given: dict[str, Any] | None, rebuild: bool) -> dict[str, Any]:
    sources = stages.given_for(dataset, given)
    try:
        table, set_aside = ingest.take_in(dataset, resolve(*sources).data, rebuild)
    except ingest.NothingToRead as nothing:
        _, champion = gate.read_versions(dataset)
        if champion is None:
            raise
        outcome = Outcome("unchanged", champion.version, str(nothing))
    else:
        outcome = _train(dataset, table, sources)
        if set_aside:
            outcome = replace(outcome, reason=f"{outcome.reason}; set aside: {', '.join(set_aside)}")
    log(outcome.describe(dataset.name))
    return asdict(outcome)


def _train(dataset: Dataset, table: StoredTable, sources: list[Overrides]) -> Outcome:
    history, champion = gate.read_versions(dataset)
    current = champion.version if champion else None
    if judged := [version for version in history if version.data == table.fingerprint]:
        return Outcome("unchanged", current, f"no new answers since version {judged[-1].version}")

    model, settings, warm = plan_challenger(champion, table, sources)
    variant = Variant(model, model, settings)
    stages.check([variant])
    try:
        prepared = stages.prepare(dataset, table, settings, first=1, warm=warm)
    except TooFewStudents:
        serving = "the champion" if champion else "the starter, which needs no training,"
        return Outcome(
            "unchanged", current, f"too few students to judge a model by, so {serving} serves for now"
        )
    except ValidationFailed as failure:
        if champion is None:
            raise
        return Outcome("kept", current, str(failure))
    say(f"Training {model} {f'on from version {current}' if warm else 'afresh'}")
    [challenger] = stages.fit(dataset, prepared, [variant], warm=warm, lasting=False)
    run = runs.track(dataset, prepared, challenger, artifacts=False)
    return stages.challenge(dataset, prepared, challenger, run, warm=warm is not None)
