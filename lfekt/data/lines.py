"""The line formats of research code: three, four or six lines to a student."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator

import polars as pl

from lfekt.data import raw
from lfekt.data.formats import ALIASES
from lfekt.data.reading import question
from lfekt.errors import LfektError

MAX_LINE = 1 << 25  # characters
SAMPLE = 72  # lines
ANONYMOUS = "3-line"  # its students have no ids

# What each line after a student's first one holds. That one has the id, and before it AKT's row number.
LINES = {
    "3-line": ("exercise", "correct"),
    "4-line": ("exercise", "concepts", "correct"),
    "4-line-exercises-first": ("exercise", "concepts", "correct"),
    "4-line-concepts-first": ("concepts", "exercise", "correct"),
    "6-line": ("exercise", "concepts", "correct", "timestamp", "answer_time_ms"),
}
_TRUTH = {"0", "1", "0.0", "1.0", "true", "false"}


def detect(text: str, named: str | None) -> str | None:
    """The text's line format, if it has one. `named` is that of the settings."""
    sample = "\n".join(text.split("\n", SAMPLE)[:SAMPLE])
    if not re.search(r"(?m)^\W*(?:[^,;\t\n]+[,;\t][ \"]*)?\d+(?:\.0)?\W*$", sample):  # a student's first line
        return None
    found = {
        size: [lines for _, lines, fits in _students(iter([sample]), size) if fits] for size in (3, 4, 6)
    }
    size = max(found, key=lambda size: size * len(found[size]))
    if 3 * size * len(found[size]) <= sum(bool(_cells(line)) for line in sample.split("\n")):
        return None
    named = ALIASES.get(named or "", named)
    if named in LINES and len(LINES[named]) + 1 == size:
        return named
    if size != 4 or any(head[-1] != str(len(answers)) for head, *_, answers in found[4]):
        return f"{size}-line"
    raise question(
        "each student's first line ends in a length, unlike AKT's, so the next two could be either way round",
        ("format=4-line-concepts-first", "if concepts come before exercises"),
        ("format=4-line-exercises-first", "if they come after"),
    )


def read(name: str, blocks: Iterator[str], layout: str) -> raw.Raw:
    """A row for each answer. A student whose lines do not fit together gets a `reason`."""
    roles, frames = LINES[layout], []
    columns: dict[str, list[str | int | None]] = {name: [] for name in ("student", *roles, *raw.ACCOUNTS)}
    schema = {**dict.fromkeys(columns, pl.String()), **raw.ACCOUNTS}
    seen: Counter[str] = Counter()
    last: list[list[str]] = []
    for number, (head, *body), fits in _students(blocks, len(roles) + 1):
        if fits:
            count = len(body[roles.index("correct")])
            found = {role: cells for role, cells in zip(roles, body, strict=True) if cells != ["NA"]}
            found.setdefault("exercise", found.get("concepts", []))
            found.setdefault("concepts", found["exercise"])
            student = head[-1] if layout == "4-line" else head[0]
            if (layout != "4-line" and head == [str(count)]) or layout == ANONYMOUS:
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
        for role, column in columns.items():
            column.extend(found.get(role) or [same.get(role)] * count)
        if len(columns["line"]) > 100_000:
            frames.append(pl.DataFrame(columns, schema))
            columns = {role: [] for role in columns}
    rows = pl.concat([*frames, pl.DataFrame(columns, schema)])
    header = ["student", *roles[:3], *(role for role in roles[3:] if rows[role].count())]
    rows = rows.select(*raw.ACCOUNTS, **{str(place): role for place, role in enumerate(header)})
    return raw.from_text(name, header, rows, separator=",", format=layout)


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
    answers = body[min(size, 4) - 2]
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
