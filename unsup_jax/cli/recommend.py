"""`unsup-jax recommend`: fit a recommender on a file of ratings, and ask it for items."""

import dataclasses
import logging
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
    column_names,
)
from unsup_jax.cli.results import report
from unsup_jax.cli.sweeping import NO_SWEEP, Floats, Integers, SweepOptions, run_sweep, single

if TYPE_CHECKING:
    import polars as pl
    from jax import Array

    from unsup_jax.recommender.model import Recommender

log = logging.getLogger(__name__)
app = App(name="recommend")

FEWEST_TO_SCORE = 100  # ratings; below this, a held-out score says nothing

Method = Literal[
    "bayes", "als", "gradient", "blend", "popularity", "neighbours", "ease", "bpr", "two-tower"
]
Split = Literal[
    "random", "per-user", "time", "leave-one-out", "leave-last-out", "cold-users", "cold-items"
]
SavedModel = Annotated[Path, Parameter(help="A file from `recommend fit --model` or uj.save.")]
FeatureFile = Annotated[Path | None, Parameter(help="A table whose first column is the id.")]
Length = Annotated[int, Parameter(name="-n", help="The length of a list.")]


@Parameter(name="*", group="Columns of the ratings (found by name, else in this order)")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Columns:
    user: Annotated[str | None, Parameter(help="Who.")] = None
    item: Annotated[str | None, Parameter(help="What.")] = None
    rating: Annotated[str | None, Parameter(help='How well, or how often; "" for none.')] = None
    time: Annotated[str | None, Parameter(help='When; "" for none.')] = None


FOUND = Columns()


