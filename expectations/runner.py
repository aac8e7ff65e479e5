"""Runs the suites. Great Expectations takes pandas, so Polars hands it batches of distinct values."""

import json
from dataclasses import asdict, dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import polars as pl

from lfekt import environment
from lfekt.errors import LfektError
from lfekt.expectations import leaks
from lfekt.expectations.frames import Subject
from lfekt.files import atomic_write
from lfekt.settings import DataSettings

BATCH_ROWS = 500_000
EXAMPLES = 5
_IDS = ("student", "order", "exercise")
_ROWS = "rows with these values"


class ValidationFailed(LfektError):
    """A critical rule does not hold."""


@dataclass
class Rule:
    """One expectation, and how it fared."""

    description: str
    expectation: str
    columns: list[str]
    critical: bool
    mostly: float = 1.0  # the share of values that must pass
    checked: int = 0
    unexpected: int = 0
    error: str = ""  # why it could not be checked
    examples: list[dict[str, str]] = field(default_factory=list)
    advice: str = ""  # of a leak: its cause, rows and cure

    @property
    def passed(self) -> bool:
        return not self.error and self.unexpected <= (1 - self.mostly) * self.checked

    def __str__(self) -> str:
        if self.advice:
            return f'"{self.description}" does not hold. {self.advice}'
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
        with atomic_write(path) as draft:
            draft.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, path: Path) -> "Validation":
        stored = json.loads(path.read_text())
        return cls(stored["title"], [Rule(**rule) for rule in stored["rules"]])


def validate(subject: Subject, title: str) -> Validation:
    rules = _run(subject.name, subject.rows, subject.parameters)
    if subject.summary is not None:
        rules += _run(f"{subject.name}_summary", subject.summary.collect().lazy(), {})
    return Validation(title, rules)


def screen(table: pl.LazyFrame, reading: DataSettings) -> Validation:
    signs = leaks.strongest_signs(table, reading)
    rules = _run("leaks", pl.LazyFrame({name: [float(sign.measure)] for name, sign in signs.items()}), {})
    for rule, (name, sign) in zip(rules, signs.items(), strict=True):
        if not rule.passed:
            rule.advice, rule.examples = sign.explained(name), sign.examples()
    return Validation("leak screen", rules)


def _run(name: str, rows: pl.LazyFrame, parameters: dict[str, int]) -> list[Rule]:
    environment.prepare()
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    declared = json.loads((resources.files("lfekt.expectations") / f"{name}.json").read_text())
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    source = context.data_sources.add_pandas(name).add_dataframe_asset(name)
    frames = source.add_batch_definition_whole_dataframe(name)

    rules = [_rule(entry) for entry in declared["expectations"]]
    # Each value is judged once, and stands for all the rows that hold it.
    tallies = pl.collect_all([rows.group_by(rule.columns).len(_ROWS) for rule in rules])
    for rule, expectation, tally in zip(
        rules, gx.ExpectationSuite(**declared).expectations, tallies, strict=True
    ):
        wrong = []
        for values in tally.iter_slices(BATCH_ROWS):
            batch = frames.get_batch({"dataframe": values.drop(_ROWS).to_pandas()})
            found = batch.validate(
                expectation, expectation_parameters=parameters, result_format="COMPLETE"
            ).result
            if "unexpected_count" not in found:
                rule.error = "it cannot be checked on these values"
                break
            judged = values.drop_nulls() if found.get("missing_count") else values
            rule.checked += int(judged[_ROWS].sum())
            if found["unexpected_count"]:
                wrong.append(values[found["unexpected_index_list"]])
        if wrong:
            _add_examples(rule, rows, pl.concat(wrong))
    return rules


def _add_examples(rule: Rule, rows: pl.LazyFrame, wrong: pl.DataFrame) -> None:
    rule.unexpected = int(wrong[_ROWS].sum())
    shown = dict.fromkeys([*(column for column in _IDS if column in rows.collect_schema()), *rule.columns])
    found = rows.join(wrong.lazy(), on=rule.columns, how="semi", nulls_equal=True, maintain_order="left")
    examples = found.select(*shown).head(EXAMPLES).collect().to_dicts()
    rule.examples = [{column: _brief(value) for column, value in example.items()} for example in examples]


def _rule(entry: dict[str, Any]) -> Rule:
    arguments = entry["kwargs"]
    columns = [value for key, value in arguments.items() if key.startswith("column")]
    critical = entry["severity"] == "critical"
    return Rule(entry["description"], entry["type"], columns, critical, arguments.get("mostly", 1.0))


def _brief(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:80]
