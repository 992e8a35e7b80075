"""`unsup-jax cluster`: k-means on the rows of a table."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

import unsup_jax as uj
from unsup_jax.cli.options import (
    DETECT,
    ColumnsOption,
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
from unsup_jax.cli.predict import model_and_matrix
from unsup_jax.cli.results import report
from unsup_jax.cli.sweeping import NO_SWEEP, Floats, Integers, SweepOptions, run_sweep, single

if TYPE_CHECKING:
    import numpy as np
    from jax import Array
    from numpy.typing import ArrayLike

log = logging.getLogger(__name__)

COLUMNS_SHOWN = 5
ROWS_SAMPLED = 50_000
UNEVEN_SCALES = 10  # a column this much wider than another all but decides the distances


def cluster(
    file: InputFile,
    /,
    *,
    k: Annotated[
        Integers, Parameter(alias="-k", help="The number of clusters. Default: it is chosen.")
    ] = None,
    max_k: Annotated[
        int | None,
        Parameter(
            validator=Number(gte=2),
            help="Without --k, the most to try. Default: the root of the rows, from 10 to 60.",
        ),
    ] = None,
    columns: ColumnsOption = None,
    standardize: Annotated[
        bool, Parameter(help="Give every column mean 0 and deviation 1 first.")
    ] = False,
    metric: Annotated[
        Literal["euclidean", "cosine"], Parameter(help="cosine clusters the rows' directions.")
    ] = "euclidean",
    weights: Annotated[str | None, Parameter(help="The column of each row's weight.")] = None,
    restarts: Annotated[Integers, Parameter(help="Fresh starts, of which the best wins.")] = None,
    effort: Annotated[Floats, Parameter(help="Above 2, search longer for a lower inertia.")] = None,
    model: ModelOption = None,
    out: OutOption = None,
    plot: PlotOption = None,
    elbow: Annotated[
        Path | None, Parameter(help="Without --k, draw the distortion against k here.")
    ] = None,
    seed: SeedOption = 0,
    json: JsonOption = False,
    reading: Reading = DETECT,
    sweep: SweepOptions = NO_SWEEP,
) -> None:
    """Group the rows of a table with k-means. --out adds the column cluster."""
    check_outputs([file], model=model, out=out, plot=plot, elbow=elbow, **sweep.outputs)
    options = {"k": k, "restarts": restarts, "effort": effort, "metric": metric}
    if not k and sweep.wanted(options):
        raise ValueError("a sweep needs --k")
    if k and (max_k or elbow):
        raise ValueError("--max-k and --elbow are for choosing k: leave out --k")

    import jax

    table, key = reading.table(file), jax.random.key(seed)
    preprocessing, x = uj.io.prepare(
        table,
        columns=column_names(columns),
        exclude=[weights] if weights else [],
        standardize=standardize,
    )
    if not standardize:
        _point_out_scales(table, preprocessing.columns)
    if metric == "cosine":
        _require_directions(table, x)
    row_weights = table.numbers([weights])[:, 0] if weights else None

    choice = None
    if sweep.wanted(options):
        fitted = _sweep(key, options | {"x": x, "weights": row_weights}, sweep)
    elif k:
        with uj.io.progress_bar("Clustering") as progress:
            fitted = uj.kmeans.fit(
                key, x, weights=row_weights, progress=progress, **single(options)
            )
    else:
        choice = _choose_k(key, x, max_k, single(options) | {"weights": row_weights})
        fitted = choice.model
    if not fitted.converged:
        log.warning("k-means stopped at its step limit before it converged")

    if model:
        uj.save(model, uj.io.TableModel(fitted, preprocessing))
    if out:
        rows = table.with_columns({"cluster": fitted.labels})
        uj.io.write_table(out, rows, numbers=preprocessing.columns)
    if plot:
        uj.plot.save_figure(plot, uj.plot.clusters(x, fitted, names=preprocessing.columns))
    if elbow and choice:
        uj.plot.save_figure(elbow, uj.plot.elbow(choice))
    report(_summary(fitted, x, preprocessing, choice, json), json=json, out=out)


def predict_columns(saved: Any, table: "uj.io.Table") -> dict[str, Any]:
    model, x, _ = model_and_matrix(saved, table)
    if model.metric == "cosine":
        _require_directions(table, x)
    return {"cluster": uj.kmeans.predict(model, x)}


def _require_directions(table: "uj.io.Table", x: "np.ndarray") -> None:
    """The library refuses such a row too, but does not count rows as a file's reader does."""
    if not (is_filled := x.any(axis=1)).all():
        row = is_filled.argmin() + 1
        raise ValueError(
            f"{table.source}, row {row} is all zeros, so it has no cosine "
            "(--standardize makes zeros of a row that is empty or at the mean)"
        )


