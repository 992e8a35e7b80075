"""The implicit default: a weighted sum of five scorers, none of which wins everywhere.

With R the 0/1 matrix of picks, n each user's number of them and d each item's, a user's scores are

    popularity    d^p
    als           the product of implicit ALS factors
    neighbours    n^−g R W d^c,  where W holds the strongest entries of (Rᵀ n^−½ R)^q, each over d^b
    peers         L R d^c,  where L holds each user's greatest likenesses to other users
    spectrum      n^−g R d^−b V f Vᵀ d^c h^−e,  where V are the top singular vectors of n^−a R d^−b

Here f lets the strongest vectors through, and h is the length of each item's row of V. `neighbours`
and `spectrum` follow Shen et al.'s GF-CF (2021). A `Recipe` holds the weights and the exponents.
"""

from functools import partial
from itertools import pairwise

import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative.algebra import einsum, sum_by, take
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.graph import TIE_BREAK, Graph
from unsup_jax.collaborative.model import Projection
from unsup_jax.collaborative.peers import Peers
from unsup_jax.collaborative.spectrum import Spectrum
from unsup_jax.collaborative.stages import stage
from unsup_jax.core.record import Record
from unsup_jax.parallel import jit_for_threads
from unsup_jax.ratings.selection import best_items

ALS_MULTIPLES = (1.0, 0.5, 1.6)  # of the default λ
GRAPH_EXPONENTS = ((1.0, 0.5), (0.75, 0.3))  # (q, b)
SPECTRUM_EXPONENTS = ((0.5, 0.25), (0.35, 0.4))  # (a, b)
_CUT_OFF = 30  # of the NDCG that judges a recipe


class Recipe(Record):
    """The weights count in standard deviations of each scorer among a user's best items."""

    popularity: float = 0.0
    als: float = 0.0
    neighbours: float = 0.0
    spectrum: float = 0.0
    peers: float = 0.0
    als_variant: int = 0  # these three index the tuples above
    graph_variant: int = 0
    spectrum_variant: int = 0
    popularity_exponent: float = 1.0
    graph_exponent: float = -0.3  # c / q
    peer_exponent: float = -0.2  # c
    spectrum_exponent: float = 0.0  # c − b
    leverage_exponent: float = 0.0  # e
    spectrum_rank: float = 24.0  # where f is a half
    spectrum_steepness: float = 2.0
    damping: float = 0.0  # g


class Parts(Record):
    """The scorers, fitted to some picks in every variant."""

    counts: Array  # (items,): d
    als: list[Factors]
    graphs: list[Graph]  # W
    peers: Peers  # L
    spectra: list[Factors]  # R d^−b V, and V with its strongest column first
    lengths: list[Array]  # h


class Evidence(Record):
    """What the scorers say of each user's candidate items. Shapes are (users, ..., candidates)."""

    items: Array  # -1 for padding
    counts: Array
    picks: Array  # (users, 1): n
    als: Array  # (users, variants, candidates)
    links: Array  # likewise
    peers: Array
    bands: Array  # (users, variants, bands, candidates): f is the same within a band
    lengths: Array  # (users, variants, candidates)


class HeldOut(Record):
    """Where the held-out picks are among the candidates."""

    rows: Array
    columns: Array
    totals: Array  # (users,): each one's number of them, candidates or not


def band_edges(rank: int) -> list[int]:
    return [0, *(2**power for power in range(2, (rank - 1).bit_length())), rank]


def response(recipe: Recipe, rank: int) -> Array:
    """f for each band."""
    edges = jnp.array(band_edges(rank), float)
    ranks = (edges[:-1] + edges[1:]) / 2
    passed = 1 / (1 + (ranks / recipe.spectrum_rank) ** recipe.spectrum_steepness)
    return jnp.where(passed > 0.05, passed, 0)


@stage
def link_weights(shared: Array, counts: Array, power: float, exponent: float) -> Array:
    return shared**power * counts[:, None] ** -exponent


def evidence(parts: Parts, users: Array, *, count: int) -> Evidence:
    """What the scorers say of `count` unseen items for each user, among them each one's best."""
    counts, picks, spectrum = parts.counts, parts.peers.picks, parts.spectra[-1]
    zeros = jnp.zeros((len(users), len(counts)), counts.dtype)
    links = [graph.add_to(zeros, users) for graph in parts.graphs]
    peers = parts.peers.add_to(zeros, users)
    guesses = [
        take(parts.als[0].users, users) @ parts.als[0].items.T,
        take(spectrum.users, users) @ spectrum.items.T * (counts**0.35 * parts.lengths[-1] ** -0.5),
        links[0] * counts**-0.4,
        peers * counts**-0.2,
    ]
    guess = sum(
        (each / jnp.maximum(each.max(1, keepdims=True), 1e-12) for each in guesses),
        counts / counts.max(),
    )
    candidates = best_items(guess, count, picks, users, None)[0]
    items, (starts, ends) = jnp.maximum(candidates, 0), picks.span(users)

    def products(factors: Factors, edges: list[int]) -> Array:
        """Within each band of coordinates: (users, bands, count)."""
        coordinates, x = jnp.arange(edges[-1]), take(factors.items, items)
        bands = jnp.array(
            [(low <= coordinates) & (coordinates < high) for low, high in pairwise(edges)]
        )
        return einsum("ubk,uck->ubc", take(factors.users, users)[:, None] * bands, x)

    bands = [products(each, band_edges(each.items.shape[1])) for each in parts.spectra]
    return Evidence(
        items=candidates,
        counts=take(counts, items),
        picks=jnp.maximum(ends - starts, 1)[:, None].astype(counts.dtype),
        als=jnp.hstack([products(each, [0, each.items.shape[1]]) for each in parts.als]),
        links=jnp.stack([jnp.take_along_axis(each, items, 1) for each in links], 1),
        peers=jnp.take_along_axis(peers, items, 1),
        bands=jnp.stack(bands, 1),
        lengths=jnp.stack([take(lengths, items) for lengths in parts.lengths], 1),
    )


