"""Either kind of recommender, fitted on tables and asked by id."""

import logging
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, Self

import numpy as np
import polars as pl
from jax import Array
from numpy.typing import ArrayLike

import unsup_jax as uj
from unsup_jax.core import checks
from unsup_jax.core.record import Record, static
from unsup_jax.io.tables import TableLike, are_numbered, as_table
from unsup_jax.ratings.matrix import Ratings
from unsup_jax.ratings.ranking import TopN
from unsup_jax.recommender.catalog import UNKNOWN, Catalog, Ids, as_ids, catalog_of
from unsup_jax.recommender.columns import find_columns
from unsup_jax.recommender.methods import TWO_TOWER, WITH_FEATURES, choose_method, package_of
from unsup_jax.recommender.rating_tables import IndexedRatings, index_ratings

log = logging.getLogger(__name__)

_MOST_USERS_RANKED, _MOST_COLD_PAIRS = 20_000, 4_000_000  # `evaluate` samples users beyond these


class Recommender(Record, saved_as="io.recommender.Recommender"):
    """A collaborative or two-tower model with its id maps, titles and feature encodings."""

    model: Any
    users: Catalog
    items: Catalog
    columns: dict[str, str]  # what the ratings table called the user and the item
    method: str = static()
    feedback: str = static()

    @classmethod
    def around(cls, model: Any) -> Self:
        """A bare model, with the digits of its indices as ids. A recommender stays as it is."""
        if isinstance(model, cls):
            return model
        if getattr(model, "saved_as", None) not in ("collaborative.Model", "two_tower.Model"):
            raise ValueError("the model file holds no recommender: make one with `recommend fit`")
        users, items = (
            catalog_of(kind, pl.int_range(count, eager=True).cast(pl.String))
            for kind, count in zip(("user", "item"), model.shape, strict=True)
        )
        if model.saved_as.startswith("collaborative."):
            return cls(model, users, items, {}, model.method, model.feedback)
        feedback = "implicit" if model.config.is_contrastive else "explicit"
        return cls(model, users, items, {}, TWO_TOWER, feedback)

    def predict(self, users: Ids, items: Ids) -> pl.DataFrame:
        """A `prediction` for each pair of ids; one id is paired with every id of the other side.

        A stranger is scored as someone without ratings, and `unknown` says where that happened.
        A `bayes` model adds the `low` and `high` ends of a 90% interval.
        """
        users, items = self.users.indices(users), self.items.indices(items)
        if len(users) != len(items) and 1 not in (len(users), len(items)):
            raise ValueError(f"{len(users)} users and {len(items)} items do not make pairs")
        users, items = np.broadcast_arrays(users, items)
        columns = {"prediction": self._core.predict(self.model, users, items, fallback=True)}
        if self._has_intervals:
            columns["low"], columns["high"] = uj.collaborative.interval(
                self.model, users, items, fallback=True
            )
        cases = pl.Series([None, "user", "item", "user and item"])
        columns["unknown"] = cases.gather((users == UNKNOWN) + 2 * (items == UNKNOWN))
        return pl.DataFrame(columns)

    def predict_table(self, pairs: TableLike) -> pl.DataFrame:
        """`predict` for each row of a table, whose columns are found as those of ratings are."""
        table = as_table(pairs)
        names = {role: table.find(self.columns.get(role, role)) for role in ("user", "item")}
        if are_numbered(table.columns):
            names = dict.fromkeys(names)
        predicted = self.predict(*map(table.text, find_columns(table, **names).values()))
        if strangers := predicted["unknown"].count():
            log.warning(
                f"{table.source}: {strangers} of {len(table)} rows name a user or item that the "
                "model does not know, marked in the column `unknown` and scored as having no "
                "ratings"
            )
        return predicted

    def top(self, users: Ids | None = None, n: int = 10) -> pl.DataFrame:
        """The `n` best unseen items of one user, of several, or by default of all."""
        indices = np.arange(len(self.users)) if users is None else self.users.known_indices(users)
        lists = self._core.recommend(self.model, indices, n)
        owners = indices.repeat(lists.valid.sum(1))
        columns = self.users.columns(owners) | self._columns_of(lists)
        if self.feedback != "implicit":
            columns["prediction"] = self._core.predict(self.model, owners, lists.items[lists.valid])
        return pl.DataFrame(columns)

    def similar(self, item: Ids, n: int = 10) -> pl.DataFrame:
        """The `n` items that are most like one item."""
        index = self.items.known_indices([item])
        return pl.DataFrame(self._columns_of(self._core.similar(self.model, index, n)))

    def fold_in(self, ratings: Mapping[Any, float] | Iterable[Any], user: Ids = "new") -> Self:
        """A recommender for one new user, from `{item: rating}` or from a list of liked items."""
        items, values = [ratings] if isinstance(ratings, str) else list(ratings), None
        if hasattr(ratings, "items"):  # a mapping, or a pandas series
            given = dict(ratings.items())
            items, values = list(given), self._on_scale(list(given.values()))
        model = self._core.fold_in(self.model, self.items.known_indices(items), values)
        return self.replace(model=model, users=catalog_of("user", as_ids(user)))

    def extended(
        self, user_features: "TableLike | None" = None, item_features: "TableLike | None" = None
    ) -> Self:
        """A two-tower recommender that also knows the new ids of these feature tables."""
        if self.method != TWO_TOWER and (user_features is not None or item_features is not None):
            raise ValueError(
                f"only two towers take features after fitting; give them to {self.method} in fit"
            )
        model, users, items = self.model, self.users, self.items
        if user_features is not None:
            users, rows = users.extended(user_features)
            model = uj.two_tower.add_users(model, rows) if len(rows) else model
        if item_features is not None:
            items, rows = items.extended(item_features)
            model = uj.two_tower.add_items(model, rows) if len(rows) else model
        return self.replace(model=model, users=users, items=items)

    def evaluate(self, test: Ratings, n: int = 10) -> dict[str, float]:
        """Scores on ratings that a split held out: of the predictions, and of top-`n` lists."""
        scores: dict[str, Any] = {}
        if self.feedback != "implicit":
            predicted = self._core.predict(self.model, test.users, test.items)
            scores["rmse"] = uj.metrics.rmse(test.values, predicted)
            scores["mae"] = uj.metrics.mae(test.values, predicted)
            if self.feedback == "binary" and np.ptp(test.values):
                scores["auc"] = uj.metrics.roc_auc(test.values, predicted)
        if self._has_intervals:
            low, high = uj.collaborative.interval(self.model, test.users, test.items)
            scores["interval_coverage"] = np.mean((low <= test.values) & (test.values <= high))
        if self.feedback != "explicit":
            test = _without_zeros(test)
        users, lists = self._lists_to_judge(test, n)
        quality = uj.ranking.evaluate(lists, test, users)
        scores |= {f"{name}_at_{n}": value for name, value in vars(quality).items()}
        return {name: float(value) for name, value in scores.items()}

    def model_for(self, data: IndexedRatings) -> Any:
        """The bare model, to go on from on `data`, whose indices must mean what they mean here."""
        for own, other in [(self.users, data.users), (self.items, data.items)]:
            is_alike = np.array_equal(other.indices(own.ids), np.arange(len(own)))
            if not is_alike or (own.encoding and own.encoding.names) != (
                other.encoding and other.encoding.names
            ):
                raise ValueError(
                    f"start has other {own.kind}s or features, or has them in another order: "
                    "keep the rows that it was fitted on first, and add new ones after them"
                )
        return self.model

    def _lists_to_judge(self, test: Ratings, n: int) -> tuple[np.ndarray, Any]:
        """Lists for a sample of the test's users. Cold items compete only with each other."""
        shuffled = np.random.default_rng(0).permutation
        users, items = shuffled(np.unique(test.users)), shuffled(np.unique(test.items))
        if np.isin(items, self.model.seen.items).any():
            users = users[:_MOST_USERS_RANKED]
            return users, self._core.recommend(self.model, users, n)
        users = users[: max(1, _MOST_COLD_PAIRS // len(items))]
        scores = self._core.predict(self.model, users[:, None], items)
        return users, items[np.argsort(-scores)[:, :n]]

    @property
    def _core(self) -> ModuleType:
        return package_of(self.method)

    @property
    def _has_intervals(self) -> bool:
        return self.method == "bayes" and self.feedback == "explicit"

    def _columns_of(self, lists: TopN) -> dict[str, Any]:
        """One row for each place in the lists, without their padding."""
        described = self.items.columns(lists.items[lists.valid])
        return {
            "rank": lists.valid.nonzero()[1] + 1,
            **described,
            "score": lists.scores[lists.valid],
        }

    def _on_scale(self, ratings: list[Any]) -> np.ndarray:
        values = checks.as_numbers(ratings, "ratings")
        checks.require_finite(values, "ratings")
        scale = self.model.rating_scale if self.method == TWO_TOWER else self.model.scale
        low, high = float(scale.low), float(scale.high)
        if self.feedback != "explicit" or ((low <= values) & (values <= high)).all():
            return values
        log.warning(f"ratings were clipped to the model's scale, {low:g} to {high:g}")
        return values.clip(low, high)


def fit_recommender(
    key: Array,
    ratings: "TableLike | IndexedRatings",
    user_features: "TableLike | None" = None,
    item_features: "TableLike | None" = None,
    *,
    method: str | None = None,
    feedback: str | None = None,
    **options: Any,
) -> Recommender:
    """Fit a recommender that is asked by id.

    Args:
        key: decides every random choice.
        ratings: a data frame or table, or what `index_ratings` made of one.
        user_features, item_features: tables with a row for each id. "bayes" and "two-tower" learn
            from them, and every method takes titles.
        method: one of `collaborative.fit`'s, or "two-tower". By default that of `start`, or else
            that function's default.
        feedback: "explicit", "binary" or "implicit". By default the table tells.
        **options: for `collaborative.fit`, or for `two_tower.fit`.

    Returns:
        The model with its ids, titles and feature encodings.
    """
    if not isinstance(ratings, IndexedRatings):
        data = index_ratings(ratings, user_features, item_features, feedback=feedback)
    elif user_features is None and item_features is None:
        data = ratings
    else:
        raise ValueError("these ratings are already indexed: give the features to index_ratings")
    if isinstance(start := options.get("start"), Recommender):
        options["start"], method = start.model_for(data), method or start.method
    method, feedback = choose_method(data, method, feedback)
    features = data.user_features, data.item_features
    model = fit_model(key, data.ratings, *features, method, feedback, options)
    if method == TWO_TOWER and model.config.is_contrastive:
        feedback = "implicit"
    return Recommender(
        model, data.users, data.items, data.columns, method or model.method, feedback
    )


def fit_model(
    key: Array,
    ratings: Ratings,
    user_features: ArrayLike | None,
    item_features: ArrayLike | None,
    method: str | None,
    feedback: str,
    options: dict[str, Any],
) -> Any:
    """The bare model of either kind. Methods that cannot learn from features go without."""
    if method in WITH_FEATURES:
        options = {"user_features": user_features, "item_features": item_features} | options
    if method != TWO_TOWER:
        return uj.collaborative.fit(key, ratings, method=method, feedback=feedback, **options)  # type: ignore[arg-type]
    is_contrastive = "config" not in options and options.get("loss") in (None, "contrastive")
    if feedback != "implicit" or not is_contrastive:
        return uj.two_tower.fit(key, ratings, **options)
    # To the contrastive loss every row is a pick, which a count of 0 is not.
    picks, options = _without_zeros(ratings.as_counts()), options | {"loss": "contrastive"}
    return uj.two_tower.fit(key, picks, **options).replace(seen=ratings.seen)


def _without_zeros(ratings: Ratings) -> Ratings:
    """The pairs whose count or 0/1 value is not 0, or all if that leaves none."""
    is_picked = np.asarray(ratings.values) != 0
    return ratings.select(is_picked) if is_picked.any() and not is_picked.all() else ratings
