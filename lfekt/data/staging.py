"""One file's rows, typed, with the keys by which they are later merged and ordered."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl

from lfekt.data import times, values
from lfekt.data.formats import REQUIRED
from lfekt.data.settings import DataSettings
from lfekt.data.sources import Raw
from lfekt.errors import LfektError

VERSION = 1
METADATA_KEY = "lfekt.staged"
NO_ANSWER = "not an answer"  # set aside as a matter of course, as are page views
MAX_ANSWER_TIME = 365 * 86_400  # seconds
MAX_HINTS = 100_000

SCHEMA = pl.Schema(
    {
        "student": pl.Categorical(),
        "exercise": pl.Categorical(),
        "concepts": pl.Categorical(),  # joined by values.JOINER
        "correct": pl.Int8(),
        "answer_time": pl.Float64(),
        "hints": pl.Int32(),
        "time": times.UTC,  # the moment that orders the row; Part.time_is says which it is
        "start": times.UTC,  # where the log has it beside that one
        "left": times.UTC,  # a DataShop step's last transaction
        "rank": pl.Int64(),  # the log's own order
        "id": pl.String(),  # the log's own name for the answer
        "retry": pl.Boolean(),  # a DataShop transaction after the first on its step
        "line": pl.Int64(),
        "reason": pl.String(),  # why the row is set aside
        "text": pl.String(),  # what was wrong with it
    }
)


@dataclass(frozen=True)
class Part:
    """What is known of one table: a file, a member of an archive, a sheet or a frame."""

    name: str
    format: str
    columns: dict[str, str]  # role -> the log's name
    time_is: str | None  # "start", "end", "timestamp" (either) or "answered"
    precise: bool  # its times have seconds, so that two tries cannot share one
    notes: dict[str, int]  # what was done to values -> in how many rows
    concept_names: dict[str, str]


@dataclass(frozen=True)
class Staged:
    part: Part
    rows: pl.LazyFrame  # SCHEMA, without the columns that the log has nothing for


def write(tables: list[Staged], path: Path) -> None:
    rows = [table.rows.with_columns(part=pl.lit(at, pl.UInt32)) for at, table in enumerate(tables)]
    about = {"version": VERSION, "parts": [asdict(table.part) for table in tables]}
    pl.concat(rows, how="diagonal").sink_parquet(path, metadata={METADATA_KEY: json.dumps(about)})


def load(path: Path) -> list[Staged]:
    about = json.loads(pl.read_parquet_metadata(path).get(METADATA_KEY, "{}"))
    if about.get("version") != VERSION:
        raise LfektError("is not a log staged by this version of lfekt")
    rows = pl.scan_parquet(path, glob=False)
    return [
        Staged(Part(**part), rows.filter(pl.col("part") == at).drop("part"))
        for at, part in enumerate(about["parts"])
    ]


def parse(raw: Raw, settings: DataSettings) -> Staged:
    table = _Table(raw, settings)
    table.read_answers()
    table.read_measures()
    time_is = table.read_times()
    table.read_keys()
    rows = pl.DataFrame(table.columns | {"reason": table.reason, "text": table.wrong})
    if raw.reading.format.name == "datashop-transactions":
        rows = rows.with_columns(retry=pl.col("retry").fill_null(_is_retry(table)))
    _stop_if_broken(rows, settings)
    precise = "time" in rows and bool((rows["time"].dt.epoch("us") % 60_000_000 != 0).any())
    columns = {role: raw.reading.column(role) for role in raw.reading.places}
    notes = {note: count for note, count in table.notes.items() if count}
    part = Part(raw.name, raw.reading.format.name, columns, time_is, precise, notes, table.concept_names())
    return Staged(part, rows.lazy())


class _Table:
    """Reads a column at a time, so that only one is in memory as text, and keeps each row's first fault."""

    def __init__(self, raw: Raw, settings: DataSettings) -> None:
        self.raw, self.settings, self.format, self.roles = (
            raw,
            settings,
            raw.reading.format,
            raw.reading.places,
        )
        line, self.reason, self.wrong = raw.rows.select("line", "reason", "text").collect()
        self.columns: dict[str, pl.Series] = {"line": line}
        self.notes: dict[str, int] = {}
        if line.is_empty():
            raise LfektError("the log is empty: it has a header and no rows")

    def text(self, role: str) -> pl.Series:
        # A student may be called NA, or a concept None, but no time or count is.
        marks = values.NULL_MARKS + values.DASHES
        if role in ("student", "exercise", "step"):
            marks = ("NULL", "null", "\\N", "#N/A", "NaN", "nan", "<NA>", *["NA"] * self.format.numbered)
        first, *others = (
            values.cleaned(column, marks + self.format.nulls)
            for column in self.raw.rows.select(map(str, self.roles[role])).collect()
        )
        if others:
            first = pl.select(
                pl.concat_str(first, *others, separator=self.format.separator, ignore_nulls=True)
            )[:, 0]
        return first.alias(self.raw.reading.column(role))

    def refuse(self, where: pl.Series, reason: str, text: pl.Series | None = None) -> None:
        if len(rows := (where & self.reason.is_null()).arg_true()):
            self.reason.scatter(rows, reason)
            if text is not None:
                self.wrong.scatter(rows, text.gather(rows))

    def read(self, role: str, reader: Callable[[pl.Series], pl.Series]) -> pl.Series:
        text = self.text(role)
        read = reader(text)
        if read.has_nulls():
            self.refuse(text.is_not_null() & read.is_null(), f"unreadable {text.name}", text)
            if role in REQUIRED:
                self.refuse(text.is_null(), f"no {text.name}")
        return read

    def plain_numbers(self, text: pl.Series, whole: bool = True) -> pl.Series:
        if not self.raw.separator and not text.str.contains(",", literal=True).any():
            return text
        return values.numbers(text, self.raw.separator, self.settings.decimal_comma, whole=whole)

    def integers(self, text: pl.Series) -> pl.Series:
        return values.integers(self.plain_numbers(text))

    def ids(self, text: pl.Series) -> pl.Series:
        return values.ids(text, self.format)

    def read_answers(self) -> None:
        columns = self.columns
        if self.format.name.startswith("datashop"):
            self.refuse(self.text("correct").str.to_lowercase().is_in(["study", "unknown"]), NO_ANSWER)
        if self.format.name == "datashop-transactions":
            self.refuse(self.text("correct").is_null(), NO_ANSWER)
        columns["student"] = self.read("student", self.ids)
        columns["exercise"] = self.read("exercise", self.ids)
        if "step" in self.roles:
            step = pl.concat_str(
                columns["exercise"].cast(pl.String), self.text("step"), separator=" / ", ignore_nulls=True
            )
            columns["exercise"] = pl.select(step.cast(pl.Categorical)).to_series()
        credit = self.read("correct", values.credit)
        self.notes["partial credit, counted as wrong"] = int(credit.is_between(0, 1, closed="none").sum())
        columns["correct"] = (credit == 1).cast(pl.Int8)
        columns["concepts"] = columns["exercise"]
        if "concepts" in self.roles:
            tags = self.text("concepts")
            self.refuse(tags.str.contains("\n", literal=True), f"unreadable {tags.name}", tags)
            columns["concepts"] = values.concepts(tags, self.format).fill_null("")

    def read_measures(self) -> None:
        def bounded(column: pl.Series, most: int, what: str) -> pl.Series:
            outside = ~column.is_between(0, most)
            self.notes[f"a negative or impossible {what}, taken as unknown"] = int(outside.sum())
            return column.set(outside, None)

        def seconds(text: pl.Series) -> pl.Series:
            in_ms = "answer_ms" in self.roles
            return values.seconds(self.plain_numbers(text, whole=in_ms), 1e-3 if in_ms else 1)

        for role in self.roles.keys() & {"answer_time", "answer_ms"}:
            self.columns["answer_time"] = bounded(self.read(role, seconds), MAX_ANSWER_TIME, "answer time")
        if "hints" in self.roles:
            self.columns["hints"] = bounded(self.read("hints", self.integers), MAX_HINTS, "hint count").cast(
                pl.Int32
            )
        elif self.format.name == "datashop-transactions":
            self.columns["hints"] = (self.text("correct").str.to_lowercase() == "hint").cast(pl.Int32)

    def read_times(self) -> str | None:
        zones = self.text("zone") if "zone" in self.roles else None

        def moments(text: pl.Series) -> pl.Series:
            if "clock" in self.roles:
                text = (
                    text.str.strip_suffix(" 00:00:00") + " " + self.text("clock").str.replace(r"^\S{10} ", "")
                ).fill_null(text)
            return times.moments(text, self.settings, zones)

        found = {}
        for role in ("answered", "start", "end", "timestamp", "left"):
            if role in self.roles and times.is_counter(self.text(role)):
                self.notes[f"{self.raw.reading.column(role)} is no date, and gives only the order"] = len(
                    self.reason
                )
                counter = self.read(role, lambda text: text.cast(pl.Float64, strict=False))
                self.columns.setdefault("rank", (counter * 1000).cast(pl.Int64, strict=False))
            elif role in self.roles and (read := self.read(role, moments)).count():
                found[role] = read
        time_is = next((role for role in found if role != "left"), None)
        if time_is:
            self.columns["time"] = found.pop(time_is)
        if time_is == "start" and "end" in found and "answer_time" not in self.columns:
            taken = (found["end"] - self.columns["time"]).dt.total_milliseconds() / 1000
            self.columns["answer_time"] = taken.set(taken < 0, None)
        self.columns |= {role: found[role] for role in ("start", "left") if role in found}
        return time_is

    def read_keys(self) -> None:
        if "order" in self.roles:
            self.columns["rank"] = self.read("order", self.integers)
        elif "row" in self.roles:
            rank = self.integers(self.text("row"))
            if rank.count() == self.text("row").count():
                self.columns.setdefault("rank", rank)
            else:
                self.columns["id"] = self.text("row")
        if "id" in self.roles:
            self.columns["id"] = self.text("id")
        elif self.format.name == "datashop-steps" and "view" in self.roles:
            unit = self.text("unit").fill_null("") if "unit" in self.roles else ""
            self.columns["id"] = self.integers(self.text("view")).cast(pl.String) + " " + unit
        if self.format.name == "datashop-transactions":
            attempt = (
                self.read("attempt", self.integers)
                if "attempt" in self.roles
                else self.reason.clear(len(self.reason))
            )
            self.columns["retry"] = attempt.cast(pl.Int64) > 1

    def concept_names(self) -> dict[str, str]:
        if not self.roles.keys() >= {"concepts", "concept_name"}:
            return {}
        pairs = pl.DataFrame({"id": self.columns["concepts"], "name": self.text("concept_name")})
        pairs = (
            pairs.filter(self.reason.is_null())
            .drop_nulls()
            .unique()
            .cast(pl.String)
            .sort("name", descending=True)
        )
        # Which name belongs to which id is not known where an answer has several.
        return {concept: name for concept, name in pairs.rows() if concept and values.JOINER not in concept}


