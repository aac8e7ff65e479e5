"""Tables that hold several answers in a row, to a row for each."""

from pathlib import PurePosixPath

import polars as pl

from lfekt.data import doubts, raw, values
from lfekt.data.formats import Format, plain
from lfekt.data.recognition import question_columns
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

_LISTS = ("questions", "concepts", "responses", "timestamps", "usetimes", "selectmasks", "isrepeat")
_SOUND = pl.col("reason").is_null()


def stem(name: str) -> str:
    return PurePosixPath(name).name.removesuffix(".gz").rsplit(".", 1)[0]


def long(table: raw.Raw, layout: Format, settings: DataSettings) -> raw.Raw:
    if layout.sequences:
        return _from_sequences(table)
    return _from_questions(table, layout, settings) if layout.questions else table


def _rebuilt(
    table: raw.Raw, rows: pl.DataFrame, answers: pl.DataFrame, columns: list[tuple[str, str]]
) -> raw.Raw:
    """`columns` are the new header's names, each with its column in `answers`."""
    cells = {str(place): column for place, (_, column) in enumerate(columns)}
    broken = rows.filter(~_SOUND).select(*raw.ACCOUNTS)
    every = pl.concat([answers.select(*raw.ACCOUNTS, **cells), broken], how="diagonal")
    return raw.from_text(table.name, [name for name, _ in columns], every, separator=table.separator)


def _from_questions(table: raw.Raw, layout: Format, settings: DataSettings) -> raw.Raw:
    """A column for each question. A cell that is empty is no answer."""
    header, pattern = table.header, (layout.general and settings.questions) or layout.questions or ""
    quiz = f"{stem(table.name)} / " * bool(settings.quiz_per_file)
    asked: dict[str, tuple[str, str | None]] = {}  # by column: the question, and its full marks
    for place, match in enumerate(question_columns(header, pattern)):
        if match and layout.name == "canvas":
            asked[str(place + 1)] = match["question"], header[place + 1]
        elif match:
            asked[str(place)] = (
                quiz + (match.groupdict().get("question") or match[0]),
                match.groupdict().get("max"),
            )
    if not asked:
        raise LfektError(
            "no column is named like a question; match their names with --set data.questions=PATTERN"
        )
    if layout.general and not settings.questions:
        doubts.about_question_columns(header, [header[int(place)] for place in asked])
    own = [("question", "question"), ("points", "points"), ("max_points", "most")]
    others = [
        (name, str(place))
        for place, name in enumerate(header)
        if str(place) not in asked and plain(name) not in ("question", "points", "maxpoints")
    ]
    rows = table.read(range(len(header)), False).lazy().collect()
    cells = rows.filter(_SOUND).unpivot(
        list(asked), index=[*raw.ACCOUNTS, *(place for _, place in others)], value_name="points"
    )
    cells = cells.filter(values.cleaned(pl.col("points"), values.NULL_MARKS).is_not_null()).sort(
        "line", maintain_order=True
    )
    names, most = (
        pl.col("variable").replace_strict(list(asked), each, return_dtype=pl.String)
        for each in zip(*asked.values(), strict=True)
    )
    return _rebuilt(table, rows, cells.with_columns(question=names, most=most), own + others)


def _from_sequences(table: raw.Raw) -> raw.Raw:
    """pyKT's files pad with -1, mask what an earlier window held, and repeat an answer for each concept."""
    names = {plain(name): str(place) for place, name in enumerate(table.header)}
    lists = {name: names[name] for name in _LISTS if name in names}
    rows = table.read([int(place) for place in (names["uid"], *lists.values())], False).lazy().collect()
    rows = rows.with_columns(pl.col(lists.values()).str.split(",").list.eval(pl.element().str.strip_chars()))
    uneven = pl.any_horizontal(pl.col(lists.values()).list.len() != pl.col(names["responses"]).list.len())
    rows = rows.with_columns(
        reason=pl.when(uneven).then(pl.lit("its lists differ in length")).otherwise("reason")
    )
    answers = rows.filter(_SOUND).explode(*lists.values())
    answers = answers.filter(
        pl.col(lists[name]) != "-1" for name in ("responses", "selectmasks") if name in lists
    )
    new = pl.col(lists["isrepeat"]) != "1" if "isrepeat" in lists else pl.col("line") > 0
    answers = answers.with_columns(number=new.cum_sum().over(names["uid"]).cast(pl.String))
    return _rebuilt(
        table, rows, answers, [("uid", names["uid"]), *lists.items(), ("answer_number", "number")]
    )
