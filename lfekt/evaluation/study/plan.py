"""The arms of a study, and what each leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lfekt.errors import LfektError
from lfekt.settings import Overrides, Settings
from lfekt.training.result import FoldResult

PAPER = "lfekt"
ABLATIONS = {
    "lfekt-nf": "no forgetting",
    "lfekt-nl": "no absorption gate",
    "lfekt-nct": "no LSTM context",
    "lfekt-nq": "no enhanced Q matrix",
    "lfekt-nd": "no difficulty",
    "lfekt-np": "no answer time or hints",
}
LENGTHS = (50, 100, 200, 500)
AT_EACH_LENGTH = (PAPER, "lpkt", "akt")


@dataclass(frozen=True)
class Arm:
    model: str
    ablation: bool = False
    length: int | None = None

    @property
    def name(self) -> str:
        return f"{self.model} length {self.length}" if self.length else self.model

    @property
    def compared(self) -> bool:
        """Whether it has a row in the main table."""
        return not self.ablation and not self.length

    def settings(self, by_model: dict[str, Settings]) -> Settings:
        """An ablation trains as LFEKT does. A length cuts histories for scoring too, as in the paper."""
        settings = by_model[PAPER if self.ablation else self.model]
        if self.length:
            return replace(
                settings, train=replace(settings.train, window=self.length, evaluate_in_windows=True)
            )
        return settings


def default_models() -> list[str]:
    """All of the registry but the ablations, a user's own included, with LFEKT and its successor last."""
    from lfekt.models.registry import available

    return sorted(
        (name for name in available() if name not in ABLATIONS), key=lambda name: name.startswith(PAPER)
    )


def arms(models: Sequence[str], ablations: bool = True, lengths: Sequence[int] = LENGTHS) -> list[Arm]:
    if short := [length for length in lengths if length < 2]:
        raise LfektError(f"A sequence length must be at least 2, not {short[0]}.")
    found = [Arm(model) for model in models]
    if ablations and PAPER in models:
        found += [Arm(model, ablation=True) for model in ABLATIONS]
    varied = [model for model in AT_EACH_LENGTH if model in models]
    return found + [Arm(model, length=length) for model in varied for length in sorted(set(lengths))]


@dataclass(frozen=True)
class Result:
    arm: Arm
    predictions: Path  # of every fold, for the same answers in the same order
    bundles: list[Path]
    training: list[FoldResult]


@dataclass(frozen=True)
class Trial:
    changes: Overrides  # to the model's defaults
    training: FoldResult


@dataclass(frozen=True)
class Study:
    dataset: str
    interactions: Path
    split: Path
    settings: Settings
    results: list[Result]
    trials: dict[str, list[Trial]]  # by model; the first of each has the defaults