@app.command
def fit(
    ratings: InputFile,
    /,
    *,
    user_features: FeatureFile = None,
    item_features: FeatureFile = None,
    method: Method | None = None,
    feedback: Literal["explicit", "binary", "implicit"] | None = None,
    rank: Integers = None,
    steps: Integers = None,
    regularization: Floats = None,
    learning_rate: Floats = None,
    id_rank: Integers = None,
    holdout: float | None = None,
    split: Split = "random",
    columns: Columns = FOUND,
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
        Default: bayes, or for implicit feedback blend, which tunes itself.
    feedback
        Default: implicit for counts or equal ratings, binary if they are 0 or 1, else explicit.
    rank
        The length of the vectors.
    steps
        Of the solver; for two towers, the most.
    regularization
        λ; for two towers, the weight decay.
    learning_rate
        For gradient, bpr and two-tower.
    id_rank
        For two-tower, the length of a vector for each id, beside the towers'.
    holdout
        The share that is held out for scores; 0 fits only once. Default: 0.2.
    split
        What is held out.
    """
    inputs = (ratings, user_features, item_features)
    check_outputs(inputs, model=model, out=out, plot=plot, **sweep.outputs)
    import jax

    from unsup_jax.recommender import methods

    tables = [path and reading.table(path) for path in inputs]
    data = uj.io.index_ratings(*tables, **vars(columns), feedback=feedback)
    chosen, kind = methods.choose_method(data, method, feedback)
    if chosen not in methods.WITH_FEATURES and (user_features or item_features):
        log.warning(
            f"{chosen or 'blend'} takes only titles from features; "
            "bayes and two-tower learn from them"
        )
    if chosen not in ("gradient", "bpr", "two-tower") and learning_rate:
        raise ValueError("--learning-rate is an option of --method gradient, bpr and two-tower")
    if chosen != "two-tower" and id_rank:
        raise ValueError("--id-rank is an option of --method two-tower")
    shapes = {"rank": rank, "steps": steps, "id_rank": id_rank}
    numbers = {"regularization": regularization, "learning_rate": learning_rate}
    options = methods.named_for(chosen, shapes | numbers)

    def fit_on(rows: uj.Ratings, key: "Array", **setting: Any) -> "Recommender":
        part = dataclasses.replace(data, ratings=rows)
        return uj.io.fit_recommender(key, part, method=chosen, feedback=kind, **setting)

    key, held, setting = jax.random.key(seed), None, single(options)
    if holdout or (holdout is None and len(data.ratings) >= FEWEST_TO_SCORE):
        held = _split(key, data.ratings, split, holdout or 0.2)
    train = held.train if held else data.ratings
    if sweep.wanted(options):
        inner, validation = _split(key, train, split, holdout or 0.2)

        def score(key: "Array", **setting: Any) -> dict[str, float]:
            return fit_on(inner, key, **setting).evaluate(validation)

        goal = methods.goal_of(kind)
        _, best = run_sweep(score, key, options, sweep, static=shapes, compiled=False, **goal)
        setting |= best.setting

    with uj.io.progress_bar("Fitting") as progress:
        fitted = fit_on(train, key, progress=progress, **setting)
    result = {"method": fitted.method, "feedback": kind, **setting, "ratings": len(data.ratings)}
    result |= {"users": len(data.users), "items": len(data.items)}
    if held:
        result |= {"held_out": len(held.test), "cold_users": held.cold_users}
        result |= fitted.evaluate(held.test)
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
def compare(
    ratings: InputFile,
    /,
    *,
    models: str = "popularity,neighbours,bpr,als,default",
    k: Integers = None,
    metrics: str = "recall,ndcg",
    test: Path | None = None,
    split: Split | None = None,
    holdout: float | None = None,
    core: int | None = None,
    negatives: int | None = None,
    user_features: FeatureFile = None,
    item_features: FeatureFile = None,
    columns: Columns = FOUND,
    out: Annotated[OutOption, Parameter(help="Write each mean and its interval here.")] = None,
    per_user: Annotated[Path | None, Parameter(help="Write each user's scores here.")] = None,
    seed: SeedOption = 0,
    json: JsonOption = False,
    reading: Reading = DETECT,
) -> None:
    """Compare several recommenders on one split, with 95% intervals over users.

    Parameters
    ----------
    models
        Methods of `recommend fit`, as A,B. `default` is the one for implicit feedback.
    k
        The cut-offs, as 10,20. Default: 10.
    metrics
        Of recall, ndcg, precision, mrr, map, hit_rate and coverage.
    test
        A table of test ratings, in place of a split.
    split
        What is held out. Default: random.
    holdout
        The share that is held out. Default: 0.2.
    core
        First drop users and items until each has this many ratings.
    negatives
        Rank a user's test items among this many drawn ones. Default: among all unseen items.
    """
    check_outputs([ratings, test, user_features, item_features], out=out, per_user=per_user)
    if per_user:
        uj.io.table_suffix(per_user)
    if test and (split, holdout, core) != (None, None, None):
        raise ValueError(
            "--test is a ready split, so it cannot go with --split, --holdout or --core"
        )
    import jax

    key, table = jax.random.key(seed), reading.table(ratings)
    features = [path and reading.table(path) for path in (user_features, item_features)]
    if test:
        data, held = uj.io.index_split(table, reading.table(test), *features, **vars(columns))
    else:
        data = uj.io.index_ratings(table, *features, **vars(columns))
        data = data if core is None else data.k_core(core)
        held = _split(key, data.ratings, split or "random", 0.2 if holdout is None else holdout)
    with uj.io.progress_bar("Comparing") as progress:
        found = uj.compare(
            key,
            held,
            column_names(models) or [],
            k=k or 10,
            metrics=column_names(metrics) or [],
            candidates=negatives,
            user_features=data.user_features,
            item_features=data.item_features,
            are_counts=data.are_counts,
            progress=progress,
        )
    if out:
        uj.io.write_table(out, found.table)
    if per_user:
        ids = data.users.columns(found.per_user["user"].to_numpy())["user"]
        uj.io.write_table(per_user, found.per_user.with_columns(user=ids))
    header, *cells = found.cells()
    rows = (
        found.table.to_dicts() if json else [dict(zip(header, row, strict=True)) for row in cells]
    )
    sizes = {"training_ratings": len(held.train), "held_out": len(held.test)}
    sizes |= {"test_users": found.users, "cold_users": found.cold_users}
    report(sizes | {"scores": rows}, json=json, out=out)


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
    recommender = uj.io.Recommender.around(uj.load(model)).extended(*tables)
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
    _show(
        uj.io.Recommender.around(uj.load(model)).extended(None, table).similar(item, n), out, json
    )


def predict_columns(saved: object, table: "uj.io.Table") -> dict[str, "pl.Series"]:
    """What `unsup-jax predict` adds to a table of users and items."""
    return uj.io.Recommender.around(saved).predict_table(table).to_dict()


def _split(key: "Array", ratings: "uj.Ratings", split: Split, share: float) -> "uj.splits.Split":
    if not 0 < share < 1:
        raise ValueError(f"--holdout must be a share between 0 and 1, but is {share}")
    if split in ("time", "leave-last-out") and ratings.times is None:
        raise ValueError(f"--split {split} needs a column of times: name it with --time")
    return uj.splits.by_name(key, ratings, split, share)


def _parse_ratings(words: list[str], recommender: "Recommender") -> dict[str, float] | list[str]:
    if not any("=" in word for word in words) or (recommender.items.indices(words) >= 0).all():
        return words
    try:
        return {item: float(value) for item, value in (word.rsplit("=", 1) for word in words)}
    except ValueError:
        raise ValueError(f"--rated takes words like 318=4.5, not {' '.join(words)}") from None


def _show(rows: "pl.DataFrame", out: Path | None, json: bool) -> None:
    if out:
        uj.io.write_table(out, rows)
    else:
        report({"items": rows.to_dicts()}, json=json)
