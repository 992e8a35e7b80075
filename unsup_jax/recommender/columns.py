"""Which columns of a table hold the user, the item, the rating and the time.

A name that says so is believed. Otherwise a role goes to the first column that could play it.
"""

import re

import numpy as np
import polars as pl

from unsup_jax.io.tables import ID_NAME, Table, are_numbered

_LONGEST_SCALE = 11  # distinct values, as in 0 to 10, that are never taken for counts
_ENOUGH_ROWS = 20  # for a pattern in the cells to be no accident

_ID = "(id|uuid|no|num|number|code|key|idx|index)"
_LABEL = f"( ?({_ID}|name|title))?"
_USERS = "client|member|visitor|account|listener|reader|viewer|player|shopper|buyer|reviewer"
_ITEMS = "film|song|track|artist|album|article|game|video|anime|business|place|recipe|stock"
_COUNTS = "play|click|view|listen|visit|purchase|stream|download|hit|scrobble|check ?in|interaction"

# For each role, the names that claim it, as words in lower case. An earlier pattern wins.
_NAMES = {
    "user": [f"(user|customer)( ?{_ID})?", f"(.+ )?(user|customer|{_USERS}){_LABEL}|u ?id"],
    "item": [
        f"(item|movie|product|book)( ?{_ID})?",
        f"(.+ )?(item|movie|product|book|{_ITEMS}) ?{_ID}|(.+ )?(sku|isbn|asin)|i ?id",
        f"(item|movie|product|book|{_ITEMS}){_LABEL}",
    ],
    "rating": [
        "ratings?",
        "(?!avg|average|mean|num|total|imdb)(.+ )?(ratings?|stars?|score|grade)|overall|liked?",
    ],
    "time": ["time ?(stamp)?|date ?(time)?|ts|when"],
}
_COUNT_NAME = re.compile(
    rf"(.+ )?(({_COUNTS})s|count|cnt|quantity|qty|units|freq|frequency|hours|minutes|seconds)( .+)?"
    rf"|({_COUNTS}) ?(counts?|time)|(watch|dwell|read) ?time|time (spent|watched|played)|duration"
    r"|(n|num|times|number of) .+"
)
_TIME_NAME = re.compile(r"(.+ )?(time ?(stamp)?|date ?(time)?|ts|epoch)( .+)?|.+ (at|on)|created")
_ROW_NAME = re.compile(f"{_ID}|row|#|unnamed 0|")
_EVENT_NAME = re.compile(
    f"(order|transaction|invoice|review|rating|event|record|row|session|purchase|log|line) ?{_ID}?"
)
_OTHER_NAME = re.compile(
    rf"(.+ )?({_ID}|ref|price|cost|amount|total|revenue|discount|age|year|month|day|hour|zip)"
)


def find_columns(table: Table, **given: str | None) -> dict[str, str]:
    """The column of each role.

    Args:
        table: the ratings, or pairs of users and items.
        **given: for each role that is wanted (user, item, rating, time), its column's name, None
            to look for it, or `NO_COLUMN`.

    Returns:
        The column's name for each role that has one. The user and the item always do.
    """
    found = {role: table.name(name) for role, name in given.items() if name not in (None, "")}
    if len(set(found.values())) < len(found):
        raise ValueError(f"one column cannot have two roles, as in {found}")
    wanted = [role for role, name in given.items() if name is None]

    def free() -> list[str]:
        return [column for column in table.columns if column not in found.values()]

    for role in wanted:
        for pattern in _NAMES[role]:
            if named := [column for column in free() if re.fullmatch(pattern, _words(column))]:
                found[role] = named[0]
                break
    if nameless := [role for role in ("user", "item") if role not in found]:
        if len(free()) < len(nameless):
            raise ValueError(f"{table.source} needs a column of users and a column of items")
        likeliest = sorted(free(), key=lambda column: _doubt_as_ids(table, column))
        found |= zip(nameless, [c for c in free() if c in likeliest[: len(nameless)]], strict=True)

    tests = {"time": _is_time, "rating": _could_be_rating}
    for role in [role for role in tests if role in wanted and role not in found]:
        candidates = sorted(free(), key=lambda column: not _COUNT_NAME.fullmatch(_words(column)))
        for column in candidates:
            if tests[role](table, column) and not _is_attribute(table, column, found):
                found[role] = column
                break
    return {role: found[role] for role in given if role in found}


