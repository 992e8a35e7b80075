"""`unsup-jax recommend`: fit a recommender on a file of ratings, and ask it for items."""

import dataclasses
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

import unsup_jax as uj
from unsup_jax.cli.options import (
    DETECT,
    InputFile,
    JsonOption,
    ModelOption,
    OutOption,
    PlotOption,
    Reading,
    SeedOption,
    check_outputs,
)
from unsup_jax.cli.results import report
from unsup_jax.cli.sweeping import NO_SWEEP, Floats, Integers, SweepOptions, run_sweep, single

if TYPE_CHECKING:
    from unsup_jax.recommender.model import Recommender

log = logging.getLogger(__name__)
app = App(name="recommend")

FEWEST_TO_SCORE = 100  # ratings; below this, a held-out score says nothing

Split = Literal["random", "per-user", "time", "cold-users", "cold-items"]
SavedModel = Annotated[Path, Parameter(help="A file from `recommend fit --model` or uj.save.")]
FeatureFile = Annotated[Path | None, Parameter(help="A table whose first column is the id.")]
ColumnName = Annotated[str | None, Parameter(group="Columns of the ratings")]
Length = Annotated[int, Parameter(name="-n", help="The length of a list.")]


@app.command
def fit(
    ratings: InputFile,
    /,
    *,
    user_features: FeatureFile = None,
    item_features: FeatureFile = None,
    method: Literal["bayes", "als", "gradient", "two-tower"] | None = None,
    feedback: Literal["explicit", "binary", "implicit"] | None = None,
    rank: Integers = None,
    steps: Integers = None,
    regularization: Floats = None,
    learning_rate: Floats = None,
    holdout: float | None = None,
    split: Split = "random",
    user: ColumnName = None,
    item: ColumnName = None,
    rating: ColumnName = None,
    time: ColumnName = None,
    model: ModelOption = None,
    out: Annotated[OutOption, Parameter(help="Write every user's top 10 here.")] = None,
    plot: Annotated[PlotOption, Parameter(help="Draw the learning curve here.")] = None,
    seed: SeedOption = 0,
    json: JsonOption = False,
    sweep: SweepOptions = NO_SWEEP,
    reading: Reading = DETECT,
) -> None:
    """Fit a recommender and score it on held-out ratings. What is saved is fitted on all of them.

    Parameters
    ----------
    method
        Default: bayes, or als for implicit feedback.
    feedback
        Default: implicit for counts or equal ratings, binary if they are 0 or 1, else explicit.
    rank
        The length of the vectors.
    steps
        Of the solver; for two towers, the most.
    regularization
        λ; for two towers, the weight decay.
    learning_rate
        For gradient and two-tower.
    holdout
        The share that is held out for scores; 0 fits only once. Default: 0.2.
    split
        What is held out.
    user
        Default: the one that is named so, or else the first.
    item
        Default: the one that is named so, or else the second.
    rating
        Default: the one that is named so, or else the next that could be. "" for none.
    time
        Default: one that is named so or holds dates. "" for none.
    """
    inputs = (ratings, user_features, item_features)
    check_outputs(inputs, model=model, out=out, plot=plot, **sweep.outputs)
    import jax

    from unsup_jax.recommender.model import choose_method

    tables = [path and reading.table(path) for path in inputs]
    data = uj.io.index_ratings(
        *tables, user=user, item=item, rating=rating, time=time, feedback=feedback
    )
    chosen, kind = choose_method(data, method, feedback)
    if chosen in ("als", "gradient") and (user_features or item_features):
        log.warning(
            f"{chosen} takes only titles from features; bayes and two-tower learn from them"
        )
    if chosen in ("bayes", "als") and learning_rate:
        raise ValueError("--learning-rate is an option of --method gradient and two-tower")
    penalty = "weight_decay" if chosen == "two-tower" else "regularization"
    options = {
        "rank": rank,
        "steps": steps,
        penalty: regularization,
        "learning_rate": learning_rate,
    }

    def fit_on(rows: uj.Ratings, key: Any, **setting: Any) -> "Recommender":
        part = dataclasses.replace(data, ratings=rows)
        return uj.io.fit_recommender(key, part, method=chosen, feedback=kind, **setting)

    key, train, test = jax.random.key(seed), data.ratings, None
    if holdout or (holdout is None and len(train) >= FEWEST_TO_SCORE):
        train, test = _split(key, train, split, holdout or 0.2)
    setting = single(options)
    if sweep.wanted(options):
        inner, validation = _split(key, train, split, holdout or 0.2)
        setting |= _best_setting(partial(fit_on, inner), validation, key, options, sweep, kind)

    with uj.io.progress_bar("Fitting") as progress:
        fitted = fit_on(train, key, progress=progress, **setting)
    result = {"method": chosen, "feedback": kind, **setting, "ratings": len(data.ratings)}
    result |= {"users": len(data.users), "items": len(data.items)}
    if test is not None:
        result |= {"held_out": len(test), **fitted.evaluate(test)}
        if model or out:
            with uj.io.progress_bar("Fitting on all ratings") as progress:
                fitted = fit_on(data.ratings, key, progress=progress, **setting)
    if model:
        uj.save(model, fitted)
    if out:
        uj.io.write_table(out, fitted.top())
    if plot:
        uj.plot.save_figure(plot, uj.plot.recommender_training(fitted.model))
    report(result, json=json, out=out)


