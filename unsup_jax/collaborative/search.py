"""Entry: tunes the blend on held-out picks, and fits it to all.

Picks are held out by setting their counts to 0, so all fits share one layout and its programs.
"""

from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.collaborative import baselines, blend, solving, spectrum
from unsup_jax.collaborative.blend import Evidence, HeldOut, Parts, Recipe
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.graph import Graph
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.task import Settings, Task, as_model, prepare
from unsup_jax.core.driver import Run, run
from unsup_jax.ratings import ranking
from unsup_jax.ratings.matrix import Ratings

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_HELD_OUT, _ENOUGH_USERS, _MOST_FOLDS = 0.1, 1500, 3
_JUDGED_USERS, _CANDIDATES = 4000, 128
_LINKS = 256
_ALS_STEPS, _FURTHER_ALS_STEPS = 6, 3
_WEIGHTS = (0.0, 0.1, 0.2, 0.35, 0.6, 1.0, 1.7, 3.0, 6.0)
_CHOICES: dict[str, Any] = {
    "popularity": _WEIGHTS,
    "spectrum_rank": (4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 2048.0),
    "spectrum_variant": range(len(blend.SPECTRUM_EXPONENTS)),
    "als_variant": range(len(blend.ALS_MULTIPLES)),
    "als": _WEIGHTS,
    "graph_exponent": (-0.4, -0.3, -0.15, 0.0),
    "graph_variant": range(len(blend.GRAPH_EXPONENTS)),
    "neighbours": _WEIGHTS,
    "spectrum": _WEIGHTS,
    "spectrum_exponent": (-0.1, 0.0, 0.1, 0.2),
    "leverage_exponent": (0.0, 0.5),
    "spectrum_steepness": (1.0, 2.0, 6.0),
    "popularity_exponent": (0.5, 1.0),
    "damping": (0.0, 0.25, 0.5),
}
_SPARSE = {
    "graph_variant": 1,
    "graph_exponent": -0.4,
    "spectrum_variant": 1,
    "spectrum_rank": 2048.0,
}
_STARTS = (
    Recipe(popularity=0.0, neighbours=0.6, spectrum=1.7),
    Recipe(popularity=0.0, als=0.0, leverage_exponent=0.5, **_SPARSE),  # type: ignore[arg-type]
    Recipe(popularity=1.0, spectrum=0.0),
)
_ROUNDS = 4
# In standard errors over users: the gain that changes a setting, and that replaces popularity.
_LEAST_GAIN, _LEAST_GAIN_OVER_POPULARITY, _USERS_THAT_TELL = 1.5, 2.0, 100


def fit(
    key: Array, ratings: Ratings, settings: Settings, progress: parallel.Progress | None
) -> Model:
    ratings, settings = jax.device_get(ratings), settings.replace(method="als")
    picks, shuffled = ratings.values > 0, parallel.host_generator(key).permutation
    rank = min(256 if picks.sum() < 300_000 else 512, *ratings.shape)
    folds = _folds(ratings, shuffled(np.flatnonzero(picks)))
    found, runs = [], None
    for number, held in enumerate(folds):
        rest = ratings.replace(values=ratings.values * ~held)
        parts, runs = _fit_variants(key, prepare(rest, settings), rank)
        found.append(_examine(parts, ratings.users[held], ratings.items[held]))
        del parts
        if progress:
            progress(number + 1, len(folds) + 1)
    recipe, weights, history = _tune(found, rank)
    start = runs[recipe.als_variant] if runs else None
    model = _refit(key, prepare(ratings, settings), recipe, weights, rank, start)
    if progress:
        progress(len(folds) + 1, len(folds) + 1)
    losses = 1 - np.array(history, weights.dtype)
    return model.replace(history=losses, chosen=_described(recipe, model, history[-1]))


