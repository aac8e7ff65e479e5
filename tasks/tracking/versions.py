"""MLflow's model registry: a registered model for each dataset, and the alias `champion`.

A version is a folder with a pyfunc `model`, which holds the bundle, and its `lineage`.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from lfekt.errors import LfektError
from lfekt.files import PARTIAL_PREFIX, atomic_write
from lfekt.retraining.champion import Champion
from lfekt.retraining.erasure import Erasure
from lfekt.retraining.gate import Verdict
from lfekt.retraining.ledger import Ledger
from lfekt.retraining.lineage import Lineage
from lfekt.tasks.tracking.client import every, with_retries
from lfekt.workspace import Dataset

if TYPE_CHECKING:
    from mlflow import MlflowClient

ALIAS = "champion"
PARTS = ("model", "lineage")  # of a version, among its run's artifacts
FORMER_CHAMPIONS = 3  # the latest so many that were promoted are never pruned
ERASED, WITHDRAWN = "it learned from a student who was erased", "it learned from a file that was withdrawn"
DAMAGED = "its bundle does not match its checksum"
_PENDING = "awaits_alias"  # a tag, so that a kill between the verdict and the alias loses no promotion


@dataclass(frozen=True)
class Version:
    version: int
    champion: bool
    created: str
    model: str
    data: str  # the table's fingerprint
    interactions: int
    auc: float  # this and the next, when it was judged
    log_loss: float
    verdict: str  # "promoted" or "rejected", at the time
    reason: str
    mlflow_run_id: str
    bundle_key: str  # of the data and the settings
    served_answers: int  # this and the next two, of the answers that came while it was the champion
    served_auc: float | None
    served_log_loss: float | None
    barred: str  # why it may not serve, if so


def _version(found: Any, champion: int | None, ledger: Ledger) -> Version:
    tags, number, created = found.tags, int(found.version), found.creation_timestamp / 1000
    withdrawn = ledger.held_withdrawn_at(float(tags.get("made", created)))
    return Version(
        version=number,
        champion=number == champion,
        created=datetime.fromtimestamp(created, UTC).isoformat(timespec="seconds"),
        interactions=int(tags["interactions"]),
        auc=float(tags["auc"]),
        log_loss=float(tags["log_loss"]),
        reason=str(found.description or ""),
        mlflow_run_id=str(found.run_id),
        bundle_key=str(tags["bundle"]),
        served_answers=int(float(tags.get("served_answers", 0))),
        served_auc=float(tags["served_auc"]) if "served_auc" in tags else None,
        served_log_loss=float(tags["served_log_loss"]) if "served_log_loss" in tags else None,
        barred=str(tags.get("barred", WITHDRAWN * withdrawn)),
        model=str(tags["model"]),
        data=str(tags["data"]),
        verdict=str(tags["verdict"]),
    )


def _registered(client: "MlflowClient", name: str) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def _ours(client: "MlflowClient", dataset: Dataset) -> list[Any]:
    found = every(partial(client.search_model_versions, f'name = "{dataset.name}"'))
    return sorted((each for each in found if "bundle" in each.tags), key=lambda each: int(each.version))


@with_retries
def history(client: "MlflowClient", dataset: Dataset, *, settle: bool = False) -> list[Version]:
    """The versions, oldest first. `settle`, under the dataset's lock, completes any promotion."""
    if _registered(client, dataset.name) is None:
        return []
    found, ledger = _ours(client, dataset), Ledger(dataset)
    for pending in (each for each in found if settle and _PENDING in each.tags):
        client.set_registered_model_alias(dataset.name, ALIAS, pending.version)
        client.delete_model_version_tag(dataset.name, pending.version, _PENDING)
    champion = _registered(client, dataset.name).aliases.get(ALIAS)
    return [_version(each, int(champion) if champion else None, ledger) for each in found]


@with_retries
def fetch(client: "MlflowClient", dataset: Dataset, version: Version) -> Champion:
    """Afresh each time, or a sound copy would hide damage to the one that is served."""
    with atomic_write(out := dataset.result("version", version.mlflow_run_id)) as draft:
        draft.mkdir()
        for part in ("model/artifacts/bundle", "lineage"):
            client.download_artifacts(version.mlflow_run_id, part, str(draft))
    return Champion(version.version, out / "model" / "artifacts" / "bundle", Lineage(out / "lineage"))


@with_retries
def register(
    client: "MlflowClient",
    dataset: Dataset,
    run: str,
    folder: Path,
    about: Mapping[str, object],
    verdict: Verdict,
) -> int:
    """Make `folder` a version, and return its number. `history(settle=True)` then moves the alias."""
    if _registered(client, dataset.name) is None:
        client.create_registered_model(dataset.name, description="Knowledge tracing, trained by lfekt.")
    if again := [each for each in _ours(client, dataset) if each.run_id == run]:
        return int(again[0].version)  # only the answer was lost
    client.log_artifacts(run, str(folder))
    scores = {name: verdict.scores.get("challenger", {}).get(name, "nan") for name in ("auc", "log_loss")}
    judged = {"verdict": "promoted", _PENDING: "true"} if verdict.promoted else {"verdict": "rejected"}
    tags = {name: str(value) for name, value in {**about, **scores, **judged, "made": time.time()}.items()}
    source = f"{client.get_run(run).info.artifact_uri}/model"
    return int(
        client.create_model_version(dataset.name, source, run, tags, description=verdict.reason).version
    )


@with_retries
def tag(client: "MlflowClient", dataset: Dataset, version: int, tags: Mapping[str, object]) -> None:
    for name, value in tags.items():
        client.set_model_version_tag(dataset.name, str(version), name, str(value))


@with_retries
def set_champion(client: "MlflowClient", dataset: Dataset, version: int | None) -> None:
    if version:
        client.set_registered_model_alias(dataset.name, ALIAS, str(version))
    else:
        client.delete_registered_model_alias(dataset.name, ALIAS)


@with_retries
def knowing(client: "MlflowClient", dataset: Dataset, erasure: Erasure) -> list[Version]:
    """The first version whose table had one of the students, and all after it, which may descend from it."""
    found = history(dataset)
    for at, version in enumerate(found):
        with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=dataset.workspace.root) as scratch:
            if version.barred != ERASED and client.list_artifacts(version.mlflow_run_id, "lineage"):
                known = client.download_artifacts(version.mlflow_run_id, "lineage/answers.parquet", scratch)
                if erasure.held_in(Path(known)):
                    return found[at:]
    return []


@with_retries
def prune(client: "MlflowClient", dataset: Dataset, keep: int) -> None:
    """Delete old versions, and those that knew an erased student. Their runs stay, with their figures."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    if not (found := history(dataset)):
        return
    promoted = [each for each in found if each.verdict == "promoted" and not each.barred]
    kept = {each.version for each in found[-keep:] + promoted[-FORMER_CHAMPIONS:]}
    kept |= set(map(int, _registered(client, dataset.name).aliases.values()))
    for each in found:
        if each.version not in kept or (each.barred == ERASED and not each.champion):
            place = client.get_run(each.mlflow_run_id).info.artifact_uri
            files = get_artifact_repository(place, dataset.workspace.tracking_uri)
            for part in {file.path for file in files.list_artifacts("")}.intersection(PARTS):
                files.delete_artifacts(part)
            client.delete_model_version(dataset.name, str(each.version))


def find(versions: list[Version], dataset: Dataset, number: int) -> Version:
    for version in versions:
        if version.version == number:
            return version
    known = ", ".join(str(version.version) for version in versions)
    raise LfektError(f"The dataset {dataset.name} has no version {number}: it has {known or 'none'}")
