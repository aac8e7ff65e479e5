"""What a retrain ends with, and what someone must be told. An alert holds no row of a log."""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Literal

from lfekt.files import write_text
from lfekt.workspace import Dataset

DAY = 86_400


@dataclass(frozen=True)
class Alert:
    kind: Literal["set aside", "failed", "drift", "stale", "damaged", "no champion", "notify"]
    text: str
    key: str = ""  # one that has a key is raised once, for as long as its cause lasts


@dataclass(frozen=True)
class Outcome:
    outcome: Literal["promoted", "kept", "unchanged"]
    champion: int | None
    reason: str
    answers: int = 0
    set_aside: list[str] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)

    def describe(self, dataset: str) -> str:
        state = f"is version {self.champion}" if self.champion else "is not set"
        return f"models:/{dataset}@champion {state} ({self.outcome}: {self.reason})"


@dataclass
class Watch:
    """What a dataset's retrains remember from one to the next."""

    told: list[str] = field(default_factory=list)  # the keys of the alerts that stand
    table: str = ""  # the last one's fingerprint
    changed: float = field(default_factory=time.time)  # and since when it is so
    running: bool = False
    notify: str | None = None  # the last block that was named, for a run that cannot read its settings

    @classmethod
    def of(cls, dataset: Dataset) -> "Watch":
        path = dataset.folder / "watch.json"
        return cls(**json.loads(path.read_text())["watch"]) if path.exists() else cls()

    def save(self, dataset: Dataset) -> None:
        write_text(dataset.folder / "watch.json", json.dumps({"format": 1, "watch": asdict(self)}))

    def stale(self, table: str, days: float) -> list[Alert]:
        """An alert each time that so many more days have passed with the same table."""
        if table != self.table:
            self.table, self.changed = table, time.time()
        quiet = (time.time() - self.changed) / DAY
        text = f"no new answer has come for {quiet:.0f} days"
        return [Alert("stale", text, f"stale {self.changed} {quiet // days}")] * (quiet >= days)

    def untold(self, alerts: Iterable[Alert]) -> list[Alert]:
        return [alert for alert in alerts if not alert.key or alert.key not in self.told]