@partial(jit_for_threads, static_argnums=3)
def judge(recipe: Recipe, found: Evidence, held_out: HeldOut, rank: int) -> tuple[Array, Array]:
    """Each user's NDCG, and what to multiply the five scorers by."""
    logs, damping = jnp.log(found.counts), found.picks**-recipe.damping
    graph_exponent, spectrum_exponent = item_exponents(recipe)
    bands = found.bands[:, recipe.spectrum_variant]
    spectrum = sum(passed * bands[:, band] for band, passed in enumerate(response(recipe, rank)))
    spectrum *= found.lengths[:, recipe.spectrum_variant] ** -recipe.leverage_exponent
    scorers = [
        jnp.exp(logs * recipe.popularity_exponent),
        found.als[:, recipe.als_variant],
        found.links[:, recipe.graph_variant] * jnp.exp(logs * graph_exponent) * damping,
        spectrum * jnp.exp(logs * spectrum_exponent) * damping,
        found.peers * jnp.exp(logs * recipe.peer_exponent),
    ]
    spreads = jnp.array([_spread(each, found.items >= 0) for each in scorers])
    weights = jnp.array(
        [recipe.popularity, recipe.als, recipe.neighbours, recipe.spectrum, recipe.peers]
    )
    weights = jnp.where(spreads > 0, weights / spreads, 0)
    scores = sum(weight * each for weight, each in zip(weights, scorers, strict=True))
    return _ndcg(jnp.where(found.items >= 0, scores, -jnp.inf), held_out), weights


def item_exponents(recipe: Recipe) -> tuple[Array, Array]:
    """The c of the graph and of the spectrum."""
    power = jnp.array(GRAPH_EXPONENTS)[recipe.graph_variant, 0]
    inward = jnp.array(SPECTRUM_EXPONENTS)[recipe.spectrum_variant, 1]
    return recipe.graph_exponent * power, recipe.spectrum_exponent + inward


@stage
def as_scorer(found: Spectrum, user_scale: Array) -> Factors:
    """R d^−b V and V, from the decomposition of `user_scale` R d^−b."""
    return Factors(found.users[:, ::-1] / user_scale, found.items[:, ::-1])


@stage
def lengths(vectors: Array) -> Array:
    """h, from V."""
    return jnp.sqrt(einsum("mk,mk->m", vectors, vectors)) + 1e-3


@stage
def as_factors(
    recipe: Recipe,
    weights: Array,
    als: Factors,
    spectrum: Factors,
    lengths: Array,
    picks: Array,
    counts: Array,
    *,
    rank: int,
) -> tuple[Factors, Projection]:
    """Popularity, ALS and `rank` of the spectrum as one product. n is `picks`, and d `counts`."""
    outward = counts ** item_exponents(recipe)[1] * lengths**-recipe.leverage_exponent
    edges = band_edges(spectrum.items.shape[1])
    bands = sum(jnp.arange(rank) >= edge for edge in edges[1:])
    roots = jnp.sqrt(take(response(recipe, edges[-1]), bands))  # type: ignore[arg-type]
    damping = picks[:, None] ** -recipe.damping
    users = [weights[1] * als.users, weights[3] * damping * spectrum.users[:, :rank] * roots]
    items = [als.items, outward[:, None] * spectrum.items[:, :rank] * roots]
    popularity = counts**recipe.popularity_exponent
    biases = popularity * jnp.maximum(weights[0], TIE_BREAK / popularity.max())
    inward = jnp.array(SPECTRUM_EXPONENTS)[recipe.spectrum_variant, 1]
    scale = weights[3] * counts**-inward / outward
    projection = Projection(weights[1], scale, jnp.array(recipe.damping), als.items.shape[1])
    return Factors(jnp.hstack(users), jnp.hstack(items), item_bias=biases), projection


@stage
def weighted_graph(recipe: Recipe, weights: Array, graph: Graph, counts: Array) -> Graph:
    scale = take(weights[2] * counts ** item_exponents(recipe)[0], graph.neighbours)  # type: ignore[arg-type]
    return graph.replace(weights=graph.weights * scale, damping=recipe.damping)


def _spread(scores: Array, allowed: Array) -> Array:
    """The mean over users of the standard deviation among their candidates."""
    shares = allowed / jnp.maximum(allowed.sum(1, keepdims=True), 1)
    centred = scores - einsum("uc,uc->u", shares, scores)[:, None]
    spread = jnp.sqrt(einsum("uc,uc->u", shares, centred**2)).mean()
    return spread * (spread > 1e-6 + 1e-5 * abs(scores[:, 0]).mean())  # not what rounding leaves


def _ndcg(scores: Array, held_out: HeldOut) -> Array:
    rivals, own = take(scores, held_out.rows), scores[held_out.rows, held_out.columns][:, None]
    places = (jnp.sign(rivals - own) + 1).sum(1) / 2 - 0.5  # a tie counts as half
    gains = jnp.where(places < _CUT_OFF, 1 / jnp.log2(places + 2), 0)
    ideal = jnp.cumsum(1 / jnp.log2(jnp.arange(_CUT_OFF) + 2.0))
    return sum_by(held_out.rows, gains, len(scores)) / ideal[held_out.totals.clip(max=_CUT_OFF) - 1]
