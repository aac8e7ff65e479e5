"""The `data` branch of the settings."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DataSettings:
    format: str | None = None  # None: the header tells
    columns: dict[str, str] = field(default_factory=dict)  # our name -> the log's
    drop_untagged: bool = False
