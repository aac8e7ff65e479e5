"""Tables of text to typed rows. Only a bad student, exercise or outcome costs a row."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from lfekt.data import doubts, times, values
from lfekt.data.formats import BINARY, CLOCKS, FILE_NAME, STEPS, SUMMARIES, TRANSACTIONS, plain
from lfekt.data.raw import Rows
from lfekt.data.reading import question, to_json
from lfekt.data.recognition import Layout
from lfekt.data.reshaping import stem
from lfekt.data.staging import NO_ANSWER, Part, Staged
from lfekt.errors import LfektError

MAX_ANSWER_TIME = 365 * 86_400  # seconds
MAX_HINTS = 100_000
_UNITS = {r"min(ute)?s?": 60, r"ms|millis(econds)?": 0.001, r"s|secs?|seconds": 1}  # a name's last word


def parse(
    names: Sequence[str], rows: Rows, part: pl.Series, layout: Layout, separator: str, strict: bool
) -> Staged:
    """Tables of one layout, with the `part` that each row is of. If `strict`, no cell may be bad."""
    parser = _Parser(names, rows.lazy(), part, layout, separator, strict)
    parser.read_answers()
    parser.read_measures()
    time_is = parser.read_times()
    parser.read_keys()
    if layout.format.name in (STEPS, TRANSACTIONS):
        parser.read_steps()
    set_aside = pl.concat(parser.faults).sort("part", "line")
    columns = {role: name for role, name in layout.reading.columns.items() if name}
    notes = {note: count for note, count in parser.notes.items() if count}
    about = to_json(parser.reading), sorted(parser.doubts)
    parts = [Part(name, layout.format.name, columns, time_is, {}, {}, *about) for name in names]
    parts[0] = replace(parts[0], notes=notes, concept_names=parser.concept_names())
    return Staged(parts, pl.DataFrame(parser.columns).filter(parser.sound), set_aside)


class _Parser:
    """Reads a column at a time, so that only one is in memory as text, and keeps each row's first fault."""

    def __init__(
        self,
        names: Sequence[str],
        rows: pl.LazyFrame,
        part: pl.Series,
        layout: Layout,
        separator: str,
        strict: bool,
    ) -> None:
        self.names, self.rows, self.layout, self.separator, self.strict = (
            names,
            rows,
            layout,
            separator,
            strict,
        )
        self.format, self.roles, self.reading = layout.format, layout.places, layout.reading
        line, self.sound = rows.select("line", pl.col("reason").is_null()).collect()
        self.columns = {"part": part.alias("part"), "line": line}
        self.faults = [
            rows.select("line", "reason", "text")
            .drop_nulls("reason")
            .collect()
            .insert_column(0, part.filter(~self.sound).alias("part"))
        ]
        self.notes: dict[str, int] = {}
        self.doubts: set[str] = set()  # roles that `combining` asks about, once it has all rows

    def text(self, role: str) -> pl.Series:
        is_id = role in ("student", "exercise", "step") and not self.format.numbered
        nulls = (values.NULL_IDS if is_id else values.NULL_MARKS) + self.format.nulls
        if self.roles[role][0] == len(self.layout.header) - 1:
            return pl.Series(FILE_NAME, list(map(stem, self.names))).gather(self.columns["part"])
        cells = [values.cleaned(pl.col(str(place)), nulls) for place in self.roles[role]]
        if len(cells) > 1:
            joined = pl.concat_str(cells, separator=values.JOINER, ignore_nulls=True)
            cells = [joined if role == "concepts" else pl.coalesce(cells)]
        return self.rows.select(cells).collect().to_series().alias(self.layout.column(role).lstrip("^"))

    def refuse(self, where: pl.Series, reason: str, text: pl.Series) -> None:
        if (where := where.fill_null(False) & self.sound).any():
            faults = pl.DataFrame([self.columns["part"], self.columns["line"], text.alias("text")]).filter(
                where
            )
            self.faults.append(faults.select("part", "line", reason=pl.lit(reason), text="text"))
            self.sound &= ~where

    def optional(self, role: str, reader: Callable[[pl.Series], pl.Series]) -> pl.Series:
        """A bad cell is unknown. A column that is mostly bad is another one, or is spelt another way."""
        text = self.text(role)
        read = reader(text)
        bad = text.is_not_null() & read.is_null() & self.sound
        if self.strict:
            self.refuse(bad, f"unreadable {text.name}", text)
        elif bad.sum() > max(2, text.count() / 2) or 0 < bad.sum() == text.count() > 1:
            answers = [("time_format=PATTERN", "to give its spelling, as in %d.%m.%Y %H:%M")] * (
                role in CLOCKS
            )
            doubt = f"most of {text.name!r} cannot be read as {role}, such as {text.filter(bad)[0][:60]!r}"
            raise question(doubt, *answers, (f"columns.{role}=", "to leave it unread"))
        self.notes[f"unreadable {text.name}, taken as unknown"] = int(bad.sum())
        return read

    def numbers(self, text: pl.Series, whole: bool = True) -> pl.Series:
        if not values.has_marks(text, self.separator):
            return text
        shown = values.decimal_comma(text) if self.separator else False
        if self.reading.decimal_comma is None and self.separator and shown is not None:
            self.reading = replace(self.reading, decimal_comma=shown)
        return values.numbers(
            text, self.separator, self.reading.decimal_comma if shown is None else shown, whole=whole
        )

    def integers(self, text: pl.Series) -> pl.Series:
        return values.integers(self.numbers(text))

    def bounded(self, column: pl.Series, most: int, what: str) -> pl.Series:
        outside = ~column.is_between(0, most)
        self.notes[f"a negative or impossible {what}, taken as unknown"] = int(outside.sum())
        return column.set(outside, None)

    def read_answers(self) -> None:
        if self.format.answers and "kind" in self.roles:
            kind = self.text("kind")
            self.refuse(~kind.str.contains(self.format.answers).fill_null(False), NO_ANSWER, kind)
        if self.format.questions:  # a sheet of marks may end with its averages
            student = self.text("student")
            self.refuse(student.str.contains(SUMMARIES), NO_ANSWER, student)
        if "correct" in self.roles:
            outcome = self.text("correct")
            if self.separator and not self.format.questions:
                self.pass_over_headers(outcome)
            self.read_outcomes(outcome)
        elif "response" in self.roles:
            self.columns["response"] = self.text("response").cast(pl.Categorical)
        for role in ("student", "exercise"):
            text = self.text(role)
            self.columns[role] = values.ids(text)
            self.refuse(text.is_null(), f"no {text.name}", text)
            self.refuse(self.columns[role].is_null(), f"unreadable {text.name}", text)
        if self.roles.keys() & {"quiz", "step"}:
            names = (
                self.columns[role].cast(pl.String)
                if role == "exercise"
                else self.text(role).str.normalize("NFC")
                for role in ("quiz", "exercise", "step")
                if role in self.roles
            )
            step = pl.concat_str(*map(pl.lit, names), separator=" / ", ignore_nulls=True)
            self.columns["exercise"] = pl.select(step.cast(pl.Categorical)).to_series()
        elif self.roles.get("problem", self.roles["exercise"]) != self.roles["exercise"]:
            self.columns["problem"] = values.ids(self.text("problem"))
        if "concepts" in self.roles:
            self.columns["concepts"] = values.concepts(
                self.text("concepts"), self.format, self.reading
            ).fill_null("")

    def pass_over_headers(self, outcome: pl.Series) -> None:
        """Files that were joined end to end repeat theirs."""
        names = [name.strip() for name in self.layout.header if re.search(r"[^\W\d]", name)]
        if not (again := outcome.is_in(names)).any():
            return
        exercise = self.text("exercise")
        again &= exercise.is_in(names)
        moved = again & ((outcome != outcome.name) | (exercise != exercise.name))
        for line in self.columns["line"].filter(moved):
            raise LfektError(f"line {line} is a header in another order: save that part as its own file")
        self.refuse(again, NO_ANSWER, outcome)

    def read_outcomes(self, text: pl.Series) -> None:
        """A row with an empty outcome stays, with none: it may be a question for the model."""
        pass_mark, mark, most = self.reading.pass_mark, pl.col("mark"), pl.col("most")
        rows = values.marks(text, pass_mark).to_frame("mark")
        rows = rows.with_columns(
            most=values.marks(self.text("max_score"))
            if "max_score" in self.roles
            else pl.lit(None, pl.Float64)
        )
        if "share" in self.roles:  # it comes before the points
            rows = rows.with_columns(rows["most"].set(self.text("share").is_not_null(), None))
        if pass_mark is None and self.format.general and not self.strict and "max_score" not in self.roles:
            doubts.about_minus_one(rows["mark"], text.name)
        needed = (
            most.fill_null(1)
            if pass_mark is None
            else pass_mark * (most.fill_null(1) if pass_mark <= 1 else 1)
        )
        unanswered, beyond, partial, correct = rows.select(
            a=((mark == values.UNANSWERED) & most.is_null() & (pass_mark != 0))
            | (most == 0)
            | (mark.is_null() & (self.format.name == TRANSACTIONS)),
            b=mark.is_finite() & (mark > 1) & most.is_null() & (pass_mark is None),
            c=(mark > 0) & (mark < needed) & (pass_mark is None),
            d=(mark >= needed - 1e-9).cast(pl.Int8),
        )
        self.refuse(unanswered & (rows["mark"].is_not_null() | text.is_null()), NO_ANSWER, text)
        beyond = beyond.fill_null(False) & self.sound
        few = self.reading.max_set_aside * max(len(text), 40) if plain(text.name) in BINARY else 0
        if beyond.sum() > few and not self.strict:
            answers = [("pass_mark=NUMBER", "to name the least score that is right")]
            answers += [("columns.max_score=COLUMN", "if a column has each answer's full marks")] * (
                not self.format.questions
            )
            raise question(
                f"{text.name!r} holds scores above 1, such as {text.filter(beyond)[0]!r}", *answers
            )
        self.refuse(beyond | (text.is_not_null() & rows["mark"].is_null()), f"unreadable {text.name}", text)
        self.notes["partial credit, counted as wrong"] = int((partial & self.sound).sum())
        self.columns["correct"] = correct

    def read_measures(self) -> None:
        for role in self.roles.keys() & {"answer_time", "answer_ms"}:
            # To the millisecond, below which logs hold only float noise.
            taken = self.optional(role, lambda text: self.seconds(text, "answer_ms" in self.roles)).round(3)
            self.columns["answer_time"] = self.bounded(taken, MAX_ANSWER_TIME, "answer time")
        if "hints" in self.roles:
            hints = self.optional("hints", lambda text: values.counts(self.numbers(text)))
            self.columns["hints"] = self.bounded(hints, MAX_HINTS, "hint count").cast(pl.Int32)

    def seconds(self, text: pl.Series, in_ms: bool) -> pl.Series:
        text = (
            self.numbers(text, whole=False)
            if not in_ms or text.str.contains(r"\.\d{1,2}$").any()
            else self.numbers(text)
        )
        bare = text.cast(pl.Float64, strict=False)
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text.name)
        named = [unit for word, unit in _UNITS.items() if words and re.fullmatch(word, words[-1].lower())]
        bare = bare.set(~bare.is_finite(), None) * (0.001 if in_ms else [*named, 1][0])
        unit_is_named = named or plain(text.name) == "answertime"
        if (
            self.format.general
            and bare.count()
            and "answer_time" in self.layout.guessed
            and not unit_is_named
        ):
            self.doubts.add("answer_time")
        return bare if bare.count() == text.count() else bare.fill_null(values.written_seconds(text))

    def moments(self, text: pl.Series) -> pl.Series:
        if "clock" in self.roles:  # a spreadsheet gives a day a time, and a time a day
            clock = self.text("clock").str.replace(r"^\d{4}-\d\d-\d\d[ T]", "")
            text = (text.str.strip_suffix(" 00:00:00") + " " + clock).fill_null(text)
        if times.are_times_of_day(text):
            if "day" not in self.roles:
                unread = " ".join(f"--set data.columns.{role}=" for role in CLOCKS if role in self.roles)
                raise LfektError(
                    f"{text.name!r} holds times of day, which would mix up the days: name the dates with "
                    f"--set data.columns.day=COLUMN; or keep the file's order with {unread}"
                )
            text = (self.text("day").str.strip_suffix(" 00:00:00") + " " + text).alias(text.name)
        reading = replace(self.reading, time_format=self.reading.time_format or self.format.time_format)
        if times.are_numbers(text):
            text = self.numbers(text, whole=False)
            if reading.time_format is None and times.only_give_order(text):
                self.reading = reading = replace(reading, time_format="order")
                self.doubts.add("time_format")
        found, day_first = times.moments(text, reading, self.text("zone") if "zone" in self.roles else None)
        self.reading = replace(self.reading, day_first=day_first)
        return found

    def read_times(self) -> str | None:
        """Returns which of the log's times orders its rows."""
        if "timestamp" in self.layout.guessed:
            doubts.about_time(self.text("timestamp"))
        found = {role: self.optional(role, self.moments) for role in (*CLOCKS, "left") if role in self.roles}
        if not (time_is := next((role for role in CLOCKS if role in found and found[role].count()), None)):
            return None
        if "day" in self.roles and found.keys() >= {"start", "end"}:  # an answer may run past midnight
            found["end"] = found["end"].dt.offset_by(
                (found["end"] < found["start"]).fill_null(False).cast(pl.Int8).cast(pl.String) + "d"
            )
        self.columns["time"] = found.pop(time_is)
        if self.reading.time_format == "order":
            return "order"
        if time_is == "start" and "end" in found and "answer_time" not in self.columns:
            taken = (found["end"] - self.columns["time"]).dt.total_milliseconds() / 1000
            self.columns["answer_time"] = self.bounded(taken, MAX_ANSWER_TIME, "answer time")
        self.columns |= {role: found[role] for role in ("start", "end", "left") if role in found}
        return "end" if time_is == "answered" and "start" not in found else time_is

    def ranks(self, text: pl.Series) -> pl.Series:
        """An order is whole numbers, unless it is mostly times or fractions."""
        whole = self.integers(text)
        if whole.count() * 2 >= text.count():
            return whole
        if times.are_numbers(text):
            return (self.numbers(text, whole=False).cast(pl.Float64, strict=False) * 1000).cast(
                pl.Int64, strict=False
            )
        return times.moments(text, self.reading)[0].dt.epoch("us")

    def read_keys(self) -> None:
        if role := next((role for role in ("id", "row") if role in self.roles), None):
            self.columns["id"] = self.text(role).str.strip_suffix(".0")
            self.doubts |= self.layout.guessed & {role} if self.format.general else set()
        if "order" in self.roles:
            self.columns["rank"] = self.optional("order", self.ranks)
        elif (
            "row" in self.roles
            and (rank := values.integers(names := self.text("row"))).count() == names.count()
        ):
            self.columns["rank"] = rank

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
        attempt = self.optional("attempt", self.integers) if "attempt" in self.roles else nothing
        self.columns["hints"] = self.text("correct").str.to_lowercase().is_in(values.HINTS).cast(pl.Int32)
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
