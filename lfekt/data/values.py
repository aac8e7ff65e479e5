"""Columns of text to typed columns. What cannot be read comes back null, for the caller to account for."""

import math

import polars as pl

from lfekt.data import doubts
from lfekt.data.formats import Format
from lfekt.data.raw import JOINER as JOINER
from lfekt.data.reading import question
from lfekt.settings import DataSettings

MAX_ID = 1000  # characters
NULL_IDS = ("NULL", "null", "\\N", "#N/A", "NaN", "nan", "<NA>")  # but a student may be called NA
NULL_MARKS = (*NULL_IDS, "NA", "N/A", "n/a", "None", "NaT", "-", "--", "–", "—", ".", "?")
FLOATED = r"^(\d+)[.,]00?$"  # a whole number, after a tool took its column for floats
UNANSWERED = -1.0

_RIGHT = "true t yes y correct right pass passed ok wahr vrai verdadero verdadeiro vero waar"
_WRONG = "false f no n incorrect wrong fail failed falsch faux falso onwaar error bug jit"
HINTS = ("hint", "initial_hint", "hint_level_change")
_NEITHER = ("study", "unknown", "skipped", "unanswered", "not yet graded", "requires grading")
# Words are right or wrong whatever the pass mark.
_MARKS = dict.fromkeys(_RIGHT.split(), math.inf) | dict.fromkeys((*_WRONG.split(), *HINTS), -math.inf)
_MARKS |= dict.fromkeys(("partial", "partially correct", "partly correct"), -math.inf)
_MARKS |= dict.fromkeys(_NEITHER, UNANSWERED)
_GROUPS = r"^-?[1-9]\d{0,2}(?:[.,]\d{3})$"  # 1,234 and 1.234 can each be read two ways
_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATIONS = (  # each gives days, hours, minutes and seconds
    r"^(?:1899-12-3[01] )?(?:(\d+) days?,? )?(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)$",  # a spreadsheet's day zero
    rf"^(?i)p?(?:{_NUMBER} ?d(?:ays?)? ?)?t?(?:{_NUMBER} ?h(?:ours?|rs?)? ?)?"
    rf"(?:{_NUMBER} ?m(?:in(?:ute)?s?)? ?)?(?:{_NUMBER} ?s(?:ec(?:ond)?s?)?)?$",  # ISO 8601, or words
)
_TEXT = pl.first()


def cleaned(text: pl.Expr, nulls: tuple[str, ...]) -> pl.Expr:
    """Without padding, and null where it is empty or a mark for nothing."""
    bare = text.str.strip_chars()
    return pl.when(~bare.is_in(["", *nulls])).then(bare)


def _spelt(ids: pl.Expr) -> pl.Expr:
    """Ids stay the user's own text, but for accents stored apart, and what a tool did to a whole number."""
    return ids.str.normalize("NFC").str.replace(FLOATED, "$1")


def ids(text: pl.Series) -> pl.Series:
    distinct = text.drop_nulls().unique()
    mended = _spelt(
        _TEXT.str.replace(r'^="(.*)"$', "$1").str.replace(r"^'(\d+)$", "$1")
    )  # spreadsheet guards
    # A spreadsheet rounds a long number to 1.23457E+15, which makes one student of many.
    spoiled = mended.str.contains(r"^\d[.,]\d+E\+\d\d$") | (mended.str.len_chars() > MAX_ID)
    return _through(text, distinct, distinct.to_frame().select(pl.when(~spoiled).then(mended)).to_series())


def concepts(text: pl.Series, layout: Format, settings: DataSettings, ask: bool = True) -> pl.Series:
    """Each answer's concepts, sorted and joined by JOINER."""
    distinct = text.drop_nulls().unique()
    separator = layout.separator if settings.concept_separator is None else settings.concept_separator
    if separator is None and ask:
        doubts.about_concept_lists(distinct.sort(), text.name)
    member = r"""'[^']*'|"[^"]*"|[\d.]+"""
    members = (
        pl.when(_TEXT.str.contains(JOINER, literal=True))
        .then(_TEXT.str.split(JOINER))
        .when(_TEXT.str.contains(rf"^\[(?:\s*(?:{member})\s*,?)*\]$"))  # a list, as code prints it
        .then(_TEXT.str.extract_all(member).list.eval(pl.element().str.strip_chars("'\"")))
        .when(_TEXT.str.contains(r"^\{[^{}]*\}$") & (separator != ""))  # as PostgreSQL does
        .then(_TEXT.str.extract_all(r'"[^"]*"|[^,{}]+').list.eval(pl.element().str.strip_chars('"')))
        .when(_TEXT.str.contains(r"^\d+(?:_\d+)+$") & layout.numbered)
        .then(_TEXT.str.split("_"))
        .when(_TEXT.str.contains(r"^\d+(?:; ?\d+)+$") & (separator is None))
        .then(_TEXT.str.split(";"))
        .otherwise(_TEXT.str.split("|" if separator is None else separator or JOINER))
        .list.eval(_spelt(pl.element().str.strip_chars()))
    )
    return _through(text, distinct, distinct.to_frame().select(joined(members)).to_series())


