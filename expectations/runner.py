"""Runs the suites. Great Expectations takes pandas frames, so rows go to it in batches."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import polars as pl

from lfekt.errors import LfektError
from lfekt.expectations.frames import Subject
from lfekt.files import whole

BATCH_ROWS = 500_000
EXAMPLES = 5
_IDS = ("student", "order", "exercise")


class ValidationFailed(LfektError):
    """A critical rule does not hold."""


@dataclass
class Rule:
    """One expectation, and how it fared over all batches."""

    description: str
    expectation: str
    columns: list[str]
    critical: bool
    mostly: float = 1.0  # the share of values that must pass
    checked: int = 0
    unexpected: int = 0
    error: str = ""  # why it could not be checked
    examples: list[dict[str, str]] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.error and self.unexpected <= (1 - self.mostly) * self.checked

    def __str__(self) -> str:
        shown = "; ".join(", ".join(f"{k} {v}" for k, v in example.items()) for example in self.examples[:3])
        rows = f"{self.unexpected:,} of {self.checked:,} rows, such as " if self.checked > 1 else ""
        found = self.error or f"{rows}{shown}"
        return (
            f'"{self.description}" does not hold ({self.expectation} on {", ".join(self.columns)}): {found}'
        )


@dataclass(frozen=True)
class Validation:
    title: str
    rules: list[Rule]

    @property
    def failure(self) -> Rule | None:
        return next((rule for rule in self.rules if rule.critical and not rule.passed), None)

    @property
    def warnings(self) -> list[Rule]:
        return [rule for rule in self.rules if not rule.critical and not rule.passed]

    def save(self, path: Path) -> None:
        with whole(path) as draft:
            draft.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, path: Path) -> "Validation":
        stored = json.loads(path.read_text())
        return cls(stored["title"], [Rule(**rule) for rule in stored["rules"]])


def validate(subject: Subject, title: str) -> Validation:
    batches = subject.rows.collect_batches(chunk_size=BATCH_ROWS)
    rules = _run(subject.name, batches, subject.parameters)
    return Validation(title, rules + _run(f"{subject.name}_summary", [subject.summary.collect()], {}))


def _run(name: str, batches: Iterable[pl.DataFrame], parameters: dict[str, int]) -> list[Rule]:
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    declared = json.loads((resources.files("lfekt.expectations") / f"{name}.json").read_text())
    rules = {entry["description"]: _rule(entry) for entry in declared["expectations"]}
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    source = context.data_sources.add_pandas(name).add_dataframe_asset(name)
    frames = source.add_batch_definition_whole_dataframe(name)
    suite = gx.ExpectationSuite(**declared)
    detail = {"result_format": "SUMMARY", "partial_unexpected_count": EXAMPLES}

    for rows in batches:
        batch = frames.get_batch({"dataframe": rows.to_pandas()})
        for outcome in batch.validate(suite, expectation_parameters=parameters, result_format=detail).results:
            assert outcome.expectation_config is not None
            rule, found = rules[outcome.expectation_config.description], outcome.result
            if "unexpected_count" not in found:
                absent = [column for column in rule.columns if column not in rows.columns]
                rule.error = (
                    f"there is no column {absent[0]}" if absent else "it cannot be checked on these values"
                )
                continue
            rule.checked += found["element_count"] - (found.get("missing_count") or 0)
            rule.unexpected += found["unexpected_count"]
            shown = dict.fromkeys([*(column for column in _IDS if column in rows.columns), *rule.columns])
            for index in found.get("partial_unexpected_index_list", [])[: EXAMPLES - len(rule.examples)]:
                rule.examples.append({column: _brief(rows[column][int(index)]) for column in shown})
    return list(rules.values())


def _rule(entry: dict[str, Any]) -> Rule:
    arguments = entry["kwargs"]
    columns = [value for key, value in arguments.items() if key.startswith("column")]
    critical = entry["severity"] == "critical"
    return Rule(entry["description"], entry["type"], columns, critical, arguments.get("mostly", 1.0))


def _brief(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:80]
