"""Finding the nearest centroid with one matrix product, and knowing when to trust it."""

import operator
from collections.abc import Callable
from functools import partial, reduce

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.record import Record
from unsup_jax.kmeans.formulas import assign, squared_norm
from unsup_jax.kmeans.tiles import doubts_at_once, entry, put, two_least

FEW_COLUMNS = 4


def huge(like: Array) -> float:
    """Beyond any real distance, with room to add to it."""
    return float(jnp.finfo(like.dtype).max) / 8


class Bounds(Record):
    labels: Array  # each row's centroid
    upper: Array  # its distance is at most this
    lower: Array  # and any other centroid's is at least this

    @property
    def doubtful(self) -> Array:
        return ~(self.upper < self.lower)

    @property
    def sure_labels(self) -> Array:
        """The labels, with −1 for the doubtful."""
        return jnp.where(self.doubtful, -1, self.labels)


class Screen(Record):
    """Squared distances expanded as |x|² − 2 x·c + |c|² about a centre: fast, but they cancel."""

    centroids: Array  # (k, d)
    centre: Array  # (d,)
    offset: Array  # its length
    slopes: Array  # (k, d)
    intercepts: Array  # (k,) huge for a slot that is not in use

    @classmethod
    def of(cls, centroids: Array, centre: Array, active: Array | bool = True) -> "Screen":
        # Slopes and intercepts cancel only if they hold the very same offsets. XLA works those out
        # twice, and but for the maximum might merge just one into a multiply-add.
        lowest = jnp.finfo(centre.dtype).min
        offsets = jnp.maximum(centroids, lowest) - jnp.maximum(centre, lowest)
        intercepts = (offsets * (offsets + 2 * centre)).sum(-1)
        intercepts = jnp.where(active, intercepts, huge(centre))
        return cls(centroids, centre, jnp.sqrt(squared_norm(centre)), -2 * offsets, intercepts)

    @property
    def active(self) -> Array:
        return self.intercepts < huge(self.centre)

    def products(self, x: Array) -> Array:
        """(k, rows), the layout whose minimum over k vectorises."""
        return jnp.inner(self.slopes, x, precision=lax.Precision.HIGHEST)

    def squared(self, x: Array, norms: Array) -> Array:
        """(k, rows) squared distances. `norms` is |x − centre|²."""
        return self.products(x) + self.intercepts[:, None] + norms

    def rounding(self, squared: Array, norms: Array) -> Array:
        """How far off an entry of `squared` can be."""
        size = 4 * norms + squared + 2 * self.offset * jnp.sqrt(2 * (norms + squared))
        return jnp.finfo(squared.dtype).eps * (len(self.centre) ** 0.5 + 2) * size

    def bounds(self, x: Array, norms: Array) -> Bounds:
        """The nearest centroids as the screen sees them; right wherever they are not doubtful."""
        k, floats = len(self.centroids), jnp.finfo(x.dtype)
        # argmin does not vectorise on a CPU. Floats from zero up order as their bits do, so the
        # centroid's number can ride in the lowest bits of a plain integer minimum.
        low_bits = (1 << (k - 1).bit_length()) - 1
        unsigned = jnp.dtype(f"uint{floats.bits}").type
        value_bits = unsigned(2 ** (floats.bits - 1) - 1 - low_bits)  # no sign: it is rounding
        product = self._product_of(x)

        def packed(j: Array) -> Array:
            squared = product(j) + entry(self.intercepts, j) + norms
            return squared.view(unsigned) & value_bits | j.astype(unsigned)

        first, second = two_least(packed, k, jnp.full_like(norms, huge(x)).view(unsigned))
        near, far, packing = first.view(x.dtype), second.view(x.dtype), floats.eps * low_bits
        upper = near * (1 + packing) + self.rounding(near, norms)
        lower = jnp.maximum(far * (1 - packing) - self.rounding(far, norms), 0)
        return Bounds((first & low_bits).astype(jnp.int32), jnp.sqrt(upper), jnp.sqrt(lower))

    def _product_of(self, x: Array) -> Callable[[Array], Array]:
        """A function from j to `products(x)[j]`."""
        if x.shape[1] > FEW_COLUMNS:
            return partial(entry, self.products(x))
        columns = list(x.T)  # so short a product costs less than storing it does
        return lambda j: reduce(lax.add, map(operator.mul, entry(self.slopes, j), columns))

    def settle(self, labels: Array, rows_at: Callable[[Array], Array]) -> Array:
        """`labels`, with each −1 decided from plain differences."""
        n = len(labels)
        width = doubts_at_once(n, self.centroids.size)

        def settle_some(labels: Array) -> Array:  # the first doubtful row of each stripe
            doubtful = jnp.where(labels < 0, jnp.arange(n, dtype=jnp.int32), n)
            rows = jnp.pad(doubtful, (0, -n % width), constant_values=n).reshape(-1, width).min(0)
            return put(labels, rows, assign(rows_at(rows), self.centroids, self.active))

        return lax.while_loop(lambda labels: labels.min() < 0, settle_some, labels)
