"""A table of text to typed rows. A row with a value that cannot be read is set aside, with the reason."""

from collections.abc import Callable

import polars as pl

from lfekt.data import times, values
from lfekt.data.formats import REQUIRED, STEPS, TRANSACTIONS, plain
from lfekt.data.raw import Raw
from lfekt.data.staging import Part, Staged
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

NO_ANSWER = "not an answer"  # such as a page view: set aside as a matter of course
MAX_ANSWER_TIME = 365 * 86_400  # seconds
MAX_HINTS = 100_000
LIKELY_MILLISECONDS = 1000  # a median answer time that cannot be in seconds


def parse(raw: Raw, settings: DataSettings) -> Staged:
    table = _Table(raw, settings)
    table.read_answers()
    table.read_measures()
    time_is = table.read_times()
    table.read_keys()
    if table.format.name in (STEPS, TRANSACTIONS):
        table.read_steps()
    set_aside = pl.concat(table.faults).sort("line")
    stop_if_broken(set_aside.filter(pl.col("reason") != NO_ANSWER), len(table.sound), settings)
    columns = {role: raw.reading.column(role) for role in table.roles}
    notes = {note: count for note, count in table.notes.items() if count}
    part = Part(raw.name, table.format.name, columns, time_is, notes, table.concept_names())
    return Staged(part, pl.LazyFrame(table.columns).filter(table.sound), set_aside.lazy())


def stop_if_broken(broken: pl.DataFrame, rows: int, settings: DataSettings) -> None:
    """In a very short file, one or two bad rows are no sign that it is misread."""
    if len(broken) > settings.max_set_aside * max(rows, 40) or len(broken) == rows:
        first = broken.filter(reason=broken["reason"].mode().sort()[0]).row(0, named=True)
        where = f"line {first['line']}" + (f" of {first['file']}" if "file" in first else "")
        example = f": {first['text'].strip()[:60]!r}" if first["text"] else ""
        if first["reason"].startswith("unreadable"):
            example += " (data.columns chooses the columns that are read)"
        raise LfektError(
            f"{len(broken):,} of {rows:,} rows cannot be used, more than data.max_set_aside allows "
            f"({settings.max_set_aside:g}); such as {where}, {first['reason']}{example}"
        )


