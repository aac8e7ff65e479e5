"""MLflow's model registry: a registered model for each dataset, and the alias `champion`.

A version is a folder with a pyfunc `model`, which holds the bundle, and its `lineage`.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfekt.data.stored import StoredTable
from lfekt.errors import LfektError
from lfekt.files import atomic_write
from lfekt.retraining.champion import Champion
from lfekt.retraining.gate import Verdict
from lfekt.retraining.lineage import Lineage
from lfekt.tasks.results import Evaluation
from lfekt.tasks.tracking.client import with_retries
from lfekt.workspace import Dataset

if TYPE_CHECKING:
    from mlflow import MlflowClient

ALIAS = "champion"
_PENDING = "awaits_alias"  # a tag, so that a kill between the verdict and the alias loses no promotion


@dataclass(frozen=True)
class Version:
    version: int
    champion: bool
    created: str
    model: str
    data: str  # the table's fingerprint
    interactions: int
    auc: float
    log_loss: float
    verdict: str  # "promoted" or "rejected", at the time
    reason: str
    mlflow_run_id: str
    bundle_key: str


def _version(found: Any, champion: int | None) -> Version:
    tags, number = found.tags, int(found.version)
    created = datetime.fromtimestamp(found.creation_timestamp / 1000, UTC).isoformat(timespec="seconds")
    made = (
        number,
        number == champion,
        created,
        str(tags["model"]),
        str(tags["data"]),
        int(tags["interactions"]),
    )
    judged = float(tags["auc"]), float(tags["log_loss"]), str(tags["verdict"]), str(found.description or "")
    return Version(*made, *judged, str(found.run_id), str(tags["bundle"]))


def _registered(client: "MlflowClient", name: str) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def _ours(client: "MlflowClient", dataset: Dataset) -> list[Any]:
    search = partial(client.search_model_versions, f'name = "{dataset.name}"', max_results=1000)
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return sorted((each for each in found if "bundle" in each.tags), key=lambda each: int(each.version))


@with_retries
def history(client: "MlflowClient", dataset: Dataset, *, settle: bool = False) -> list[Version]:
    """The versions, oldest first. `settle`, under the dataset's lock, completes any promotion."""
    if _registered(client, dataset.name) is None:
        return []
    found = _ours(client, dataset)
    for pending in (each for each in found if settle and _PENDING in each.tags):
        client.set_registered_model_alias(dataset.name, ALIAS, pending.version)
        client.delete_model_version_tag(dataset.name, pending.version, _PENDING)
    champion = _registered(client, dataset.name).aliases.get(ALIAS)
    return [_version(each, int(champion) if champion else None) for each in found]


@with_retries
def fetch(client: "MlflowClient", dataset: Dataset, version: Version) -> Champion:
    out = dataset.result("version", version.mlflow_run_id)
    if not out.exists():
        with atomic_write(out) as draft:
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
    table: StoredTable,
    evaluation: Evaluation,
    verdict: Verdict,
) -> int:
    """Make `folder` a version, and return its number. `history(settle=True)` then moves the alias."""
    if _registered(client, dataset.name) is None:
        client.create_registered_model(dataset.name, description="Knowledge tracing, trained by lfekt.")
    if again := [each for each in _ours(client, dataset) if each.run_id == run]:
        return int(again[0].version)  # only the answer was lost
    client.log_artifacts(run, str(folder))
    scores = evaluation.folds[0].scores
    tags = {
        "model": evaluation.variant.model,
        "data": table.fingerprint,
        "interactions": str(table.answers),
        "auc": str(scores["auc"]),
        "log_loss": str(scores["log_loss"]),
        "verdict": "promoted" if verdict.promoted else "rejected",
        "bundle": evaluation.bundle.name,
    } | ({_PENDING: "true"} if verdict.promoted else {})
    source = f"{client.get_run(run).info.artifact_uri}/model"
    return int(
        client.create_model_version(dataset.name, source, run, tags, description=verdict.reason).version
    )


@with_retries
def set_champion(client: "MlflowClient", dataset: Dataset, version: int) -> None:
    client.set_registered_model_alias(dataset.name, ALIAS, str(version))


def find(versions: list[Version], dataset: Dataset, number: int) -> Version:
    for version in versions:
        if version.version == number:
            return version
    known = f"its versions are {versions[0].version} to {versions[-1].version}" if versions else "it has none"
    raise LfektError(f"The dataset {dataset.name} has no version {number}: {known}")
