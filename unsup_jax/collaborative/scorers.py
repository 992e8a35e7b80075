"""Entry: fits the blend's scorers, in every variant for the search and in one for the model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.collaborative import blend, links, peers, solving, spectrum
from unsup_jax.collaborative.blend import Parts, Recipe
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.graph import Graph
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.peers import Peers
from unsup_jax.collaborative.task import Task, as_model
from unsup_jax.core.driver import Run, run

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LINKS, _PEERS = 256, 160
_ALS_STEPS, _FURTHER_ALS_STEPS = 6, 3
_SPECTRUM_STEPS, _FURTHER_SPECTRUM_STEPS = 3, 1


def in_every_variant(
    key: Array, task: Task, rank: int, users: np.ndarray
) -> tuple[Parts, list[Run]]:
    """The scorers, good for these users, and the runs of ALS. A variant starts from the first."""
    x = links.picked(task.ratings)
    first, *others = (_regularized(task, multiple) for multiple in blend.ALS_MULTIPLES)
    runs = [_als(key, first, _ALS_STEPS, None)]
    runs += [_als(key, other, _FURTHER_ALS_STEPS, runs[0]) for other in others]
    spectra: list[Factors] = []
    for exponents in blend.SPECTRUM_EXPONENTS:
        spectra.append(_spectrum(key, task, x, rank, exponents, spectra[0] if spectra else None))
    # With room for the picks that are held out, every fold has the same shapes and one program.
    picks = links.as_seen(x)
    picks = picks.replace(items=np.resize(picks.items, len(task.ratings)))
    parts = Parts(
        counts=_counts(x)[1],
        als=[each.model.factors for each in runs],
        graphs=[each.replace(picks=picks) for each in _graphs(x, *blend.GRAPH_EXPONENTS)],
        peers=_peers(x, users).replace(picks=picks),
        spectra=spectra,
        lengths=[blend.lengths(each.items) for each in spectra],
    )
    return parts, runs


def as_chosen(
    key: Array,
    task: Task,
    recipe: Recipe,
    weights: Any,
    rank: int,
    als_start: Run | None,
    spectrum_start: Factors | None,
) -> Model:
    """The model of a recipe. A scorer of weight 0 is left out, unless `similar` needs it."""
    x, task = (
        links.picked(task.ratings),
        _regularized(task, blend.ALS_MULTIPLES[recipe.als_variant]),
    )
    counts = _counts(x)[1]
    als = Factors(*(np.zeros((size, 0), weights.dtype) for size in x.shape))  # type: ignore[arg-type]
    if recipe.als:
        als = _als(key, task, _ALS_STEPS, als_start).model.factors
    exponents = blend.SPECTRUM_EXPONENTS[recipe.spectrum_variant]
    vectors = _spectrum(key, task, x, rank, exponents, spectrum_start)
    bands = np.count_nonzero(parallel.on_host(blend.response, recipe, rank=rank))
    given = recipe, weights, als, vectors, blend.lengths(vectors.items), *_counts(x)
    factors, projection = blend.as_factors(*given, rank=blend.band_edges(rank)[bands])
    model = as_model(task, factors, 0 * weights[0], None)
    if recipe.neighbours:
        (graph,) = _graphs(x, blend.GRAPH_EXPONENTS[recipe.graph_variant])
        model = model.replace(graph=blend.weighted_graph(recipe, weights, graph, counts))
    if recipe.peers:
        scale = weights[4] * counts**recipe.peer_exponent
        model = model.replace(peers=_peers(x).replace(item_scale=scale))
    return model.replace(projection=projection, average_user=None, method="blend")


def _regularized(task: Task, multiple: float) -> Task:
    regularization = multiple * task.statistics.regularization
    return task.replace(statistics=task.statistics.replace(regularization=regularization))


def _als(key: Array, task: Task, steps: int, start: Run | None) -> Run:
    return run(solving.as_algorithm(task.settings), key, task, steps=steps, start=start)


def _spectrum(
    key: Array,
    task: Task,
    x: "csr_array",
    rank: int,
    exponents: tuple[float, float],
    start: Factors | None,
) -> Factors:
    scales = [count[:, None] ** -power for count, power in zip(_counts(x), exponents, strict=True)]
    pattern = spectrum.Pattern(task.by_user, task.by_item, scales[0], scales[1], rank)
    if start is None:
        found = spectrum.decompose(key, pattern, _SPECTRUM_STEPS)
    else:
        found = spectrum.decompose(key, pattern, _FURTHER_SPECTRUM_STEPS, start.users * scales[0])
    return blend.as_scorer(found, scales[0])


def _graphs(x: "csr_array", *variants: tuple[float, float]) -> list[Graph]:
    users, items = _counts(x)
    scale, picks = items**-0.5, links.as_seen(x)
    neighbours, shared = links.strongest(
        x.T.tocsr(),
        links.affordable(users) * users**-0.5,
        _LINKS,
        lambda shared, _, others: shared * scale[others],
    )
    return [Graph(picks, neighbours, blend.link_weights(shared, items, *each)) for each in variants]


def _peers(x: "csr_array", users: np.ndarray | None = None) -> Peers:
    counts = _counts(x)[1]
    rarity = links.affordable(counts) * counts**-0.5
    totals = x @ rarity

    def likeness(shared: Any, users: np.ndarray, others: np.ndarray) -> Any:
        return peers.likeness(shared, totals[users], totals[others])

    others, shared = links.strongest(x, rarity, _PEERS, likeness, users)
    weights = likeness(shared, np.arange(len(totals))[:, None], others)
    others[weights == 0] = -1
    return Peers(links.as_seen(x), others, weights, np.ones_like(counts), rarity)  # type: ignore[arg-type]


def _counts(x: "csr_array") -> tuple[Any, Any]:
    """n and d. An item that nobody picked counts as half, and so ranks below all others."""
    return np.maximum(x.sum(1), 1), np.maximum(x.sum(0), 0.5)
