"""Great Expectations on the table and on each fold's features."""

from collections.abc import Callable, Sequence
from pathlib import Path

from prefect import task

from lfekt.data.stored import StoredTable
from lfekt.evaluation.folds import FEATURES
from lfekt.expectations import frames
from lfekt.expectations.runner import Validation, ValidationFailed, screen, validate
from lfekt.reports import validation
from lfekt.retraining.erasure import PAGE
from lfekt.retraining.ledger import Ledger
from lfekt.tasks.reporting import publish, say
from lfekt.workspace import Dataset


@task(persist_result=False, name="validate interactions")
def validate_interactions(dataset: Dataset, table: StoredTable) -> Validation:
    return _once(
        dataset, lambda: validate(frames.interactions(table.path), "interactions"), table.fingerprint
    )


@task(persist_result=False, name="screen for leaks")
def screen_for_leaks(dataset: Dataset, table: StoredTable) -> Validation:
    return _once(dataset, lambda: screen(table.scan(), table.reading()), table.fingerprint, table.reading())


@task(persist_result=False, name="validate features")
def validate_features(dataset: Dataset, features: Path, fold: int | None) -> Validation:
    """With no `fold`, those of a split by time."""
    title = "features" if fold is None else f"features of fold {fold}"
    return _once(
        dataset, lambda: validate(frames.features(features / FEATURES, fold is not None), title), features
    )


def of_table(dataset: Dataset, table: StoredTable) -> list[Validation]:
    return [validate_interactions(dataset, table), screen_for_leaks(dataset, table)]


def _once(dataset: Dataset, check: Callable[[], Validation], *inputs: object) -> Validation:
    out = dataset.result("validation", *inputs, suffix=".json")
    if not out.exists():
        check().save(out)
    return Validation.load(out)


def write_page(
    dataset: Dataset, table: StoredTable | None, checks: Sequence[Validation], *errors: str
) -> Path:
    ledger = Ledger(dataset)
    gone = ledger.gone()
    refused = [
        f"{export.name}: {export.reason}"
        for content, export in ledger.exports.items()
        if export.state == "set aside" and content not in gone
    ]
    return validation.write(dataset.folder / PAGE, dataset.name, table, checks, [*errors, *refused])


@task(persist_result=False, name="report validation")
def conclude(dataset: Dataset, table: StoredTable, checks: Sequence[Validation]) -> Path:
    """Write the page and the artifact, and stop the run if a critical rule failed."""
    page = write_page(dataset, table, checks)
    rows = [
        (
            check.title,
            f"{sum(rule.passed for rule in check.rules)} of {len(check.rules)}",
            " ".join(f"{rule}." for rule in check.rules if not rule.passed),
        )
        for check in checks
    ]
    publish(dataset, "validation", f"The full page is {page}", ("table", "rules passed", "the others"), rows)
    for check in checks:
        if check.failure:
            raise ValidationFailed(f"Validation failed, in the {check.title}: {check.failure}. See {page}")
    for warning in {rule.description: rule for check in checks for rule in check.warnings}.values():
        say(f"Warning: {warning}")
    folds = f" and the features of {len(checks) - 2} fold(s)" if len(checks) > 2 else ""
    say(f"Validated the table{folds}, and found no leak")
    return page