def _point_out_scales(table: "uj.io.Table", names: Sequence[str]) -> None:
    spreads: dict[str, Any] = {name: table.values[name].std() for name in names}
    if not (varying := [name for name in names if spreads[name]]):
        return
    narrowest, widest = min(varying, key=spreads.__getitem__), max(varying, key=spreads.__getitem__)
    if (ratio := spreads[widest] / spreads[narrowest]) > UNEVEN_SCALES:
        log.warning(
            f"the scales differ: {widest} varies {ratio:,.0f} times as much as {narrowest}, "
            "so it weighs more; --standardize evens them"
        )


def _choose_k(
    key: "Array", x: "np.ndarray", max_k: int | None, options: dict[str, Any]
) -> "uj.kmeans.Choice":
    if max_k is None:
        max_k = max(2, min(max(10, math.isqrt(len(x))), 60, len(x) // 3))
    with uj.io.progress_bar("Choosing k") as progress:
        choice = uj.kmeans.choose_k(key, x, range(2, max_k + 1), progress=progress, **options)
    log.info(
        f"chose k = {choice.k}: of 2 to {choice.ks[-1]} it has the highest Calinski-Harabasz "
        "index, the spread between clusters over the spread within them; --k sets another"
    )
    if choice.k == max_k:
        log.warning("that is the largest k tried: --max-k tries more")
    return choice


def _sweep(key: "Array", options: dict[str, Any], sweep: SweepOptions) -> "uj.kmeans.Model":
    """The best run by an index that compares across k, and follows the inertia within one."""

    def run(key: "Array", x: "np.ndarray", **setting: Any) -> dict[str, Any]:
        fitted = uj.kmeans.fit(key, x, **setting)
        index = uj.kmeans.calinski_harabasz(fitted, x, setting.get("weights"))
        return {"calinski_harabasz": index, "model": fitted}

    _, best = run_sweep(
        run, key, options, sweep, metric="calinski_harabasz", direction="max", compiled=False
    )
    return best.output["model"]


def _summary(
    fitted: "uj.kmeans.Model",
    x: "np.ndarray",
    preprocessing: "uj.io.Preprocessing",
    choice: "uj.kmeans.Choice | None",
    json: bool,
) -> dict[str, Any]:
    import numpy as np

    is_cosine, centroids = fitted.metric == "cosine", np.asarray(fitted.centroids)
    if not is_cosine:  # a direction has no units
        centroids = preprocessing.restore_units(centroids)
    sizes = np.bincount(fitted.labels, minlength=len(centroids))
    summary = {
        "rows": len(fitted.labels),
        "columns": preprocessing.columns,
        "k": len(centroids),
        "inertia": fitted.inertia,
        "distortion": fitted.distortion,
    }
    if json:
        curve = choice and {
            "k": choice.ks,
            "distortion": choice.distortions,
            "score": choice.scores,
        }
        return summary | {"sizes": sizes, "centroids": centroids, "tried": curve}
    rows = x[:: len(x) // ROWS_SAMPLED + 1]
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True) if is_cosine else rows
    heading = "direction" if is_cosine else "mean"
    telling = _most_telling(rows, fitted.centroids, sizes)
    shown = {i: f"{heading} {preprocessing.columns[i]}" for i in telling}
    if len(shown) < x.shape[1]:
        which = f"the {len(shown)} of {x.shape[1]} columns that separate the clusters most"
        summary["shown"] = f"{which}; --json has all"
    clusters = [
        {"cluster": i, "rows": size} | {shown[j]: centroid[j] for j in shown}
        for i, (size, centroid) in enumerate(zip(sizes, centroids, strict=True))
    ]
    return summary | {"clusters": clusters}


def _most_telling(x: "np.ndarray", centroids: "ArrayLike", sizes: "np.ndarray") -> list[int]:
    """The columns to show: those with the largest share of their variance between clusters."""
    import numpy as np

    if x.shape[1] <= COLUMNS_SHOWN:
        return list(range(x.shape[1]))
    centres = np.asarray(centroids, np.float64)
    between = sizes @ (centres - sizes @ centres / sizes.sum()) ** 2 / sizes.sum()
    total = x.var(axis=0)
    share = between / np.where(total > 0, np.maximum(total, between), np.inf)
    return np.argsort(-share, kind="stable")[:COLUMNS_SHOWN].tolist()
