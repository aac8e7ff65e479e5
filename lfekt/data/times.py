"""Moments as people write them, to UTC: ISO, Unix time, `data.time_format`, or whatever dateutil can read."""

import re
import zoneinfo
from dataclasses import replace
from datetime import datetime

import polars as pl
from dateutil import parser

from lfekt.data.reading import question
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

UTC, LOCAL = pl.Datetime("us", "UTC"), pl.Datetime("us")
UNITS = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "order": 1e3}  # in microseconds

_UNIX = (6.3e8, 4.2e9)  # seconds, from 1990 to 2100
_SPREADSHEET_DAYS, _UNIX_DAY = (30_000, 60_000), 25_569  # 1982 to 2064, in days since 1899-12-30
_DIGITS = r"^(?:19|20)\d\d[01]\d[0-3]\d(?:\d{6})?$"
# Hours from UTC, for the short names that mean one thing.
_ZONES = {
    "UTC": 0,
    "GMT": 0,
    "Z": 0,
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}
_ZONES |= {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_NUMERALS = r"^(?:[A-Za-z]+,? )?(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{2,4})"  # day and month, in either order
_WRITTEN = (
    rf"^\d{{4}}[-/.]\d\d?[-/.]\d|{_NUMERALS}|\d\d?[ -][A-Za-z]{{3,9}}[ -]\d\d|[A-Za-z]{{3,9}} \d\d?,? \d{{4}}"
)
_CLOCK = r"(?s)^(.*?\d.*?)(?:[\s,T_]+(\d\d?)[:.h]([0-5]\d)(?:[:.]([0-5]\d(?:[.,]\d+)?))?(.*))?$"


def _unix(number: pl.Expr) -> pl.Expr:
    """Microseconds, where a number is a Unix time in any unit."""
    return pl.coalesce(
        pl.when((number / unit).is_between(*_UNIX)).then(number * (1e6 / unit)) for unit in (1, 1e3, 1e6, 1e9)
    )


def _share_of_dates(text: pl.Series) -> float:
    """Of a column of numbers. Zero stands for none."""
    number = pl.first().cast(pl.Float64, strict=False)
    fractional = pl.first().str.contains(r"\.\d{4}").mean() > 0.5  # unlike seconds of the day
    days = number.is_between(*_SPREADSHEET_DAYS) & (fractional | ("date" in text.name.lower()))
    dated = _unix(number).is_not_null() | days | pl.first().str.contains(_DIGITS)
    return float(text.to_frame().select(dated.filter(number != 0).mean()).item() or 0)


def are_numbers(text: pl.Series) -> bool:
    some = text.drop_nulls().head(1000)
    numeric = some.str.contains(r"^-?[\d\s,.']*\d(?:[eE]\+?\d+)?$") & ~some.str.contains(_NUMERALS)
    return 2 * int(numeric.sum()) > len(some)


def look_like_times(text: pl.Series) -> bool:
    text = text.filter(text != "")
    return len(text) > 0 and max(_share_of_dates(text), text.str.contains(_WRITTEN).sum() / len(text)) >= 0.9


def are_times_of_day(text: pl.Series) -> bool:
    some = text.drop_nulls().head(1000).str.strip_chars()
    return 2 * int(some.str.contains(r"(?i)^\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)?$").sum()) > len(some)


def only_give_order(numbers: pl.Series) -> bool:
    """Whether numbers count steps or seconds from a moment that they do not name, and so are no dates."""
    if 0.1 < (share := _share_of_dates(numbers)) < 0.9:
        answers = (
            ("time_format=milliseconds", "(or seconds) if they count on from one moment"),
            ("time_format=order", "if they only give the order"),
        )
        raise question(f"only some numbers in {numbers.name!r} could be Unix times", *answers)
    return share < 0.9


def day_first(text: pl.Series, settled: bool | None) -> bool | None:
    """For dates such as 01/02/2024. None if no date depends on it."""
    dates = text.filter(text.str.contains(_NUMERALS)).unique().sort()
    a, b, year = dates.str.extract_groups(_NUMERALS).struct.unnest().cast(pl.Int64)
    if year.is_between(1, 31).all() and year.n_unique() > a.n_unique() + 1:
        advice = "with their spelling, where %y is the year, as in %y-%m-%d %H:%M"
        raise question(f"dates such as {dates[0]!r} may begin with the year", ("time_format=PATTERN", advice))
    shown = {
        first: found[0]
        for first, later in ((True, a > 12), (False, b > 12))
        if len(found := dates.filter(later))
    }
    if settled is not None and (not settled) in shown:
        order = f"{'month' if settled else 'day'} first"
        raise LfektError(
            f"{shown[not settled]!r} has the {order}, but data.day_first is {str(settled).lower()}"
        )
    if len(shown) == 2:
        raise LfektError(
            f"{shown[True]!r} has the day first and {shown[False]!r} the month: write all dates one way"
        )
    if settled is None and not shown and len(unclear := dates.filter(a != b)):
        answers = ("day_first=true", "if the day is first"), ("day_first=false", "if the month is")
        raise question(f"day and month cannot be told apart in dates such as {unclear[0]!r}", *answers)
    return next(iter(shown), settled)


def moments(
    text: pl.Series, settings: DataSettings, zones: pl.Series | None = None
) -> tuple[pl.Series, bool | None]:
    """And whether the day comes first. `zones` names each row's time zone."""
    (local, exact), first = _iso(text), settings.day_first
    for read in (_declared,) if settings.time_format else (_iso_with_offset, _numeric, _written):
        unread = (text.is_not_null() & local.is_null() & exact.is_null()).arg_true()
        if len(unread):
            rest = text.gather(unread)
            first = day_first(rest, first) if read is _written else first
            for column, found in zip(
                (local, exact), read(rest, replace(settings, day_first=first)), strict=True
            ):
                column.scatter(unread, found)
    if zones is not None:
        for zone in zones.drop_nulls().unique():
            exact = exact.fill_null(_in_utc(local.set(zones.ne_missing(zone), None), _zone(zone, settings)))
    exact = exact.fill_null(_in_utc(local, settings.timezone or "UTC"))
    return exact if settings.time_format else exact.set(~exact.dt.year().is_between(1971, 2200), None), first


def zone_of(settings: DataSettings) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(settings.timezone or "UTC")
    except (KeyError, ValueError, OSError):
        raise LfektError(
            f"unknown data.timezone {settings.timezone!r}; give a name such as Europe/Paris"
        ) from None


def _zone(name: str, settings: DataSettings) -> str:
    if name.upper() in _ZONES:
        return f"Etc/GMT{-_ZONES[name.upper()]:+}"
    if name in zoneinfo.available_timezones():
        return name
    if not settings.timezone:
        raise question(
            f"the time zone {name!r} could be several", ("timezone=ZONE", "to name it, as in Europe/London")
        )
    return settings.timezone


def _in_utc(local: pl.Series, zone: str) -> pl.Series:
    zone_of(DataSettings(timezone=zone))
    return local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").dt.convert_time_zone(
        "UTC"
    )