def _is_retry(table: _Table) -> pl.Series:
    """For transactions that do not number their attempts: whether this view of the step had an earlier one."""
    keys = {
        name: table.columns[name] for name in ("student", "exercise", "time", "rank") if name in table.columns
    }
    frame = pl.DataFrame(keys | {"view": table.text("view") if "view" in table.roles else None})
    ordered = frame.with_row_index().sort(table.reason.is_not_null(), *keys.keys() & {"time"}, "index")
    later = ordered.with_columns(retry=~pl.struct("student", "exercise", "view").is_first_distinct())
    return later.sort("index")["retry"]


def allowed(rows: int, settings: DataSettings) -> float:
    """How many rows may be unusable. In a very short file, one or two are no sign that it is misread."""
    return settings.max_set_aside * max(rows, 40)


def _stop_if_broken(rows: pl.DataFrame, settings: DataSettings) -> None:
    broken = rows.filter(pl.col("reason") != NO_ANSWER)
    if len(broken) > allowed(len(rows), settings) or len(broken) == len(rows):
        reason = broken["reason"].mode().sort()[0]
        line, text = broken.filter(reason=reason).select("line", "text").row(0)
        example = f": {text.strip()[:60]!r}" if text else ""
        raise LfektError(
            f"{len(broken):,} of {len(rows):,} rows cannot be read, more than data.max_set_aside allows "
            f"({settings.max_set_aside:g}); such as line {line}, {reason}{example}"
        )
