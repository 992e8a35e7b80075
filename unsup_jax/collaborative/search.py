"""Entry: tunes the blend on held-out picks, and fits it to all.

Picks are held out by setting their counts to 0, so all fits share one layout and its programs.
"""

from dataclasses import asdict
from functools import cache
from typing import Any

import jax
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.collaborative import blend, scorers
from unsup_jax.collaborative.blend import Evidence, HeldOut, Parts, Recipe
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.task import Settings, prepare
from unsup_jax.ratings.matrix import Ratings

_HELD_OUT, _ENOUGH_USERS, _MOST_FOLDS = 0.1, 1500, 3
_RANK, _MANY_PICKS = 256, 300_000  # the spectrum's, which many picks double
_JUDGED_USERS, _CANDIDATES = 4000, 128
_PICKS_ON_HOST = 4000  # NumPy has walked the graphs of so many before XLA has compiled
_WEIGHTS = (0.0, 0.1, 0.2, 0.35, 0.6, 1.0, 1.7, 3.0, 6.0)
_CHOICES: dict[str, Any] = {
    "popularity": _WEIGHTS,
    "spectrum_rank": (4.0, 8.0, 16.0, 24.0, 40.0, 64.0, 128.0, 256.0, 512.0, 2048.0),
    "spectrum_variant": range(len(blend.SPECTRUM_EXPONENTS)),
    "als_variant": range(len(blend.ALS_MULTIPLES)),
    "als": _WEIGHTS,
    "graph_exponent": (-0.55, -0.4, -0.3, -0.15, 0.0),
    "graph_variant": range(len(blend.GRAPH_EXPONENTS)),
    "neighbours": _WEIGHTS,
    "spectrum": _WEIGHTS,
    "peers": _WEIGHTS,
    "peer_exponent": (-0.35, -0.2, 0.0),
    "spectrum_exponent": (-0.1, 0.0, 0.1, 0.2),
    "leverage_exponent": (0.0, 0.5, 1.0),
    "spectrum_steepness": (1.0, 2.0, 6.0),
    "popularity_exponent": (0.5, 1.0),
    "damping": (0.0, 0.25, 0.5),
}
_STARTS = (  # for dense picks, for sparse ones, where popularity is most of it, and for few items
    Recipe(popularity=0.1, als=1.0, neighbours=0.6, spectrum=1.7, leverage_exponent=0.5),
    Recipe(
        spectrum=1.0, peers=1.0, leverage_exponent=1.0, spectrum_variant=1, spectrum_rank=2048.0
    ),
    Recipe(popularity=1.0, als=1.0, neighbours=1.0),
    Recipe(popularity=0.35, als=0.35, neighbours=1.7, spectrum=0.35, peers=0.6),
)
_ROUNDS = 4
# In standard errors over users: the gain that changes a setting, and that replaces popularity.
_LEAST_GAIN, _LEAST_GAIN_OVER_POPULARITY, _USERS_THAT_TELL = 1.5, 2.0, 100


def fit(
    key: Array, ratings: Ratings, settings: Settings, progress: parallel.Progress | None
) -> Model:
    ratings, settings = jax.device_get(ratings), settings.replace(method="als")
    picks, shuffled = ratings.values > 0, parallel.host_generator(key).permutation
    rank = min(_RANK * (1 if picks.sum() < _MANY_PICKS else 2), *ratings.shape)
    folds = _folds(ratings, shuffled(np.flatnonzero(picks)))
    found = []
    for number, held in enumerate(folds):
        rest = prepare(ratings.replace(values=ratings.values * ~held), settings)
        parts, runs = scorers.in_every_variant(key, rest, rank, np.unique(ratings.users[held]))
        found.append(_examine(parts, ratings.users[held], ratings.items[held]))
        spectra = parts.spectra
        del parts, rest
        if progress:
            progress(number + 1, len(folds) + 1)
    recipe, weights, history = _tune(found, rank)
    starts = (runs[recipe.als_variant], spectra[recipe.spectrum_variant]) if folds else (None, None)
    found, runs, spectra = [], [], []  # The last fit needs their memory.
    model = scorers.as_chosen(key, prepare(ratings, settings), recipe, weights, rank, *starts)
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


def _examine(parts: Parts, users: Any, items: Any) -> tuple[Evidence, HeldOut]:
    """What the scorers say of the candidates of users who have held-out picks."""
    users, rows, totals = np.unique(users, return_inverse=True, return_counts=True)
    size, count = parallel.by_schedule(cpu=32, accelerator=256), min(_CANDIDATES, len(parts.counts))
    few = len(users) * (len(parts.peers.picks.items) <= _PICKS_ON_HOST)
    found = parallel.serve(blend.evidence, (parts,), (users,), size, host_rows=few, count=count)
    among, columns = np.nonzero(found.items[rows] == items[:, None])
    return found, HeldOut(rows[among], columns, totals)  # type: ignore[arg-type]


def _tune(
    folds: list[tuple[Evidence, HeldOut]], rank: int
) -> tuple[Recipe, np.ndarray, list[float]]:
    """Change one setting at a time while that clearly helps. Also the NDCG after each change."""
    if not folds:  # There is one pick.
        return Recipe(popularity=1.0), np.eye(5, dtype=np.float32)[0], [0.0]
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
    for name in ("als", "neighbours", "peers") if rank > _RANK else ():
        without = judged(best[0].replace(**{name: 0.0}))
        if _gain(best[1], without[1]) < _LEAST_GAIN:  # On many picks, it is not worth its time.
            best = without
            history.append(best[1].mean())
    popular = judged(Recipe(popularity=1.0))
    if _gain(best[1], popular[1]) < _LEAST_GAIN_OVER_POPULARITY * (firsts[-1] >= _USERS_THAT_TELL):
        best = popular
        history.append(best[1].mean())
    return best[0], best[2], history


def _gain(scores: np.ndarray, against: np.ndarray) -> float:
    """The mean difference over users, in standard errors."""
    differences = scores - against
    return differences.mean() * len(differences) ** 0.5 / max(differences.std(), 1e-9)


def _described(recipe: Recipe, model: Model, ndcg: float) -> dict[str, float]:
    chosen = {name: value for name, value in asdict(recipe).items() if "variant" not in name}  # type: ignore[call-overload]
    names = "graph_power", "graph_source_exponent"
    chosen |= zip(names, blend.GRAPH_EXPONENTS[recipe.graph_variant], strict=True)
    exponents = blend.SPECTRUM_EXPONENTS[recipe.spectrum_variant]
    chosen["spectrum_user_exponent"], chosen["spectrum_source_exponent"] = exponents
    return chosen | {"regularization": float(model.regularization), "held_out_ndcg": float(ndcg)}
