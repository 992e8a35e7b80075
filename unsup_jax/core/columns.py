"""Which columns of numbers are no measurements, going by their names and values."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

_THINGS = (
    "user|item|movie|product|customer|client|member|employee|patient|student|account|acct|order"
    "|invoice|transaction|ticket|policy|sample|record|serial|case|row|phone|card"
)
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|sku)|id[\W_].*|index|idx|row|user|item|#|unnamed: 0"
    rf"|({_THINGS})[\W_]?(id|no\.?|nr\.?|num|number|#)|zip|(zip|post|postal)[\W_]?code)"
    r"|.*[a-z](Id|ID)"
)
LABEL_NAME = re.compile(
    r"(?i)(.*[\W_])?(labels?|class|target)|(is[\W_]?)?(anomaly|outlier|fraud)"
    r"|(cluster|log_density|prediction)(_input_*)?"
)
DATE_NAME = re.compile(  # a spreadsheet's dates are numbers
    r"(?i:(.*[\W_])?(date|datetime|timestamp|dob)([\W_].*)?|.*ed[\W_](at|on)"
    r"|.*(?<!up)(?<!candi)(?<!vali)(?<!man)date|.*datum)"
    r"|(.*[a-z])?(Date|Timestamp)([A-Z].*)?|date[A-Z].*|.*edAt"
)
# These also end the names of counts and ranks, so the values have to look like codes too.
_CODE_NAME = re.compile(
    r"(?i:(.*[\W_])?(no\.?|num|code|key|ref)|.*(number|nummer|nr\.?|#))|.*[a-z](No|Num|Code|Key)\.?"
)
_EVENT_NAME = re.compile(
    r"(?i).*(joined|born|birthday|created|updated|modified|registered|signup|hired|shipped|since)"
)
_YEARS = range(1800, 2101)


def reason_to_leave_out(name: str, values: np.ndarray, names: Sequence[str]) -> str | None:
    """Why a column of numbers is no measurement.

    Args:
        name: The column's name.
        values: Its numbers, (rows,), with NaN where one is missing.
        names: The names of all the table's columns, in order.

    Returns:
        "ids", "text or dates", "labels" or "row numbers", and None for a measurement.
    """
    if ID_NAME.fullmatch(name) or (_CODE_NAME.fullmatch(name) and _are_codes(values)):
        return "ids"
    if DATE_NAME.fullmatch(name) or (_EVENT_NAME.fullmatch(name) and _are_days(values)):
        return "text or dates"
    is_outcome = name in ("y", "Y") and not {"x", "X"} & set(names)
    if LABEL_NAME.fullmatch(name) or (is_outcome and np.isin(_known(values), (-1, 0, 1)).all()):
        return "labels"
    if name == names[0] and len(names) > 1 and _count_the_rows(values):
        return "row numbers"
    return None


def _are_codes(values: np.ndarray) -> bool:
    values = _known(values)
    is_large_or_distinct = (values >= 1000).all() or 10 <= len(np.unique(values)) == len(values)
    return bool((values % 1 == 0).all() and is_large_or_distinct)


def _are_days(values: np.ndarray) -> bool:
    """As a spreadsheet counts them, from 1927 to 2064."""
    return bool((np.abs(_known(values) - 35_000) <= 25_000).all())


def _count_the_rows(values: np.ndarray) -> bool:
    """Ages and years may go up by one as well, and are measurements."""
    if len(values) < 10 or 1 < values[0] < 100 or values[0] in _YEARS:
        return False
    return bool(values[0] % 1 == 0 and (np.diff(values) == 1).all())


def _known(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def folded_name(name: str) -> str:
    """Equal for names that differ only in letter case, spacing or Unicode form."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name)).casefold()
