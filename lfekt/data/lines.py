"""The line formats of research code: three, four or six lines to a student."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator

import polars as pl

from lfekt.errors import LfektError

MAX_LINE = 1 << 25  # characters
SAMPLE = 72  # lines
ANONYMOUS = "3-line"  # its students have no ids

# What each line after a student's first one holds.
_LINES = {
    3: ("exercise", "correct"),
    4: ("exercise", "concepts", "correct"),
    6: ("exercise", "concepts", "correct", "timestamp", "answer_time_ms"),
}
_TRUTH = {"0", "1", "0.0", "1.0", "true", "false"}


def detect(text: str) -> int | None:
    """How many lines a student has, if the text is in a line format."""
    sample = "\n".join(text.split("\n", SAMPLE)[:SAMPLE])
    fitting = {size: sum(size for *_, fits in _students(iter([sample]), size) if fits) for size in _LINES}
    size = max(fitting, key=fitting.__getitem__)
    return size if fitting[size] * 3 > sum(bool(_cells(line)) for line in sample.split("\n")) else None


def read(blocks: Iterator[str], size: int) -> pl.DataFrame:
    """A row for each answer, with `line`; a student whose lines do not fit together gets a `reason`."""
    frames: list[pl.DataFrame] = []
    columns: dict[str, list[str | int | None]] = {
        name: [] for name in ("student", *_LINES[size], "line", "reason", "text")
    }
    schema = dict.fromkeys(columns, pl.String) | {"line": pl.Int64}
    seen: Counter[str] = Counter()
    last: list[list[str]] = []
    for number, (head, *body), fits in _students(blocks, size):
        if fits:
            count = len(body[_LINES[size].index("correct")])
            found = {name: cells for name, cells in zip(_LINES[size], body, strict=True) if cells != ["NA"]}
            found.setdefault("exercise", found.get("concepts", []))
            found.setdefault("concepts", found["exercise"])
            student = head[0] if size == 6 else head[-1]
            if size == 3:
                # Known by their answers until all files are in, so that overlapping folds count them once.
                # A short history may be many students', so the one before it is part of its name.
                student = hashlib.sha256(repr([body, count < 50 and last]).encode()).hexdigest()[:20]
                last = body
                seen[student] += 1
                student += f"-{seen[student]}"
            same: dict[str, str | int] = {"student": student, "line": number}
        else:
            count, found = max(map(len, [head, *body])), {}
            same = {
                "line": number,
                "text": ",".join(head)[:80],
                "reason": "the student's lines do not fit together",
            }
        for name, column in columns.items():
            column.extend(found.get(name) or [same.get(name)] * count)
        if len(columns["line"]) > 100_000:
            frames.append(pl.DataFrame(columns, schema))
            columns = {name: [] for name in columns}
    rows = pl.concat([*frames, pl.DataFrame(columns, schema)])
    return rows.drop(name for name in _LINES[6][3:] if name in rows and rows[name].null_count() == len(rows))


def _students(blocks: Iterator[str], size: int) -> Iterator[tuple[int, list[list[str]], bool]]:
    """Each student's first line number and lines, and between them the lines that fit no student."""
    window: list[tuple[int, list[str]]] = []
    strays: list[tuple[int, list[str]]] = []
    for number, line in numbered(blocks):
        if cells := _cells(line):
            window.append((number, cells))
        if len(window) < size:
            continue
        if not _is_student([cells for _, cells in window], size):
            strays.append(window.pop(0))
            continue
        if any(cells[0].isdigit() for _, cells in strays):  # words alone are a title
            yield strays[0][0], [cells for _, cells in strays], False
        yield window[0][0], [cells for _, cells in window], True
        window, strays = [], []
    if strays := strays + window:
        yield strays[0][0], [cells for _, cells in strays], False


def _is_student(lines: list[list[str]], size: int) -> bool:
    if len(lines) < size or len(lines[0]) > 2:
        return False
    head, *body = [cell.removesuffix(".0") for cell in lines[0]], *lines[1:]
    answers = body[_LINES[size].index("correct")]
    if sum(cell.lower() in _TRUTH for cell in answers[:20]) * 2 <= len(answers[:20]):
        return False
    if size == 6:
        fit = all(len(cells) == len(answers) or cells == ["NA"] for cells in body)
        return fit and len(head) == 2 and head[1] == str(len(answers))
    fit = all(len(cells) == len(answers) for cells in body)
    return fit and (head == [str(len(answers))] if size == 3 else any(map(str.isdigit, head)))


def numbered(blocks: Iterator[str]) -> Iterator[tuple[int, str]]:
    number, rest = 1, ""
    for block in blocks:
        *lines, rest = (rest + block).split("\n")
        yield from enumerate(lines, number)
        number += len(lines)
        if len(rest) > MAX_LINE:
            raise LfektError(f"line {number} is longer than {MAX_LINE >> 20} MB")
    yield number, rest


def _cells(line: str) -> list[str]:
    """Spreadsheets pad short lines with separators, and may quote every cell."""
    line = line.replace('"', "").rstrip(",;\t ").strip()
    return re.split(r" *[,;\t] *", line) if line else []