class _Table:
    """Reads a column at a time, so that only one is in memory as text, and keeps each row's first fault."""

    def __init__(self, raw: Raw, settings: DataSettings) -> None:
        self.raw = raw
        self.settings = settings
        self.format = raw.reading.format
        self.roles = dict(raw.reading.places)
        line, self.sound = raw.rows.select("line", pl.col("reason").is_null()).collect()
        if line.is_empty():
            raise LfektError("the log is empty: it has a header and no rows")
        self.columns = {"line": line}
        self.faults = [raw.rows.select("line", "reason", "text").drop_nulls("reason").collect()]
        self.notes: dict[str, int] = {}
        if raw.assumed_western:
            self.notes["not UTF-8, so read as Windows-1252; data.encoding names another code page"] = len(
                line
            )

    def text(self, role: str) -> pl.Series:
        marks: tuple[str, ...] = values.NULL_MARKS
        if role in ("student", "exercise", "step") and not self.format.numbered:
            marks = values.NULL_IDS
        cells = [values.cleaned(pl.col(str(place)), marks + self.format.nulls) for place in self.roles[role]]
        if len(cells) > 1:
            cells = [pl.concat_str(cells, separator=values.JOINER, ignore_nulls=True)]
        return (
            self.raw.rows.select(cells).collect().to_series().alias(self.raw.reading.column(role).lstrip("^"))
        )

    def refuse(self, where: pl.Series, reason: str, text: pl.Series) -> None:
        where = where.fill_null(False) & self.sound
        faults = pl.DataFrame({"line": self.columns["line"].filter(where), "text": text.filter(where)})
        self.faults.append(faults.select("line", reason=pl.lit(reason), text="text"))
        self.sound &= ~where

    def read(self, role: str, reader: Callable[[pl.Series], pl.Series]) -> pl.Series:
        text = self.text(role)
        read = reader(text)
        if read.has_nulls():
            self.refuse(text.is_not_null() & read.is_null(), f"unreadable {text.name}", text)
            if role in REQUIRED:
                self.refuse(text.is_null(), f"no {text.name}", text)
        return read

    def numbers(self, text: pl.Series, whole: bool = True) -> pl.Series:
        return values.numbers(text, self.raw.separator, self.settings.decimal_comma, whole=whole)

    def integers(self, text: pl.Series) -> pl.Series:
        return values.integers(self.numbers(text))

    def bounded(self, column: pl.Series, most: int, what: str) -> pl.Series:
        outside = ~column.is_between(0, most)
        self.notes[f"a negative or impossible {what}, taken as unknown"] = int(outside.sum())
        return column.set(outside, None)

    def read_answers(self) -> None:
        if self.format.name in (STEPS, TRANSACTIONS):
            outcome = self.text("correct")
            unmarked = outcome.is_null() & (self.format.name == TRANSACTIONS)
            self.refuse(outcome.str.to_lowercase().is_in(["study", "unknown"]) | unmarked, NO_ANSWER, outcome)
        for role in ("student", "exercise"):
            self.columns[role] = self.read(role, lambda text: values.ids(text, self.format))
        if "step" in self.roles:
            names = self.columns["exercise"].cast(pl.String), self.text("step")
            step = pl.concat_str(*map(pl.lit, names), separator=" / ", ignore_nulls=True)
            self.columns["exercise"] = pl.select(step.cast(pl.Categorical)).to_series()
        credit = self.read("correct", values.credit)
        self.notes["partial credit, counted as wrong"] = int(credit.is_between(0, 1, closed="none").sum())
        self.columns["correct"] = (credit == 1).cast(pl.Int8)
        self.columns["concepts"] = self.columns["exercise"]
        if "concepts" in self.roles:
            tags = self.read("concepts", lambda text: values.concepts(text, self.format))
            self.columns["concepts"] = tags.fill_null("")

    def read_measures(self) -> None:
        for role in self.roles.keys() & {"answer_time", "answer_ms"}:
            in_ms = role == "answer_ms"
            taken = self.read(
                role, lambda text: values.seconds(self.numbers(text, "answer_ms" in self.roles))
            )
            name = self.raw.reading.column(role)
            unitless = not (in_ms or role in self.settings.columns or name == role or "sec" in plain(name))
            if unitless and taken.count() < 2 * (taken >= LIKELY_MILLISECONDS).sum():
                self.notes[f"{name} is too large for seconds, and is taken as milliseconds"] = taken.count()
                in_ms = True
            # To the millisecond, below which logs hold only float noise.
            taken = (taken / 1000 if in_ms else taken).round(3)
            self.columns["answer_time"] = self.bounded(taken, MAX_ANSWER_TIME, "answer time")
        if "hints" in self.roles:
            hints = self.bounded(self.read("hints", self.integers), MAX_HINTS, "hint count")
            self.columns["hints"] = hints.cast(pl.Int32)

    def moments(self, text: pl.Series) -> pl.Series:
        if "clock" in self.roles:  # a spreadsheet gives a day a time, and a time a day
            clock = self.text("clock").str.replace(r"^\d{4}-\d\d-\d\d[ T]", "")
            text = (text.str.strip_suffix(" 00:00:00") + " " + clock).fill_null(text)
        return times.moments(text, self.settings, self.text("zone") if "zone" in self.roles else None)

    def read_times(self) -> str | None:
        """Returns which of the log's times orders its rows."""
        found = {}
        for role in [
            role for role in ("answered", "start", "end", "timestamp", "left") if role in self.roles
        ]:
            if times.is_counter(self.text(role)):
                self.read_counter(role)
            elif (moments := self.read(role, self.moments)).count():
                found[role] = moments
        time_is = next((role for role in found if role != "left"), None)
        if time_is:
            self.columns["time"] = found.pop(time_is)
        if time_is == "start" and "end" in found and "answer_time" not in self.columns:
            taken = (found["end"] - self.columns["time"]).dt.total_milliseconds() / 1000
            self.columns["answer_time"] = self.bounded(taken, MAX_ANSWER_TIME, "answer time")
        self.columns |= {role: found[role] for role in ("start", "left") if role in found}
        return time_is

    def read_counter(self, role: str) -> None:
        name = self.raw.reading.column(role)
        if plain(name) == "time" and role not in self.settings.columns:  # may as well be the time taken
            self.notes[f"{name} is no date, and is not read; data.columns can name its role"] = len(
                self.sound
            )
            del self.roles[role]
        elif "rank" not in self.columns:
            self.notes[f"{name} is no date, and gives only the order"] = len(self.sound)
            self.columns["rank"] = self.read(role, self.thousandths)

    def thousandths(self, text: pl.Series) -> pl.Series:
        return (values.seconds(self.numbers(text, whole=False)) * 1000).cast(pl.Int64, strict=False)

    def ranks(self, text: pl.Series) -> pl.Series:
        """An order is whole numbers, unless it is mostly times or fractions."""
        whole = self.integers(text)
        if whole.count() * 2 >= text.count():
            return whole
        return self.thousandths(text) if times.is_counter(text) else self.moments(text).dt.epoch("us")

    def read_keys(self) -> None:
        if "order" in self.roles:
            self.columns["rank"] = self.read("order", self.ranks)
        elif "row" in self.roles and "rank" not in self.columns:
            names = self.text("row")
            if (rank := values.integers(names)).count() == names.count():
                self.columns["rank"] = rank
            elif "time" not in self.columns:  # each row of one answer may have its own, so time is surer
                self.columns["id"] = names
        if "id" in self.roles:
            self.columns["id"] = self.text("id")

    def read_steps(self) -> None:
        """What tells DataShop's rows for one meeting with a step from those for the next."""
        nothing = pl.repeat(None, len(self.sound), dtype=pl.Int64, eager=True)
        view = self.integers(self.text("view")) if "view" in self.roles else nothing
        if self.format.name == STEPS:
            name = view.cast(pl.String)
            for role in sorted(
                self.roles.keys() & {"unit", "step_key"}
            ):  # the exercise may be a whole problem
                name += " " + self.text(role).fill_null("")
            self.columns.setdefault("id", name)
            return
        attempt = self.read("attempt", self.integers) if "attempt" in self.roles else nothing
        self.columns["hints"] = (self.text("correct").str.to_lowercase() == "hint").cast(pl.Int32)
        self.columns["retry"] = attempt > 1
        if attempt.filter(self.sound).has_nulls():
            rows = pl.DataFrame(self.columns | {"view": view, "sound": self.sound}).with_row_index()
            rows = rows.sort(*[key for key in ("time", "rank") if key in rows], "index")
            seen = ~pl.struct("student", "exercise", "view", "sound").is_first_distinct()
            self.columns["retry"] = rows.with_columns(pl.col("retry").fill_null(seen)).sort("index")["retry"]

    def concept_names(self) -> dict[str, str]:
        if not self.roles.keys() >= {"concepts", "concept_name"}:
            return {}
        pairs = pl.LazyFrame({"id": self.columns["concepts"], "name": self.text("concept_name")})
        pairs = pairs.filter(self.sound).drop_nulls().unique().cast(pl.String).sort("name", descending=True)
        # Where an answer has several ids, it is not known which of them its name belongs to.
        return {tag: name for tag, name in pairs.collect().rows() if tag and values.JOINER not in tag}
