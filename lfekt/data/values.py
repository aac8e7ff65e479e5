"""Columns of text to typed columns. What cannot be read comes back null, for the caller to account for."""

import polars as pl

from lfekt.data.formats import Format
from lfekt.errors import LfektError

JOINER = "\x1f"  # between the members of a list that is held as text
MAX_ID = 1000  # characters
NULL_IDS = ("NULL", "null", "\\N", "#N/A", "NaN", "nan", "<NA>")  # but a student may be called NA
NULL_MARKS = (*NULL_IDS, "NA", "N/A", "n/a", "None", "NaT", "-", "--", "–", "—", ".", "?")

_RIGHT = "true t yes y correct right pass passed wahr vrai verdadero verdadeiro vero waar"
_WRONG = "false f no n incorrect wrong fail failed hint falsch faux falso onwaar"
_OUTCOMES = dict.fromkeys(_RIGHT.split(), "1") | dict.fromkeys(_WRONG.split(), "0")
_GROUPS = r"^-?[1-9]\d{0,2}(?:[.,]\d{3})$"  # 1,234 and 1.234 can each be read two ways
_FLOATED = r"^(\d+)[.,]00?$"  # a whole number, after a tool took its column for floats
_TEXT = pl.first()


def cleaned(text: pl.Expr, nulls: tuple[str, ...]) -> pl.Expr:
    """Without padding, and null where it is empty or a mark for nothing."""
    bare = text.str.strip_chars()
    return pl.when(~bare.is_in(["", *nulls])).then(bare)


def ids(text: pl.Series, layout: Format) -> pl.Series:
    """Ids stay the user's own text, but for what a tool did to a column of whole numbers."""
    distinct = text.drop_nulls().unique()
    mended = distinct.str.replace(r'^="(.*)"$', "$1").str.replace(r"^'(\d+)$", "$1")  # spreadsheet guards
    if layout.numbered or mended.str.contains(_FLOATED).all():
        mended = mended.str.replace(_FLOATED, "$1")
    # A spreadsheet rounds a long number to 1.23457E+15, which makes one student of many.
    spoiled = mended.str.contains(r"^\d[.,]\d+E\+\d\d$") | (mended.str.len_chars() > MAX_ID)
    return _through(text, distinct, mended.set(spoiled, None))


def concepts(text: pl.Series, layout: Format) -> pl.Series:
    """Each answer's concepts, sorted and joined by JOINER."""
    distinct = text.drop_nulls().unique()
    member = pl.element().str.strip_chars()
    if layout.numbered or distinct.str.contains(r"^(?:(?:\d+[.,]00?)?\x1f?)+$").all():
        member = member.str.replace(_FLOATED, "$1")
    printed = _TEXT.str.contains(
        r"""^\[(?:\s*(?:'[^']*'|"[^"]*"|[\d.]+)\s*,?)*\]$"""
    )  # a list, as code prints it
    members = (
        pl.when(_TEXT.str.contains(JOINER, literal=True))
        .then(_TEXT.str.split(JOINER))
        .when(printed)
        .then(
            _TEXT.str.extract_all(r"""'[^']*'|"[^"]*"|[\d.]+""").list.eval(
                pl.element().str.strip_chars("'\"")
            )
        )
        .when(_TEXT.str.contains(r"^\d+(?:_\d+)+$") & layout.numbered)
        .then(_TEXT.str.split("_"))
        .otherwise(_TEXT.str.split(layout.separator))
        .list.eval(member.filter(member != ""))
    )
    return _through(text, distinct, distinct.to_frame().select(joined(members)).to_series())


def joined(members: pl.Expr) -> pl.Expr:
    return members.list.unique().list.sort().list.join(JOINER)


def credit(text: pl.Series) -> pl.Series:
    """How right an answer is, from 0 to 1."""
    distinct = text.drop_nulls().unique()
    spelled = distinct.str.to_lowercase().replace(_OUTCOMES).str.replace(",", ".", literal=True)
    share = spelled.str.strip_chars_end("% ").cast(pl.Float64, strict=False)
    share /= spelled.str.ends_with("%").cast(pl.Int8) * 99 + 1
    return _through(text, distinct, share.set(~share.is_between(0, 1), None))


def numbers(text: pl.Series, separator: str, decimal_comma: bool | None, *, whole: bool) -> pl.Series:
    """Plain decimal text, whichever marks the column has for thousands and for decimals."""
    if not text.str.contains(r"[^0-9.\-]|\.\d{3}$" if separator else r"[^0-9.\-]").any():
        return text
    text = (
        text.str.normalize("NFKC")
        .str.replace_all(r"(\d)[\s'’](\d{3})", "$1$2")
        .str.replace("−", "-", literal=True)
    )
    if decimal_comma is None:
        decimal_comma = _has_decimal_comma(text, separator, whole)
    if decimal_comma:
        return text.str.replace_all(r"\.(\d{3})\b", "$1").str.replace(",", ".", literal=True)
    return text.str.replace_all(r",(\d{3})\b", "$1")


def _has_decimal_comma(text: pl.Series, separator: str, whole: bool) -> bool:
    unclear = text.str.contains(_GROUPS)
    clear = text.filter(~unclear)
    commas = clear.str.contains(r"^-?[\d.]*,\d+(?:[eE].*)?$|^-?\d+(?:\.\d{3}){2,}$").sum()
    points = clear.str.contains(r"^-?[\d,]*\.\d+(?:[eE].*)?$|^-?\d+(?:,\d{3}){2,}$").sum()
    if commas or points or not unclear.any():
        return commas > points
    example = text.filter(unclear)[0]
    if whole:  # so the mark is for thousands
        return "." in example
    if "." in example or separator == ";":
        return "," in example
    raise LfektError(
        f"{example!r} in column {text.name!r} can be read two ways; "
        "--set data.decimal_comma=true if the comma marks decimals, false if thousands"
    )


def integers(text: pl.Series) -> pl.Series:
    exact = text.cast(pl.Int64, strict=False)
    if exact.null_count() == text.null_count():
        return exact
    number = text.cast(pl.Float64, strict=False)
    return exact.fill_null(number.set(number % 1 != 0, None).cast(pl.Int64, strict=False))


def seconds(text: pl.Series) -> pl.Series:
    """A number, or h:mm:ss."""
    parsed = text.cast(pl.Float64, strict=False)
    if parsed.null_count() > text.null_count():
        parsed = text.str.replace(r" ?(?:s|secs?|seconds?)$", "").cast(pl.Float64, strict=False)
        text = text.str.replace(r"^1899-12-3[01] ", "")  # a spreadsheet's duration is a time on its day zero
        clock = text.str.extract_groups(r"^(?:(\d+) days?,? )?(\d+):(\d\d):(\d\d(?:\.\d+)?)$").struct.unnest()
        days, hours, minutes, rest = clock.cast(pl.Float64)
        parsed = parsed.fill_null(((days.fill_null(0) * 24 + hours) * 60 + minutes) * 60 + rest)
    return parsed.set(~parsed.is_finite(), None)


def _through(text: pl.Series, distinct: pl.Series, read: pl.Series) -> pl.Series:
    """A column has far fewer distinct values than rows, so each is read once."""
    if read.dtype == pl.String:
        read = read.cast(pl.Categorical)
    return read.gather(text.cast(pl.Enum(distinct)).to_physical())