def holds_counts(column: str, values: np.ndarray) -> bool:
    """Whether a column's values say how often rather than how well, as plays do.

    Its name tells, or else a long tail: ratings lie on a short scale, and fill it.
    """
    if np.isin(values, (0, 1)).all():
        return False
    is_rating = any(re.fullmatch(pattern, _words(column)) for pattern in _NAMES["rating"])
    if _COUNT_NAME.fullmatch(_words(column)) and not is_rating:
        return True
    if values.min() < 0 or pl.Series(values).n_unique() <= _LONGEST_SCALE:
        return False
    middle, top = np.quantile(values, [0.5, 0.99]) - values.min()
    if (values % 1).any():  # such as hours
        return bool(middle < top / 10) and not is_rating
    return bool(middle < top / 5 or top > (1000 if is_rating else 100))


def _words(column: str) -> str:
    """`userId`, `USER_ID` and `User-ID` as `user id`."""
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).lower()))


def _doubt_as_ids(table: Table, column: str) -> int:
    """0 for a column that may well hold users or items, and more the less likely it is to."""
    words = _words(column)
    is_own_id = _ROW_NAME.fullmatch(words) or _EVENT_NAME.fullmatch(words)
    if is_own_id and _never_repeats(table, column):
        return 1
    if table.is_time(column) or _TIME_NAME.fullmatch(words) or _COUNT_NAME.fullmatch(words):
        return 2
    is_first_of_many = column == table.columns[0] and len(table.columns) > 3
    if is_first_of_many and len(table) >= _ENOUGH_ROWS and _never_repeats(table, column):
        return 2
    # An order's number stands in for the user, unless another column says whose order it is.
    others = (c for c in table.columns if c != column and _looks_like_ids(table, c))
    return int(bool(is_own_id) and any(_decides(table, column, other) for other in others))


def _looks_like_ids(table: Table, column: str) -> bool:
    is_text = not table.is_numeric(column) and not table.is_time(column)
    return is_text or bool(ID_NAME.fullmatch(column))


def _never_repeats(table: Table, column: str) -> bool:
    return table.text(column).n_unique() == len(table)


def _is_time(table: Table, column: str) -> bool:
    words = _words(column)
    if not table.is_numeric(column):
        return table.is_time(column) or bool(_TIME_NAME.fullmatch(words))
    if _COUNT_NAME.fullmatch(words) or _OTHER_NAME.fullmatch(words) or ID_NAME.fullmatch(column):
        return False
    # The years 1980 to 2096: in seconds, in thousandths of them and so on, or as 20241231.
    spans = [(3.1e8 * 1000**power, 4e9 * 1000**power) for power in range(4)] + [(1980e4, 2097e4)]
    values = table.values[column]
    return bool(_TIME_NAME.fullmatch(words)) or any(values.is_between(*s).all() for s in spans)


def _could_be_rating(table: Table, column: str) -> bool:
    """Text passes, to be refused when it is read: it may be a rating in words."""
    words, values = _words(column), table.values[column]
    if _COUNT_NAME.fullmatch(words):
        return True
    if ID_NAME.fullmatch(column) or _is_time(table, column):
        return False
    if any(name.fullmatch(words) for name in (_ROW_NAME, _EVENT_NAME, _OTHER_NAME)):
        return False
    if values.has_nulls() or (values % 1 != 0).any():
        return True
    is_dense = np.ptp(values.to_numpy()) < 2 * len(table)
    is_serial = values.is_unique().all() and (values.is_sorted() or is_dense)
    return not ((values >= 1000).all() or (len(table) >= _ENOUGH_ROWS and is_serial))


def _is_attribute(table: Table, column: str, found: dict[str, str]) -> bool:
    """Whether a column describes the user or the item, as a title does, and not the pair."""
    is_bare = are_numbered(table.columns) or len(column) == 1 or _words(column) == "value"
    if (is_bare or _COUNT_NAME.fullmatch(_words(column))) and table.is_numeric(column):
        return False
    return any(_decides(table, found[role], column) for role in ("user", "item"))


def _decides(table: Table, ids: str, other: str) -> bool:
    """Whether each id goes with one cell of the other column, in enough rows to tell."""
    pairs = pl.DataFrame({"id": table.text(ids), "cell": table.text(other)})
    distinct = pairs["id"].n_unique()
    return len(table) >= distinct + _ENOUGH_ROWS and pairs.n_unique() == distinct
