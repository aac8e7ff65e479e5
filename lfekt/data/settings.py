"""The `data` branch of the settings."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DataSettings:
    format: str | None = None  # None: the header tells
    columns: dict[str, str] = field(default_factory=dict)  # our name -> the log's; "" leaves it unread
    drop_untagged: bool = False
    concept_separator: str | None = None  # None: the format's own
    encoding: str | None = None  # None: UTF-8, UTF-16 or Windows-1252, as the bytes tell
    day_first: bool | None = None  # needed only where the dates cannot tell
    decimal_comma: bool | None = None  # needed only where the numbers cannot tell
    timezone: str = "UTC"  # of times that name none
    max_set_aside: float = 0.05  # the share of a file's rows that may be unreadable
    max_unpacked_gb: float = 100.0
