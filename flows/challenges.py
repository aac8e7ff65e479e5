"""The two ways before the gate: a retrain's challenger, and the best model of a run's folds."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from lfekt.errors import LfektError
from lfekt.flows import stages
from lfekt.retraining.alerts import Alert, Outcome
from lfekt.retraining.champion import number_of
from lfekt.retraining.gate import Verdict
from lfekt.tasks import gate, validate
from lfekt.tasks.gate import Challenge
from lfekt.tasks.results import Evaluation, Prepared
from lfekt.tasks.tracking import runs, versions
from lfekt.workspace import Dataset


def by_time(challenge: Challenge) -> Outcome:
    """If answers have only been corrected or taken out, the champion is out of date and is no rival."""
    dataset = challenge.dataset
    checks = stages.screen(dataset, challenge.table)
    challenge, drift = _with_champion_scored(challenge)
    features = gate.featurize(challenge)
    page = validate.conclude(
        dataset, challenge.table, [*checks, validate.validate_features(dataset, features, None)]
    )
    challenger = gate.train(challenge, features)
    verdict, worry = gate.judge(challenge, challenger)
    scores = verdict.scores.get("challenger", {})
    run = runs.track_challenger(dataset, challenge.table, challenge.variant, challenger, page, scores)
    outcome = _conclude(challenge, challenger, run, verdict, drift)
    return replace(outcome, alerts=[Alert("drift", f"the champion is drifting: {worry}")] if worry else [])


def from_folds(dataset: Dataset, prepared: Prepared, best: Evaluation, run: str) -> Outcome:
    """Its folds have met some of every period's answers, so it is fitted again without the latest."""
    history, champion = gate.read_versions(dataset)
    table, used = prepared.table, pl.read_parquet(prepared.split, glob=False)["student"].unique()
    if best.variant.settings.split:
        table = table.only(pl.col("student").is_in(used.implode()), dataset.result("table", prepared.split))
    challenge = Challenge(dataset, table, best.variant, champion)
    if known := [
        version for version in history if version.bundle_key == challenge.key and not version.barred
    ]:
        reason = f"version {known[0].version} has these answers and settings"
        return Outcome("unchanged", number_of(champion), reason)
    try:
        challenge, drift = _with_champion_scored(challenge)
    except LfektError as error:  # such as a user's own model whose file is gone: this run's results stand
        return _conclude(
            challenge, best.bundle, run, Verdict(False, f"the champion cannot be scored: {error}"), {}
        )
    if challenge.champion:
        stand_in = None if challenge.marks else gate.stand_in(challenge, challenge.champion)
        verdict, _ = gate.judge(
            challenge, gate.refit(challenge, best.bundle, "for the gate", past=True), stand_in
        )
    else:
        verdict = gate.judge_first(dataset, prepared, best)
    outcome = _conclude(challenge, best.bundle, run, verdict, drift)
    versions.prune(dataset, best.variant.settings.retrain.keep_versions)
    return outcome


def _with_champion_scored(challenge: Challenge) -> tuple[Challenge, dict[str, float]]:
    if challenge.champion is None:
        return challenge, {}
    marks, drift = gate.score_champion(challenge.dataset, challenge.table, challenge.champion)
    return replace(challenge, marks=marks), drift


def _conclude(
    challenge: Challenge, judged: Path, run: str, verdict: Verdict, drift: dict[str, float]
) -> Outcome:
    runs.add_metrics(challenge.dataset, run, drift | verdict.figures())
    served = gate.refit(challenge, judged, "on every answer") if verdict.promoted else judged
    version = gate.register(challenge, served, run, verdict)
    if verdict.promoted:
        return Outcome("promoted", version, verdict.reason)
    current = number_of(challenge.champion)
    return Outcome("kept", current, f"version {version} is rejected: {verdict.reason}")
