"""Entry: an explanation in a data frame's own columns, with words on categories and times."""

import calendar
from collections.abc import Iterator
from typing import Any

import numpy as np

from unsup_jax import parallel
from unsup_jax.anomaly import data
from unsup_jax.anomaly.categories import Categories
from unsup_jax.anomaly.cells import as_text, find_columns
from unsup_jax.anomaly.explanation import Explanation, about_a_number
from unsup_jax.anomaly.model import Columns, Encoded

Remark = tuple[int, str, float, str]
"""A row, a column's name, how far out it is in standard deviations, and the words."""


def explained(
    of_density: Explanation, categories: Categories | None, rows: Encoded, frame: Any
) -> Explanation:
    """The explanation of a density's columns, in the frame's columns and with its categories."""
    columns, remarks = rows.columns, {}
    places = [columns.names.index(name) for name in columns.numbers]

    def spread(numbers: np.ndarray, blank: float) -> np.ndarray:
        whole = np.full((len(numbers), len(columns.names)), blank)
        whole[:, places] = numbers[:, : len(places)]
        return whole

    deviations = spread(of_density.deviations, 0.0)
    # The last words stand, and a category says more than the density does.
    by_category = _on_categories(categories, rows, frame) if categories else ()
    found = [*_on_hours(of_density, columns), *sorted(by_category, key=lambda each: abs(each[2]))]
    for row, name, size, words in found:
        place = row, columns.names.index(name)
        deviations[place], remarks[place] = max(deviations[place], size, key=abs), words
    numbers = spread(of_density.values, np.nan), spread(of_density.expected, np.nan)
    return Explanation(deviations, *numbers, columns.names, remarks)


def _on_hours(explanation: Explanation, columns: Columns) -> Iterator[Remark]:
    for number, name in enumerate(columns.hours):
        pair = _cosine_and_sine(columns, number)
        sizes = np.hypot(*explanation.deviations[:, pair].T)
        for row in np.flatnonzero(sizes).tolist():
            words = _about_an_hour(explanation.values[row, pair], explanation.expected[row, pair])
            yield row, name, sizes[row], words


def _on_categories(categories: Categories, rows: Encoded, frame: Any) -> Iterator[Remark]:
    columns, codes = rows.columns, rows.codes
    with data.concretely():
        found = parallel.serve(_findings, (categories,), (rows.x, codes), 4096, host_rows=2**20)
    pairs, misfits, t, expected = found
    names = ["", *columns.categories, *columns.weekdays]
    given = {} if frame is None else find_columns(frame, columns.categories)
    texts = [*map(as_text, given.values())]
    labels = [(), *([repr(v) for v in values] for values in columns.values)]
    labels += [list(calendar.day_name)] * len(columns.weekdays)
    starts = np.cumsum([0, *columns.sizes])

    def value(row: int, column: int) -> str:
        if code := codes[row, column]:
            return labels[column][code - 1]
        return repr(texts[column - 1][row]) if given else "another value"

    def beside(row: int, column: int) -> str:
        return f" where {names[column]} is {value(row, column)}" if column else ""

    for row, column in np.argwhere(pairs.max(2) > categories.allowance).tolist():
        is_odd_alone = pairs[row, column, 0] > categories.allowance
        other = 0 if is_odd_alone else pairs[row, column].argmax()
        counts = categories.tallies.pairs[starts[column] + 1 : starts[column + 1]]
        usual = counts[:, starts[other] + codes[row, other]]
        likeliest = [
            labels[column][i] for i in np.argsort(-usual)[:2].tolist() if usual[i] > usual.max() / 2
        ]
        words = f"is {value(row, column)}{'' if codes[row, column] else ' (new)'}"
        words += f", expected {' or '.join(likeliest)}{beside(row, other)}"
        yield row, names[column], np.sqrt(2 * pairs[row, column, other]), words

    for row, column in np.argwhere(misfits.sum(2) > categories.allowance).tolist():
        for number in np.flatnonzero(misfits[row, column]).tolist():
            size, hour = t[row, column, number], (number - len(columns.numbers)) // 2
            if hour < 0:
                name = columns.numbers[number]
                words = about_a_number(size, rows.x[row, number], expected[row, column, number])
            else:
                name, size = columns.hours[hour], abs(size)
                pair = _cosine_and_sine(columns, hour)
                words = _about_an_hour(rows.x[row, pair], expected[row, column, pair])
            yield row, name, size, words + beside(row, column)


def _findings(categories: Categories, x: Any, codes: Any) -> tuple[Any, ...]:
    *tests, means = categories.tests(x, codes)
    return *tests, categories.unwarp(means)


def _cosine_and_sine(columns: Columns, hour: int) -> slice:
    """Where `Encoded.x` holds the hour of this number."""
    first = len(columns.numbers) + 2 * hour
    return slice(first, first + 2)


def _about_an_hour(value: np.ndarray, expected: np.ndarray) -> str:
    return f"at {_clock(*value)}, expected about {_clock(*expected)}"


def _clock(cosine: float, sine: float) -> str:
    minutes = round(np.arctan2(sine, cosine) / (2 * np.pi) * 1440) % 1440
    return f"{minutes // 60:02}:{minutes % 60:02}"