@app.command
def top(
    model: SavedModel,
    /,
    *,
    user: list[str] | None = None,
    rated: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    n: Length = 10,
    user_features: FeatureFile = None,
    item_features: FeatureFile = None,
    out: OutOption = None,
    json: JsonOption = False,
    reading: Reading = DETECT,
) -> None:
    """List the best items that a user has not rated.

    Parameters
    ----------
    user
        An id; repeat it for several. With --out, the default is every user.
    rated
        A new user's ratings, as ITEM=RATING ITEM=RATING, or the items alone if they were liked.
    user_features
        Users that a two-tower model has not met, in a table like the one that it was fitted on.
    item_features
        The same for items.
    """
    check_outputs([model, user_features, item_features], out=out)
    if user and rated:
        raise ValueError("--rated describes a new user, so it cannot go with --user")
    if not (user or rated or out):
        raise ValueError("say whose list: --user ID, --rated ITEM=RATING, or --out FILE for all")
    tables = [path and reading.table(path) for path in (user_features, item_features)]
    recommender = _as_recommender(uj.load(model)).extended(*tables)
    if rated:
        recommender = recommender.fold_in(_parse_ratings(rated, recommender))
    _show(recommender.top(user, n), out, json)


@app.command
def similar(
    model: SavedModel,
    /,
    *,
    item: Annotated[str, Parameter(help="An id.")],
    n: Length = 10,
    item_features: Annotated[
        Path | None, Parameter(help="Items that a two-tower model has not met.")
    ] = None,
    out: OutOption = None,
    json: JsonOption = False,
    reading: Reading = DETECT,
) -> None:
    """List the items that are most like one item."""
    check_outputs([model, item_features], out=out)
    table = item_features and reading.table(item_features)
    _show(_as_recommender(uj.load(model)).extended(None, table).similar(item, n), out, json)


def predict_columns(saved: Any, table: "uj.io.Table") -> dict[str, Any]:
    """What `unsup-jax predict` adds to a table of users and items."""
    from unsup_jax.io.tables import are_numbered
    from unsup_jax.recommender.columns import find_columns

    recommender = _as_recommender(saved)
    fitted_on = {role: recommender.columns.get(role, role) for role in ("user", "item")}
    names = {
        role: None if are_numbered(table.columns) else table.find(name)
        for role, name in fitted_on.items()
    }
    columns = recommender.predict(*map(table.text, find_columns(table, **names).values()))
    if strangers := columns["unknown"].count():
        log.warning(
            f"{table.source}: {strangers} of {len(table)} rows name a user or item that the model "
            "does not know, marked in the column `unknown` and scored as having no ratings"
        )
    return columns.to_dict()


def _split(key: Any, ratings: "uj.Ratings", split: Split, share: float) -> tuple[Any, Any]:
    if not 0 < share < 1:
        raise ValueError(f"--holdout must be at least 0 and below 1, but is {share}")
    if split != "time":
        return getattr(uj.splits, split.replace("-", "_"))(key, ratings, share)
    if ratings.times is None:
        raise ValueError("--split time needs a column of times: name it with --time")
    return uj.splits.by_time(ratings, share)


def _best_setting(
    fit_with: Callable[..., "Recommender"],
    validation: "uj.Ratings",
    key: Any,
    options: dict[str, Any],
    sweep: SweepOptions,
    feedback: str,
) -> dict[str, Any]:
    def score(key: Any, **setting: Any) -> dict[str, float]:
        return fit_with(key, **setting).evaluate(validation)

    goal: dict[str, Any] = {"metric": "rmse", "direction": "min"}
    if feedback == "implicit":
        goal = {"metric": "ndcg_at_10", "direction": "max"}
    _, best = run_sweep(
        score, key, options, sweep, static=("rank", "steps"), compiled=False, **goal
    )
    return best.setting


def _as_recommender(saved: Any) -> "Recommender":
    if isinstance(saved, uj.io.Recommender):
        return saved
    if getattr(saved, "saved_as", None) not in ("collaborative.Model", "two_tower.Model"):
        raise ValueError("the model file holds no recommender: make one with `recommend fit`")
    return uj.io.Recommender.around(saved)


def _parse_ratings(words: list[str], recommender: "Recommender") -> dict[str, float] | list[str]:
    if not any("=" in word for word in words) or (recommender.items.indices(words) >= 0).all():
        return words
    try:
        return {item: float(value) for item, value in (word.rsplit("=", 1) for word in words)}
    except ValueError:
        raise ValueError(f"--rated takes words like 318=4.5, not {' '.join(words)}") from None


def _show(rows: Any, out: Path | None, json: bool) -> None:
    if out:
        uj.io.write_table(out, rows)
    else:
        report({"items": rows.to_dicts()}, json=json)
