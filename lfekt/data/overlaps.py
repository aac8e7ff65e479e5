"""Files that go over the same rows again, where nothing in a row says exactly when it was."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import polars as pl

MIN_OVERLAP = 5  # rows; a shorter repeat may be real


def between_files(rows: pl.DataFrame) -> tuple[list[int], dict[int, int]]:
    """The positions of the rows with which a file repeats earlier ones; and for each file that goes on from
    the end of another, the first of their series. `rows` has `part`, `position` and a hash, `content`.
    """
    repeats: list[int] = []
    series: dict[int, int] = {}
    last = 0
    for part, positions, known in _pieces(rows.sort("position").with_columns(student=0)):
        repeats += positions[:known]
        if known < len(positions):
            series[part], last = series[last] if known else part, part
    return repeats, series


def within_histories(rows: pl.DataFrame) -> list[int]:
    """The positions of the rows with which a file goes over a student's history so far."""
    return [
        at for _, positions, known in _pieces(rows.sort("student", "position")) for at in positions[:known]
    ]


def _pieces(rows: pl.DataFrame) -> Iterator[tuple[int, list[int], int]]:
    """Each file's part of each history, and how many of its first rows the history ends with or holds."""
    pieces = rows.group_by("student", "part", maintain_order=True).agg("content", "position")
    for _, own in groupby(
        pieces.filter(pl.col("student").is_duplicated()).iter_rows(), key=lambda row: row[0]
    ):
        history: list[int] = []
        places: dict[int, list[int]] = defaultdict(list)  # where each content is in it
        for _, part, content, positions in own:
            known = next((size for at in places[content[0]] if (size := _match(history, at, content))), 0)
            known *= known >= MIN_OVERLAP or known == len(history)
            yield part, positions, known
            for row in content[known:]:
                places[row].append(len(history))
                history.append(row)


def _match(history: list[int], at: int, new: list[int]) -> int:
    """How much of `new` the history has from `at`, if that is all of `new` or all the rest of the history."""
    size = min(len(new), len(history) - at)
    return size * all(history[at + step] == new[step] for step in range(size))
