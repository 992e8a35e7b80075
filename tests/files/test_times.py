from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest

import unsup_jax as uj

MOMENTS = [
    datetime(2024, 2, 13, 11, 0, tzinfo=UTC),
    datetime(2024, 2, 3, 13, 0, tzinfo=UTC),
    datetime(2023, 12, 1, 0, 5, tzinfo=UTC),
    datetime(1999, 9, 12, 12, 30, tzinfo=UTC),
]
SECONDS = [moment.timestamp() for moment in MOMENTS]


def times(cells, **options):
    table = uj.io.as_table({"when": cells})
    assert table.is_time("when")
    return table.times("when", **options).tolist()


@pytest.mark.parametrize(
    "date",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%A, %d %B %Y"],
)
@pytest.mark.parametrize("clock", [" %H:%M", "T%H:%M:%S.000Z", " %I:%M %p", ", %I:%M:%S%p"])
def test_dates_and_clocks_in_any_spelling(date, clock):
    assert times([moment.strftime(date + clock) for moment in MOMENTS]) == SECONDS


def test_typed_columns_zones_and_mixed_spellings():
    zones = [timezone(timedelta(hours=hours)) for hours in (-8, 5.5, 0, 1)]
    local = [moment.astimezone(zone) for moment, zone in zip(MOMENTS, zones, strict=True)]
    assert times([moment.isoformat() for moment in local]) == SECONDS
    assert times([moment.strftime("%a %b %d %H:%M:%S %z %Y") for moment in local]) == SECONDS
    assert times(pl.Series(MOMENTS).dt.convert_time_zone("Asia/Tokyo")) == SECONDS
    day = datetime(2024, 9, 3, tzinfo=UTC).timestamp()
    assert times(["2024-9-3", "Sept 3rd, 2024", "3-Sep-24", "03SEP2024"]) == [day] * 4


def test_times_of_day_alone():
    hours = np.array(times(["11:00 AM", "01:00 PM", "12:00 a.m.", "12 pm", "23:30"])) / 3600
    assert hours.tolist() == [11, 13, 0, 12, 23.5]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2024", "03/01/2024"], "row 1.*'01/02/2024'.*day or the month"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], "row 3.*no date"),
        (["2024-02-13", "2024-02-14", "2024-02-30"], "row 3.*no date"),
        (["2024-02-13", "2024-02-14", "11:00"], "row 3.*no date"),
        (["2024-02-13", None], "row 2.*no value"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(cells, cause):
    with pytest.raises(ValueError, match=cause):
        times(cells)


def test_numbers_and_words_are_no_dates():
    table = uj.io.as_table({"n": ["20240213", "5"], "word": ["May", "Sunday"]})
    assert not table.is_time("n") and not table.is_time("word")
    assert table.times("n").tolist() == [20240213, 5]
    assert np.isnan(times(["2024-02-13", "NA"], allow_missing=True)[1])
