"""Take in new logs, train a challenger, promote it if it passes the gate, and tell someone of any fault."""

from dataclasses import asdict, replace
from typing import Any

from prefect import flow
from prefect.runtime import deployment
from prefect.states import Completed, Failed

from lfekt.data.stored import StoredTable
from lfekt.errors import LfektError
from lfekt.expectations.runner import ValidationFailed
from lfekt.flows import challenges, stages
from lfekt.retraining.alerts import Alert, Outcome, Watch
from lfekt.retraining.champion import Champion, challenger_of, number_of
from lfekt.retraining.contest import FEWEST
from lfekt.retraining.inbox import Intake
from lfekt.settings import Overrides, Settings, resolve
from lfekt.tasks import alert, erase, gate, ingest, validate
from lfekt.tasks.reporting import log, say
from lfekt.tasks.results import Variant
from lfekt.tasks.tracking import versions
from lfekt.workspace import Dataset, Workspace

ATTENTION = "NeedsAttention"  # the state of a run that raised an alert


@flow(name="lfekt", persist_result=False)
def retrain(
    dataset: str | int | None = None, settings: dict[str, Any] | None = None, rebuild: bool = False
) -> Any:
    """Retrain on the logs that have arrived. Return the outcome for each dataset.

    Args:
        dataset: A folder in `logs/`. By default, each of them.
        settings: Nested or dotted keys, such as `{"train.max_epochs": 10}`.
        rebuild: Decide afresh how the logs are read, and read them all again.
    """
    if dataset is None and not Workspace.locate().dataset_names():
        say("There is no dataset in logs/ yet")  # no failure: the schedule runs from the first night
        return {}
    name = None if dataset is None else str(dataset)
    outcomes = stages.each_dataset(name, lambda opened: _watched(opened, settings, rebuild))
    result = {name: asdict(outcome) for name, outcome in outcomes.items()}
    if told := [f"{name}: {each.text}" for name, outcome in outcomes.items() for each in outcome.alerts]:
        if deployment.id:
            return Failed(name=ATTENTION, message=". ".join(told))
        return Completed(name=ATTENTION, message=". ".join(told), data=result)  # a caller gets its result
    return result


def _watched(dataset: Dataset, given: dict[str, Any] | None, rebuild: bool) -> Outcome:
    watch = Watch.of(dataset)
    if watch.running:
        alert.tell(
            dataset, watch.notify, [Alert("failed", "the last retrain was cut short, and this one goes on")]
        )
    try:
        sources = stages.given_for(dataset, given)
        settings = resolve(*sources)
        watch.running, watch.notify = True, settings.retrain.notify
        watch.save(dataset)
        outcome = _night(dataset, sources, settings, rebuild, watch)
    except Exception:
        alert.tell(dataset, watch.notify, [Alert("failed", "the retrain failed, and any champion stays")])
        replace(watch, running=False).save(dataset)
        raise
    alerts = watch.untold(outcome.alerts) + alert.check(watch.notify)
    if alert.tell(dataset, watch.notify, alerts):
        watch.told = [each.key for each in outcome.alerts if each.key]
    replace(watch, running=False).save(dataset)
    log(outcome.describe(dataset.name))
    return replace(outcome, alerts=alerts)


def _night(
    dataset: Dataset, sources: list[Overrides], settings: Settings, rebuild: bool, watch: Watch
) -> Outcome:
    with erase.erasing(dataset) as named:
        history, champion = gate.read_versions(dataset)
        serving = next((version for version in history if version.champion), None)
        intake = ingest.take_in(dataset, settings.data, rebuild, champion)
        alerts = [
            Alert("set aside", f"{file.name} is set aside: `lfekt files` says why", file.content)
            for file in intake.set_aside
        ]
        if table := intake.table or named:
            shape = versions.fetch(dataset, serving).lineage.shape() if serving else {}
            outcome = _train(dataset, table, history, champion, *challenger_of(shape, sources))
        elif history or intake.known or watch.untold(alerts):
            outcome = Outcome("unchanged", number_of(champion), ingest.nothing_in(dataset, intake))
        else:
            raise LfektError(ingest.nothing_in(dataset, intake))
        if serving and serving.barred:
            outcome = _replacing(dataset, serving, outcome)
        versions.prune(dataset, settings.retrain.keep_versions)
    alerts += outcome.alerts + watch.stale(table.fingerprint if table else "", settings.retrain.stale_days)
    return _with_files(replace(outcome, answers=table.answers if table else 0, alerts=alerts), intake)


def _with_files(outcome: Outcome, intake: Intake) -> Outcome:
    names = [file.name for file in intake.set_aside]
    reason = outcome.reason + f"; set aside: {', '.join(names)}" * bool(names and intake.table)
    return replace(outcome, reason=reason, set_aside=names)


def _replacing(dataset: Dataset, barred: versions.Version, outcome: Outcome) -> Outcome:
    """It has served until now, so that the alias never lacked a model."""
    why = f"version {barred.version} is replaced, since {barred.barred}; {outcome.reason}"
    if barred.barred == versions.DAMAGED:
        outcome = replace(
            outcome, alerts=[*outcome.alerts, Alert("damaged", f"version {barred.version} was damaged")]
        )
    if outcome.champion:
        return replace(outcome, outcome="promoted", reason=why)
    versions.set_champion(dataset, None)
    lost = Alert("no champion", f"version {barred.version} had to go, and no model could take its place")
    return replace(outcome, reason=why, alerts=[*outcome.alerts, lost])


def _train(
    dataset: Dataset,
    table: StoredTable,
    history: list[versions.Version],
    champion: Champion | None,
    model: str,
    settings: Settings,
) -> Outcome:
    current = number_of(champion)
    if judged := [version for version in history if version.data == table.fingerprint and not version.barred]:
        validate.write_page(dataset, table, validate.of_table(dataset, table))
        return Outcome("unchanged", current, f"no new answers since version {judged[-1].version}")
    if table.answers < FEWEST:
        serving = "the champion" if champion else "the starter, which needs no training,"
        return Outcome(
            "unchanged", current, f"too few answers to judge a model by, so {serving} serves for now"
        )
    stages.check([variant := Variant(model, model, settings)])
    try:
        return challenges.by_time(gate.Challenge(dataset, table, variant, champion))
    except ValidationFailed as failure:
        if not history:
            raise
        failed = Alert("failed", "the dataset fails validation: mend it by a setting, or by `lfekt withdraw`")
        return Outcome("kept", current, str(failure), alerts=[failed])
