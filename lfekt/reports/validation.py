"""The page on a dataset's latest run: which files and rows were refused, and how the rest fared."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from lfekt.data import ingest, staging
from lfekt.data.stored import StoredTable
from lfekt.expectations.runner import Validation
from lfekt.reports import pages

SHOWN = 8  # rows that are set aside, for each reason
_ANSWER = ("student", "order")


def _places(table: StoredTable, checks: Sequence[Validation]) -> dict[tuple[str, str], str]:
    """Where in the user's files the answers are that serve as examples."""
    examples = [each for check in checks for rule in check.rules for each in rule.examples if "order" in each]
    if not examples or not (origins := ingest.origins_path(table.path)).exists():
        return {}
    rows = (
        table.scan()
        .select(pl.col(_ANSWER).cast(pl.String))
        .collect()
        .hstack(pl.read_parquet(origins, glob=False))
    )
    rows = rows.filter(pl.col(name).is_in([each.get(name) for each in examples]) for name in _ANSWER)
    files = ingest.read_report(table.path).files
    return {
        (student, order): f"{files[part]}, line {line}"
        for student, order, part, line in rows.select(*_ANSWER, "part", "line").rows()
    }


def _set_aside(table: StoredTable) -> dict[str, list[tuple[str, ...]]]:
    if not (path := ingest.set_aside_path(table.path)).exists():
        return {}
    rows = (
        pl.read_csv(path, infer_schema=False, glob=False).group_by("reason", maintain_order=True).head(SHOWN)
    )
    return dict(rows.fill_null("").select("reason", "file", "line", "text").rows_by_key("reason"))


def write(
    out: Path, dataset: str, table: StoredTable | None, checks: Sequence[Validation], refused: Sequence[str]
) -> Path:
    """`refused` says, of each log that is not in the table, why."""
    report = ingest.read_report(table.path) if table else None
    return pages.write(
        "validation.html",
        out,
        dataset=dataset,
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        refused=refused,
        report=report,
        damaged=sum(count for reason, count in report.reasons.items() if reason not in staging.HARMLESS)
        if report
        else 0,
        set_aside=_set_aside(table) if table else {},
        checks=checks,
        places=_places(table, checks) if table else {},
    )
