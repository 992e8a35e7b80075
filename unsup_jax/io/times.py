"""Dates and times of day, as people write them, to seconds."""

import polars as pl

CLOCK = (
    r"(?:^|[ t,])(?<hour>\d\d?)"
    r"(?::(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?\s*(?<half>[ap]\.?m\.?)?"
    r"|\s*(?<whole_half>[ap]\.?m\b\.?))"
    r"\s*(?:z|utc|gmt)?(?:(?<sign>[-+])(?<zone_hours>\d\d?)(?::?(?<zone_minutes>\d\d))?)?"
)
FILLERS = r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|\b(at|of)\b"


def to_seconds(text: pl.Series, *, day_first: bool, local: bool = False) -> pl.Series:
    """Seconds since 1970, or since midnight for a time alone. Null where a cell is neither.

    `day_first` settles only the likes of 03/02/2024. A time without a zone counts as UTC, and with
    `local` every time does.
    """
    text = text.str.strip_chars().str.to_lowercase()
    clock = text.str.extract_groups(CLOCK).struct.unnest()
    if local:
        clock = clock.with_columns(zone_hours=pl.lit("0"), zone_minutes=pl.lit("0"))
    dates = text.str.replace(CLOCK, " ").str.strip_chars()
    if (dates == "").all():
        return _since_midnight(clock).set(clock["hour"].is_null(), None)
    distinct = dates.drop_nulls().unique()
    midnights = dates.replace_strict(distinct, _midnights(distinct, day_first), default=None)
    return midnights + _since_midnight(clock)


def _since_midnight(clock: pl.DataFrame) -> pl.Series:
    def part(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    half = pl.coalesce("half", "whole_half").str.head(1)
    as_written = pl.when(half.is_null() | (part("hour") > 12)).then(part("hour"))
    hour = as_written.otherwise(part("hour") % 12 + 12 * (half == "p"))
    zone = 60 * part("zone_hours") + part("zone_minutes")
    zone = pl.when(pl.col("sign") == "-").then(-zone).otherwise(zone)
    is_valid = (hour <= 24) & (part("minute") < 60) & (part("second") < 61)
    seconds = 60 * (60 * hour + part("minute") - zone) + part("second")
    return clock.select(pl.when(is_valid).then(seconds)).to_series()


def _midnights(dates: pl.Series, day_first: bool) -> pl.Series:
    date = (
        pl.first()
        .str.replace_all(FILLERS, "")
        .str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1 $2 $3")
        .str.replace(r"([a-z]{3})[a-z]*", " $1 ")
        .str.extract_all(r"[a-z]+|\d+")
        .list.join("/")
    )
    orders = ["%d/%m" if day_first else "%m/%d", "%d/%b", "%b/%d"]
    formats = {
        r"^\d{4}/": ["%Y/%m/%d", "%Y/%b/%d"],
        r"/\d{4}$": [f"{order}/%Y" for order in orders],
        r"/\d\d$": [f"{order}/%y" for order in orders],
    }
    day = pl.coalesce(
        pl.when(pl.first().str.contains(year)).then(pl.first().str.to_date(form, strict=False))
        for year, forms in formats.items()
        for form in forms
    )
    return dates.to_frame().select(date).select(day.dt.epoch("s").cast(pl.Float64)).to_series()
