"""One typed tree of settings, the same from a TOML file, `--set` and flow parameters."""

from dataclasses import dataclass, field

from lfekt.data.settings import DataSettings
from lfekt.recipe import ModelSettings, TrainSettings


@dataclass(frozen=True)
class Settings:
    models: tuple[str, ...] = ("lfekt",)
    folds: int = 5
    split: str | None = None  # a file of `student,part`, in place of the default protocol
    seed: int = 0  # of training; no seed moves a student to another side
    device: str = "auto"
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
