"""The data frame that a sweep's tables come in."""

from typing import Any

import polars as pl

_WHOLE: dict[str, Any] = {
    "tbl_cols": -1,
    "tbl_rows": 100,
    "tbl_width_chars": -1,
    "fmt_str_lengths": 200,
}


class Frame(pl.DataFrame):
    """A polars data frame that prints every column."""

    def __str__(self) -> str:
        with pl.Config(**_WHOLE):
            return super().__str__()

    def _repr_html_(self, **options: Any) -> str:
        with pl.Config(**_WHOLE):
            return super()._repr_html_(**options)