# Each reader gives the times that name no zone, and those that do.
def _iso(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    written = pl.first()
    bare = written.str.replace("T", " ", literal=True).str.strip_suffix("Z").str.strip_suffix("+00:00")
    parsed = bare.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False, cache=False)
    columns = {
        "moment": pl.when(written.str.slice(4, 1) == "-").then(parsed),
        "zulu": written.str.ends_with("Z") | written.str.ends_with("+00:00"),
    }
    moment, zulu = text.to_frame().lazy().select(**columns).collect()  # lazily, so a piece at a time
    return moment.set(zulu, None), moment.set(~zulu, None).cast(UTC)


def _iso_with_offset(text: pl.Series, _: DataSettings) -> pl.DataFrame:
    written = pl.when(pl.first().str.slice(4, 1) == "-").then(pl.first().str.replace("T", " ", literal=True))
    exact = written.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%z", time_unit="us", strict=False, cache=False)
    return text.to_frame().select(local=pl.repeat(None, pl.len(), dtype=LOCAL), exact=exact)


def _days(number: pl.Expr) -> pl.Expr:
    return (((number - _UNIX_DAY) * 864e5).round() * 1e3).cast(pl.Int64, strict=False).cast(LOCAL)


def _numeric(text: pl.Series, settings: DataSettings) -> pl.DataFrame:
    rounded = pl.first().str.contains(r"^\d\.\d{0,8}[eE]")  # by a spreadsheet, to hours or worse
    number, digits = (
        pl.when(~rounded).then(pl.first().cast(pl.Float64, strict=False)),
        pl.when(pl.first().str.contains(_DIGITS)).then(pl.first()),
    )
    local = pl.coalesce(
        pl.when(number.is_between(*_SPREADSHEET_DAYS)).then(_days(number)),
        digits.str.pad_end(14, "0").str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False),
    )
    exact = pl.when(local.is_null()).then(_unix(number).round().cast(pl.Int64, strict=False).cast(UTC))
    return text.to_frame().select(local=local, exact=exact)


