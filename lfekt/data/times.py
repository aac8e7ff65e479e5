"""Moments as people write them, to UTC."""

import zoneinfo

import polars as pl

from lfekt.data import values
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

UTC = pl.Datetime("us", "UTC")

_SPREADSHEET_DAYS = (30_000, 60_000)  # 1982 to 2064, in days since 1899-12-30
_UNIX_DAY = 25_569
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_CLOCK = (
    r"(?:[\s,t_]+(?:at\s)?(?<hour>\d\d?)[:.h](?<minute>\d\d)(?:[:.](?<second>\d\d)(?:[.,](?<fraction>\d+))?)?)?"
    r"\s*(?:(?<half>[ap])\.?\s?m\.?)?\s*(?<zone>z|utc|gmt)?\s*(?:(?<sign>[+-])(?<hours>\d\d?):?(?<minutes>\d\d)?)?"
)
_WRITTEN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?"
    r"(?<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.\s]+(?<b>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,\s]+(?<c>\d{1,4})"
    rf"{_CLOCK}$"
)


def is_counter(text: pl.Series) -> bool:
    """Whether a column counts steps or seconds from a moment that it does not name, and so is no date."""
    number = text.cast(pl.Float64, strict=False).drop_nulls()
    if len(number) * 2 < text.count():
        return False
    dated = (
        number.is_between(*_SPREADSHEET_DAYS) | number.is_between(19_700_101, 21_001_231) | (number >= 1e8)
    )
    return bool(dated.sum() < 0.9 * len(number))


def moments(text: pl.Series, settings: DataSettings, zones: pl.Series | None = None) -> pl.Series:
    """Unix time in any unit, spreadsheet days, or a written date. `zones` names each row's time zone."""
    local, exact = _iso(text)
    for read in (_numeric, _written):
        unread = (text.is_not_null() & local.is_null() & exact.is_null()).arg_true()
        if len(unread):
            found_local, found_exact = read(text.gather(unread), settings)
            local.scatter(unread, found_local)
            exact.scatter(unread, found_exact)
    if zones is not None:
        for zone in set(zones.drop_nulls().unique()) & zoneinfo.available_timezones():
            exact = exact.fill_null(_in_utc(local.set(zones.ne_missing(zone), None), zone))
    exact = exact.fill_null(_in_utc(local, settings.timezone))
    return exact.set(~exact.dt.year().is_between(1971, 2200), None)


def _in_utc(local: pl.Series, zone: str) -> pl.Series:
    try:
        aware = local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    except pl.exceptions.ComputeError:
        raise LfektError(f"unknown data.timezone {zone!r}; give a name such as Europe/Paris") from None
    return aware.dt.convert_time_zone("UTC")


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


def _numeric(text: pl.Series, settings: DataSettings) -> tuple[pl.Series, pl.Series]:
    text = text.set(~text.str.contains(r"^[\d\s,.']+$|^\d\.\d{9,}[eE]\+?\d+$"), None)
    text = values.numbers(text, ";", settings.decimal_comma, whole=False)
    number = pl.col("number")
    micros = (
        pl.when(number >= 1e17)
        .then(number / 1e3)
        .when(number >= 1e14)
        .then(number)
        .when(number >= 1e11)
        .then(number * 1e3)
        .when(number >= 1e8)
        .then(number * 1e6)
    )
    days = pl.when(number.is_between(*_SPREADSHEET_DAYS)).then(((number - _UNIX_DAY) * 864e5).round() * 1e3)
    digits = pl.when(pl.col("text").str.contains(r"^(?:19|20)\d{6}(?:\d{6})?$")).then("text")
    local = pl.coalesce(
        days.cast(pl.Int64).cast(pl.Datetime("us")),
        digits.str.pad_end(14, "0").str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False),
    )
    frame = pl.DataFrame({"text": text, "number": text.cast(pl.Float64, strict=False)})
    exact = pl.when(local.is_null()).then(micros.round().cast(pl.Int64, strict=False).cast(UTC))
    found = frame.select(local=local, exact=exact)
    return found["local"], found["exact"]


def _written(text: pl.Series, settings: DataSettings) -> tuple[pl.Series, pl.Series]:
    parts = text.str.to_lowercase().str.extract_groups(_WRITTEN).struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False)

    def month(name: str) -> pl.Expr:
        return pl.col(name).str.head(3).replace_strict(_MONTHS, range(1, 13), default=number(name))

    year_first = (pl.col("a").str.len_bytes() == 4) & number("a").is_not_null()
    numerals = ~year_first & number("a").is_not_null() & number("b").is_not_null()
    both = parts.select(a=number("a"), b=number("b"), text=text).filter(parts.select(numerals).to_series())
    day_first = pl.when(numerals).then(_is_day_first(both, settings)).otherwise(number("a").is_not_null())
    short_year = number("c") + pl.when(number("c") < 70).then(2000).when(number("c") < 100).then(
        1900
    ).otherwise(0)
    half = pl.col("half")
    fields = [
        pl.when(year_first).then(number("a")).otherwise(short_year),
        pl.when(year_first | day_first).then(month("b")).otherwise(month("a")),
        pl.when(year_first).then(number("c")).when(day_first).then(number("a")).otherwise(number("b")),
        pl.when(half.is_null())
        .then(number("hour").fill_null(0))
        .otherwise(number("hour") % 12 + 12 * (half == "p")),
        number("minute").fill_null(0),
        number("second").fill_null(0),
        pl.col("fraction").fill_null("0"),
    ]
    moment = pl.format("{}-{}-{} {}:{}:{}.{}", *fields).str.to_datetime(
        "%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False
    )
    east = (number("hours") * 60 + number("minutes").fill_null(0)) * pl.when(pl.col("sign") == "-").then(
        -1
    ).otherwise(1)
    zoned = pl.col("zone").is_not_null() | pl.col("sign").is_not_null()
    found = parts.with_columns(moment=moment).select(
        local=pl.when(~zoned).then("moment"),
        exact=pl.when(zoned).then(pl.col("moment") - pl.duration(minutes=east.fill_null(0))).cast(UTC),
    )
    return found["local"], found["exact"]


def _is_day_first(dates: pl.DataFrame, settings: DataSettings) -> bool:
    """For dates such as 01/02/2024, whose first two numbers are `a` and `b`."""
    unclear = dates.filter(pl.col("a") != pl.col("b"))
    if settings.day_first is not None or unclear.is_empty():
        return bool(settings.day_first)
    days, months = (unclear["a"] > 12).any(), (unclear["b"] > 12).any()
    if days != months:
        return days
    raise LfektError(
        f"day and month cannot be told apart in dates such as {unclear['text'][0]!r}; "
        "--set data.day_first=true or false"
    )
