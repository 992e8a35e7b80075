"""What `explain` returns, and its words."""

import math
from collections.abc import Mapping, Sequence

from unsup_jax.anomaly.data import Values
from unsup_jax.core.record import Record, static

NOTABLE = 2.5  # standard deviations


class Explanation(Record):
    """Why rows are unlikely. Every array is rows × columns."""

    deviations: Values  # in standard deviations, with correlations taken out; 0 for a missing value
    values: Values = None  # NaN where a column holds no numbers
    expected: Values = None  # beside the row's other values
    names: tuple[str, ...] | None = static(default=None)
    remarks: Mapping[tuple[int, int], str] | None = None  # by place, on a category or a time

    @property
    def contributions(self) -> Values:
        """How much each column lowers the row's log-density from the peak."""
        return self.deviations**2 / 2

    @property
    def ranking(self) -> Values:
        """Column numbers, the most to blame first."""
        return (-self.contributions).argsort(-1)

    def reasons(self, names: Sequence[str] | None = None, most: int = 3) -> list[str]:
        """Text for each row, such as "load high (+5.2 sd): 102, expected about 50".

        Args:
            names: of the columns. Default: those of the data frame, or their numbers.
            most: columns to name. After the first, each lies 2.5 deviations out, and contributes at
                least a tenth as much.

        Returns:
            A string for each row.
        """
        if names is None:
            names = self.names or [f"column {i}" for i in range(self.deviations.shape[1])]
        deviations, remarks = self.deviations.tolist(), self.remarks or {}
        values, expected = (a if a is None else a.tolist() for a in (self.values, self.expected))

        def reason(row: int, column: int) -> str:
            if (row, column) in remarks:
                return f"{names[column]} {remarks[row, column]}"
            numbers = (values[row][column], expected[row][column]) if values and expected else ()
            return f"{names[column]} {about_a_number(deviations[row][column], *numbers)}"

        return [
            "; ".join(
                reason(row, column)
                for column in columns
                if sizes[column]
                and 10 * sizes[column] ** 2 >= sizes[columns[0]] ** 2
                and (column == columns[0] or abs(sizes[column]) >= NOTABLE)
            )
            for row, (columns, sizes) in enumerate(
                zip(self.ranking[:, :most].tolist(), deviations, strict=True)
            )
        ]


def about_a_number(deviation: float, value: float | None = None, expected: float = 0) -> str:
    text = f"{'high' if deviation > 0 else 'low'} ({deviation:+.3g} sd)"
    if value is None:
        return text
    # Three digits, or as many as tell the two apart.
    size = max(abs(value), abs(expected)) / (abs(value - expected) or math.inf)
    digits = 3 + (min(int(math.log10(size)), 12) if 1 < size < math.inf else 0)
    return f"{text}: {_rounded(value, digits + 1)}, expected about {_rounded(expected, digits)}"


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):.15g}"