def joined(members: pl.Expr) -> pl.Expr:
    return members.list.filter(pl.element() != "").list.unique().list.sort().list.join(JOINER)


def marks(text: pl.Series, pass_mark: float | None = None) -> pl.Series:
    """What an answer scored. A percentage, or 3/4, is a share, unless the pass mark is above 1."""
    distinct = text.drop_nulls().unique()
    spelled = distinct.str.normalize("NFKC").str.to_lowercase().str.replace(",", ".", literal=True)
    number = spelled.str.strip_chars_end("% ").cast(pl.Float64, strict=False)
    points, most = spelled.str.extract_groups(rf"^{_NUMBER} ?/ ?{_NUMBER}$").struct.unnest().cast(pl.Float64)
    number = number.fill_null(points)
    if (pass_mark or 0) <= 1:
        number /= most.fill_null(spelled.str.ends_with("%").cast(pl.Int8) * 99 + 1)
    word = spelled.str.strip_suffix(".").replace_strict(_MARKS, default=None, return_dtype=pl.Float64)
    return _through(text, distinct, word.fill_null(number.set(~number.is_finite(), None)))


def decimal_comma(text: pl.Series) -> bool | None:
    """Whether the numbers show that a comma marks decimals, or that a point does."""
    clear = text.filter(~text.str.contains(_GROUPS))
    commas = clear.str.contains(r"^-?[\d.]*,\d+(?:[eE].*)?$|^-?\d+(?:\.\d{3}){2,}$").sum()
    points = clear.str.contains(r"^-?[\d,]*\.\d+(?:[eE].*)?$|^-?\d+(?:,\d{3}){2,}$").sum()
    return commas > points if commas or points else None


def has_marks(text: pl.Series, separator: str) -> bool:
    """Whether there may be more than decimal points. Numbers stored as such have no `separator`."""
    return text.str.contains(r"[^0-9.\-]|\.\d{3}$" if separator else r"[^0-9.\-]").any()


def numbers(text: pl.Series, separator: str, comma: bool | None, *, whole: bool) -> pl.Series:
    """Plain decimal text. Only 1,234 and 1.234 depend on whether a `comma` marks decimals."""
    text = (
        text.str.normalize("NFKC")
        .str.replace_all(r"(\d)[\s'’](\d{3})", "$1$2")
        .str.replace("−", "-", literal=True)
    )
    unclear = text.filter(text.str.contains(_GROUPS))
    if len(unclear) and (whole or comma is None):
        comma = ("." if whole else ",") in unclear[0]  # a whole number's mark is for thousands
        if comma and not whole and separator != ";":
            answers = (
                ("decimal_comma=true", "if the comma marks decimals"),
                ("decimal_comma=false", "if thousands"),
            )
            raise question(f"{unclear[0]!r} in {text.name!r} can be read two ways", *answers)
    commas = (
        pl.when(_TEXT.str.contains(_GROUPS))
        .then(bool(comma))
        .otherwise(_TEXT.str.contains(r"^[^,]*,\d+[^.,]*$|^-?\d+(?:\.\d{3}){2,}$"))
    )
    with_comma = _TEXT.str.replace_all(r"\.(\d{3})\b", "$1").str.replace(",", ".", literal=True)
    plain = pl.when(commas).then(with_comma).otherwise(_TEXT.str.replace_all(r",(\d{3})\b", "$1"))
    return text.to_frame().select(plain).to_series()


def integers(text: pl.Series) -> pl.Series:
    exact = text.cast(pl.Int64, strict=False)
    if exact.null_count() == text.null_count():
        return exact
    number = text.cast(pl.Float64, strict=False)
    return exact.fill_null(number.set(number % 1 != 0, None).cast(pl.Int64, strict=False))


def counts(text: pl.Series) -> pl.Series:
    """Whole numbers, where yes is one."""
    found = integers(text)
    if found.null_count() == text.null_count():
        return found
    words = marks(text)
    return found.fill_null((words > 0).cast(pl.Int64).set(words.is_finite(), None))


def written_seconds(text: pl.Series) -> pl.Series:
    """Of durations that say their unit: m:ss, h:mm:ss, PT1M5S, 1 min 5 secs."""
    distinct = text.drop_nulls().unique()
    found = pl.repeat(None, len(distinct), dtype=pl.Float64, eager=True)
    for pattern in _DURATIONS:
        parts = distinct.str.extract_groups(pattern).struct.unnest().cast(pl.Float64)
        total = pl.sum_horizontal(pl.nth(at) * unit for at, unit in enumerate((86_400, 3600, 60, 1)))
        found = found.fill_null(
            parts.select(pl.when(pl.any_horizontal(pl.all().is_not_null())).then(total)).to_series()
        )
    return _through(text, distinct, found)


def _through(text: pl.Series, distinct: pl.Series, read: pl.Series) -> pl.Series:
    """A column has far fewer distinct values than rows, so each is read once."""
    if read.dtype == pl.String:
        read = read.cast(pl.Categorical)
    return read.gather(text.cast(pl.Enum(distinct)).to_physical())
