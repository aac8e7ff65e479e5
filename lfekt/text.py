"""Text for people: on one line, in columns, and in their order."""

import re
from collections.abc import Iterable, Sequence


def natural(name: object) -> list[str]:
    """A key by which `Unit 2` comes before `Unit 10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]


def one_line(text: str) -> str:
    """`text` with line breaks and terminal escapes, which a log's ids may hold, spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The lines of an aligned table."""
    cells = [[one_line(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
