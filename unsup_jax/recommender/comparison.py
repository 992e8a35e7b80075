"""Several recommenders on one split: a paper's table, with intervals over users."""

import dataclasses
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from jax import Array
from numpy.typing import ArrayLike

import unsup_jax as uj
from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.keys import fork
from unsup_jax.ratings import ranking, splits
from unsup_jax.ratings.matrix import Ratings, as_ratings
from unsup_jax.ratings.ranking import TopN
from unsup_jax.ratings.splits import Split
from unsup_jax.recommender.columns import holds_counts
from unsup_jax.recommender.methods import method_names
from unsup_jax.recommender.model import Recommender, fit_model
from unsup_jax.sweeps import statistics, tables

log = logging.getLogger(__name__)

MODELS = ("popularity", "neighbours", "bpr", "als", "default")
METRICS = ("recall", "ndcg", "precision", "mrr", "map", "hit_rate", "coverage")
_TITLES = dict(
    zip(METRICS, ["Recall", "NDCG", "Precision", "MRR", "MAP", "Hit rate", "Coverage"], strict=True)
)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` returns. Printed, it is a Markdown table."""

    table: pl.DataFrame  # model, metric, k, mean, low, high
    per_user: pl.DataFrame  # model, user, and a column such as "ndcg@10" for each score
    seconds: dict[str, float]  # that each model took to fit and to list, compilation included
    users: int  # who have test rows
    cold_users: int  # of them, who have no training rows
    confidence: float

    def difference(self, first: str, second: str) -> pl.DataFrame:
        """By how much one model beats another on the same users.

        Args:
            first, second: the models' names.

        Returns:
            For each `score`, the mean `difference`, its interval from `low` to `high`, and the
            `p_value` of a paired t-test.
        """
        for name in (first, second):
            checks.require_choice(name, "a model", self.seconds)
        one, other = (
            self.per_user.filter(model=name).drop("model", "user") for name in (first, second)
        )
        found = [
            (a.name, *statistics.compare(a.to_numpy(), b.to_numpy(), 1, self.confidence)[:4])
            for a, b in zip(one, other, strict=True)
        ]
        return pl.DataFrame(found, ["score", "difference", "low", "high", "p_value"], orient="row")

    def to_markdown(self) -> str:
        """One row for each model, with each score and its interval."""
        return tables.markdown(self.cells())

    def to_latex(self) -> str:
        """The same as a LaTeX `tabular`, which needs booktabs."""
        return tables.latex(self.cells())

    def cells(self) -> list[list[str]]:
        """The text of those tables, row by row, with the header first."""
        scores = self.table.select("metric", "k").unique(maintain_order=True).rows()
        rows = {name: [name] for name in self.seconds}
        for name, mean, low, high in self.table.drop("metric", "k").rows():
            rows[name].append(tables.estimate(mean, low, high, 0))
        return [["Model", *(f"{_TITLES[metric]}@{k}" for metric, k in scores)], *rows.values()]

    def __str__(self) -> str:
        return self.to_markdown()


def compare(
    key: Array,
    split: tuple[Ratings, Ratings],
    models: Iterable[str] | Mapping[str, Any] = MODELS,
    *,
    k: int | Sequence[int] = 10,
    metrics: Sequence[str] = METRICS[:2],
    candidates: int | ArrayLike | None = None,
    user_features: ArrayLike | None = None,
    item_features: ArrayLike | None = None,
    are_counts: bool = False,
    confidence: float = 0.95,
    progress: parallel.Progress | None = None,
) -> Comparison:
    """Fit several recommenders on one split, and judge their lists for every test user.

    Methods learn from implicit feedback, where a rating of any size is one interaction, but for
    "bayes" and those whose options name another `feedback`. Every test pair is relevant, except
    a count or a 0/1 value of 0. A user who has no training rows gets each model's fallback.

    Args:
        key: every fit gets this key.
        split: (train, test), of one shape.
        models: the names of methods, with "default" for the default. Or a dict from a label to a
            name, to a dict of options for `fit_recommender`, or to something that has seen
            `train` alone: a model, `Factors`, or lists (all users, n). A function of
            `(key, train)` may make any of these, or a function that scores one (user, item).
        k: one cut-off, or several.
        metrics: of recall, ndcg, precision, mrr, map, hit_rate and coverage.
        candidates: by default all unseen items are ranked. A number of items to draw beside each
            user's test items, or the candidates themselves as (all users, c), padded with -1.
        user_features, item_features: matrices for "bayes" and "two-tower".
        are_counts: true if the values say how often. Small counts otherwise look like ratings.
        confidence: of the intervals, which are over users for one fit of each model.
        progress: called with (models done, models).

    Returns:
        The means and their intervals, each user's scores, and the size of the test.
    """
    for metric in metrics:
        checks.require_choice(metric, "a metric", METRICS)
    checks.require_between(confidence, "confidence", 0, 1)
    cutoffs = list(dict.fromkeys(checks.require_count(each, "k") for each in np.ravel(k)))
    named = _named(models)
    train, test = _checked(split)
    are_ratings = not are_counts and _are_ratings(train)
    _, test = split = Split(train, _relevant(train, test, are_ratings))
    users = np.unique(test.users)
    if isinstance(candidates, int | np.integer):
        candidates = splits.sample_candidates(fork(key, 0), split, int(candidates))
    if candidates is not None:
        candidates = _rows_of(candidates, "candidates", train.shape[0], users)

    summaries, scores, seconds = [], [], {}
    for name, model in named.items():
        began = time.perf_counter()
        fitted = _fitted(key, model, train, (user_features, item_features), are_ratings)
        lists = _lists(fitted, train, users, max(cutoffs), candidates)
        seconds[name] = time.perf_counter() - began
        quality = ranking.evaluate(lists, test, users, k=cutoffs, per_user=True)
        each = {
            (metric, cutoff): np.asarray(getattr(quality, metric), float)[..., column]
            for metric in metrics
            for column, cutoff in enumerate(cutoffs)
        }
        summaries += [(name, *score, *_estimate(each[score], confidence)) for score in each]
        columns = {"{}@{}".format(*score): values for score, values in each.items() if values.ndim}
        scores.append(pl.DataFrame({"model": name, "user": users} | columns))
        if progress:
            progress(len(seconds), len(named))
    table = pl.DataFrame(summaries, ["model", "metric", "k", "mean", "low", "high"], orient="row")
    return Comparison(
        table.fill_nan(None), pl.concat(scores), seconds, len(users), split.cold_users, confidence
    )


def _named(models: Iterable[str] | Mapping[str, Any]) -> dict[str, Any]:
    """The models by label, with every name of a method checked before any is fitted."""
    models = [models] if isinstance(models, str) else models
    named = dict(models) if isinstance(models, Mapping) else {name: name for name in models}
    if not named or not all(isinstance(label, str) for label in named):
        raise ValueError("models must be the names of methods, or a dict from labels to models")
    for model in named.values():
        method = model.get("method") if isinstance(model, Mapping) else model
        if isinstance(method, str):
            checks.require_choice(method, "method", ("default", *method_names()))
    return named


def _checked(split: tuple[Ratings, Ratings]) -> Split:
    if not isinstance(split, tuple | list) or len(split) != 2:
        raise ValueError("split must be (train, test), such as uj.splits.random gives")
    train, test = map(as_ratings, split)
    if train.shape != test.shape:
        raise ValueError(
            f"train has the shape {train.shape}, but test has {test.shape}: pass shape="
        )
    return Split(train, test)


def _relevant(train: Ratings, test: Ratings, are_ratings: bool) -> Ratings:
    """The test pairs that a list can and should hold."""
    pairs = [np.ravel_multi_index((part.users, part.items), part.shape) for part in (test, train)]
    if (is_repeat := np.isin(pairs[0], pairs[1])).all():
        raise ValueError("every test pair is among the training pairs")
    if is_repeat.any():
        log.warning(f"left out {is_repeat.sum():,} test pairs that are among the training pairs")
    is_relevant = ~is_repeat & (are_ratings | (test.as_counts().values != 0))
    return test if is_relevant.all() else test.select(is_relevant)


def _are_ratings(train: Ratings) -> bool:
    """Whether the values lie on a scale, rather than saying whether or how often."""
    values = np.asarray(train.values)
    return not (train.is_log or np.isin(values, (0, 1)).all() or holds_counts("", values))


def _fitted(
    key: Array, model: Any, train: Ratings, features: tuple[Any, Any], are_ratings: bool
) -> Any:
    if callable(model):
        return model(key, train)
    if not isinstance(model, str | Mapping):
        return model
    options = {"method": model} if isinstance(model, str) else dict(model)
    method = options.pop("method", "default")
    feedback = options.pop("feedback", "explicit" if method == "bayes" else "implicit")
    if feedback == "implicit" and are_ratings:
        train = train.replace(values=np.ones_like(train.values))
    if method == "default":
        method = None if feedback == "implicit" else "bayes"
    return fit_model(key, train, *features, method, feedback, options)


def _lists(
    model: Any, train: Ratings, users: np.ndarray, n: int, candidates: np.ndarray | None
) -> TopN | np.ndarray:
    model = model.model if isinstance(model, Recommender) else model
    if getattr(model, "saved_as", None) == "two_tower.Model":
        return uj.two_tower.recommend(
            model.replace(seen=train.seen), users, n, candidates=candidates
        )
    if not isinstance(model, TopN | np.ndarray | Array | list):
        return uj.collaborative.recommend(model, users, n, seen=train, candidates=candidates)
    if candidates is not None:
        raise ValueError("ready-made lists cannot be ranked among candidates: pass their model")
    if isinstance(model, TopN):
        return model.replace(items=_rows_of(model.items, "lists", train.shape[0], users))
    return _rows_of(model, "lists", train.shape[0], users)


def _rows_of(items: ArrayLike, name: str, count: int, users: np.ndarray) -> np.ndarray:
    matrix = np.asarray(items)
    if matrix.ndim != 2 or len(matrix) != count:
        raise ValueError(
            f"{name} need a row for each of the {count} users, not shape {matrix.shape}"
        )
    return matrix[users]


def _estimate(values: np.ndarray, confidence: float) -> list[float]:
    """A mean over users and its interval. Coverage is one number, and has none."""
    interval = statistics.bootstrap_interval(values, confidence=confidence)
    return np.clip([values.mean(), *interval], 0, 1).tolist()