def _folds(ratings: Ratings, shuffled: np.ndarray) -> list[np.ndarray]:
    """Masks of a tenth of the picks: several if users are few, and some users' if they are many."""
    size = int(np.ceil(_HELD_OUT * len(shuffled)))
    judged = len(np.unique(ratings.users[shuffled[:size]]))
    count = min(-(-_ENOUGH_USERS // judged), _MOST_FOLDS, len(shuffled) // size - 1)
    masks = np.zeros((count, len(ratings)), bool)
    for mask, held in zip(masks, shuffled[: count * size].reshape(count, size), strict=True):
        users = np.random.default_rng(held[0]).permutation(np.unique(ratings.users[held]))
        mask[held[np.isin(ratings.users[held], users[:_JUDGED_USERS])]] = True
    return list(masks)


def _fit_variants(key: Array, task: Task, rank: int) -> tuple[Parts, list[Run]]:
    x = baselines.picked(task.ratings)
    runs: list[Run] = []
    for multiple in blend.ALS_MULTIPLES:
        steps = _FURTHER_ALS_STEPS if runs else _ALS_STEPS
        runs.append(_als(key, _regularized(task, multiple), steps, runs[0] if runs else None))
    spectra = [_spectrum(key, task, x, rank, *each) for each in blend.SPECTRUM_EXPONENTS]
    graphs, als = (
        _graphs(x, *blend.GRAPH_EXPONENTS),
        [r.model.factors for r in runs],
    )
    return Parts(_counts(x)[1], als, graphs, *map(list, zip(*spectra, strict=True))), runs


def _examine(parts: Parts, users: Any, items: Any) -> tuple[Evidence, HeldOut]:
    """What the scorers say of the candidates of users who have held-out picks."""
    users, rows, totals = np.unique(users, return_inverse=True, return_counts=True)
    options = {"seen": parts.graphs[0].picks, "users": users, "score": blend.first_guess}
    candidates: Any = ranking.top_n(users, parts, _CANDIDATES, **options).items  # type: ignore[arg-type]
    padding = min(_CANDIDATES, len(parts.counts)) - candidates.shape[1]
    candidates = np.pad(candidates, [(0, 0), (0, padding)], constant_values=-1)
    size = parallel.by_schedule(cpu=16, accelerator=256)
    found = parallel.serve(blend.evidence, (parts,), (users, candidates), size, host_rows=512)
    among, columns = np.nonzero(candidates[rows] == items[:, None])
    return found, HeldOut(rows[among], columns, totals)  # type: ignore[arg-type]


def _tune(
    folds: list[tuple[Evidence, HeldOut]], rank: int
) -> tuple[Recipe, np.ndarray, list[float]]:
    """Change one setting at a time while that clearly helps. Also the NDCG after each change."""
    if not folds:  # There is one pick.
        return Recipe(), np.eye(4, dtype=np.float32)[0], [0.0]
    firsts = np.cumsum([0, *(len(held.totals) for _, held in folds)])
    folds = [
        (e, h.replace(rows=h.rows + first)) for (e, h), first in zip(folds, firsts, strict=False)
    ]
    data = jax.device_put(jax.tree.map(lambda *parts: np.concatenate(parts), *folds))

    @cache
    def judged(recipe: Recipe) -> tuple[Recipe, np.ndarray, np.ndarray]:
        return recipe, *jax.device_get(blend.judge(recipe, *data, rank))  # type: ignore[return-value]

    def climbed(recipe: Recipe) -> tuple[tuple[Recipe, np.ndarray, np.ndarray], list[float]]:
        history = [(best := judged(recipe))[1].mean()]
        for _ in range(_ROUNDS):
            before = len(history)
            for name, choices in _CHOICES.items():
                others = [best[0].replace(**{name: choice}) for choice in choices]
                rival = max(parallel.map_threads(judged, others), key=lambda each: each[1].mean())
                if _gain(rival[1], best[1]) > _LEAST_GAIN:
                    best = rival
                    history.append(best[1].mean())
            if len(history) == before:
                break
        return best, history

    best, history = climbed(max(map(judged, _STARTS), key=lambda each: each[1].mean())[0])
    popular = judged(Recipe(1.0, 0.0, 0.0, 0.0))
    if _gain(best[1], popular[1]) < _LEAST_GAIN_OVER_POPULARITY * (firsts[-1] >= _USERS_THAT_TELL):
        best = popular
        history.append(best[1].mean())
    return best[0], best[2], history


def _gain(scores: np.ndarray, against: np.ndarray) -> float:
    """The mean difference over users, in standard errors."""
    differences = scores - against
    return differences.mean() * len(differences) ** 0.5 / max(differences.std(), 1e-9)


def _refit(
    key: Array, task: Task, recipe: Recipe, weights: Any, rank: int, start: Run | None
) -> Model:
    x, task = (
        baselines.picked(task.ratings),
        _regularized(task, blend.ALS_MULTIPLES[recipe.als_variant]),
    )
    als = Factors(*(np.zeros((size, 0), weights.dtype) for size in x.shape))  # type: ignore[arg-type]
    if weights[1]:
        als = _als(key, task, _ALS_STEPS, start).model.factors
    # The spectrum stays even where its weight is 0, since it tells which items are similar.
    vectors, lengths = _spectrum(
        key, task, x, rank, *blend.SPECTRUM_EXPONENTS[recipe.spectrum_variant]
    )
    (graph,) = _graphs(x, blend.GRAPH_EXPONENTS[recipe.graph_variant])
    parts = Parts(_counts(x)[1], [als], [graph], [vectors], [lengths])
    bands = np.count_nonzero(parallel.on_host(blend.response, recipe, rank=rank))
    factors, links, projection = blend.combine(
        recipe, weights, parts, rank=blend.band_edges(rank)[bands]
    )
    return as_model(task, factors, 0 * weights[0], None).replace(
        graph=graph.replace(weights=links, damping=recipe.damping),
        projection=projection,
        average_user=None,
        method="blend",
    )


def _described(recipe: Recipe, model: Model, ndcg: float) -> dict[str, float]:
    chosen = {name: value for name, value in asdict(recipe).items() if "variant" not in name}  # type: ignore[call-overload]
    names = "graph_power", "graph_source_exponent"
    chosen |= zip(names, blend.GRAPH_EXPONENTS[recipe.graph_variant], strict=True)
    exponents = blend.SPECTRUM_EXPONENTS[recipe.spectrum_variant]
    chosen["spectrum_user_exponent"], chosen["spectrum_source_exponent"] = exponents
    return chosen | {"regularization": float(model.regularization), "held_out_ndcg": float(ndcg)}


def _regularized(task: Task, multiple: float) -> Task:
    regularization = multiple * task.statistics.regularization
    return task.replace(statistics=task.statistics.replace(regularization=regularization))


def _als(key: Array, task: Task, steps: int, start: Run | None) -> Run:
    return run(solving.as_algorithm(task.settings), key, task, steps=steps, start=start)


def _spectrum(
    key: Array, task: Task, x: "csr_array", rank: int, *exponents: float
) -> tuple[Factors, Array]:
    scales = [count[:, None] ** -power for count, power in zip(_counts(x), exponents, strict=True)]
    pattern = spectrum.Pattern(task.by_user, task.by_item, scales[0], scales[1], rank)
    return blend.as_scorer(spectrum.decompose(key, pattern), scales[0])


def _graphs(x: "csr_array", *variants: tuple[float, float]) -> list[Graph]:
    users, items = _counts(x)
    scale, picks = items**-0.5, baselines.as_seen(x)
    neighbours, shared = baselines.strongest_links(
        x, 1 / users, _LINKS, lambda shared, _, others: shared * scale[others]
    )
    return [Graph(picks, neighbours, blend.link_weights(shared, items, *each)) for each in variants]


def _counts(x: "csr_array") -> tuple[Any, Any]:
    return np.maximum(x.sum(1), 1), np.maximum(x.sum(0), 1)