def _declared(text: pl.Series, settings: DataSettings) -> pl.DataFrame:
    form, number = settings.time_format or "", pl.first().cast(pl.Float64, strict=False)
    if form in UNITS:
        found = (number * UNITS[form]).round().cast(pl.Int64, strict=False).cast(UTC)
    elif form == "days":
        found = _days(number)
    elif "%" in form:
        found = pl.first().str.to_datetime(form.replace(".%f", "%.f"), time_unit="us", strict=False)
    else:
        raise LfektError(f"data.time_format is {', '.join(UNITS)}, days, or a pattern such as %d.%m.%Y %H:%M")
    try:
        read = text.to_frame().select(found).to_series()
    except pl.exceptions.PolarsError as error:
        raise LfektError(f"data.time_format cannot be {form!r}: {str(error).splitlines()[0]}") from None
    nothing = read.clear(len(read))
    return pl.DataFrame(
        {"local": nothing.cast(LOCAL), "exact": read}
        if read.dtype == UTC
        else {"local": read, "exact": nothing.cast(UTC)}
    )


def _written(text: pl.Series, settings: DataSettings) -> pl.DataFrame:
    """dateutil takes one value at a time, so it is given each distinct hour, and the minutes are added."""

    def offset(name: str | None, seconds: int | None) -> int | None:
        if name and seconds is None:
            _zone(name, settings)
            return _ZONES[name.upper()] * 3600 if name.upper() in _ZONES else None
        return seconds

    def parsed(hour: str) -> tuple[datetime | None, float | None]:
        # dateutil would take GMT+3 for west of Greenwich, and stop at the zone's name that JavaScript adds.
        hour = re.sub(r"(?i)(utc|gmt)(?=[+-])|(?<=[+-]\d{4}) \(.*\)$", "", hour)
        first = bool(settings.day_first and re.match(_NUMERALS, hour))
        try:
            found = parser.parse(hour, dayfirst=first, default=datetime(1, 1, 1), tzinfos=offset)
        except (ValueError, OverflowError):
            return None, None
        east = found.utcoffset()
        return found.replace(tzinfo=None), None if east is None else east.total_seconds()

    parts = (
        text.set(~text.str.contains(_WRITTEN + r"|\d(?:st|nd|rd|th)\b|^\d{8}T"), None)
        .str.extract_groups(_CLOCK)
        .struct.unnest()
    )
    day, hour, minute, second, rest = map(pl.nth, range(5))
    past_hour = minute.cast(pl.Float64).fill_null(0) * 60 + second.str.replace(",", ".").cast(
        pl.Float64
    ).fill_null(0)
    parts = parts.select(hour=pl.coalesce(pl.format("{} {}:00{}", day, hour, rest), day), past_hour=past_hour)
    hours = [(hour, *parsed(hour)) for hour in parts["hour"].drop_nulls().unique()]
    known = pl.DataFrame(hours, {"hour": pl.String, "moment": LOCAL, "east": pl.Float64}, orient="row")

    def later(seconds: pl.Expr) -> pl.Expr:
        return pl.col("moment") + pl.duration(microseconds=(seconds * 1e6).round().cast(pl.Int64))

    return parts.join(known, "hour", "left", maintain_order="left").select(
        local=pl.when(pl.col("east").is_null()).then(later(pl.col("past_hour"))),
        exact=later(pl.col("past_hour") - pl.col("east")).cast(UTC),
    )
