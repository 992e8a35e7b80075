"""Entry: rows that are not in memory, as Lloyd's iteration sees them. See `Table`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax.core.record import Record, static
from unsup_jax.kmeans import requests
from unsup_jax.kmeans.assignment import Tally
from unsup_jax.kmeans.centring import float_type
from unsup_jax.kmeans.formulas import Metric, add_by_cluster
from unsup_jax.kmeans.points import Points
from unsup_jax.parallel import Rows


class Pass(Record):
    """What is kept of the labels, which would take memory for every row."""

    checksum: Any
    inertia: Any


class Stream(Record):
    rows: Rows
    weight: Any
    metric: Metric = static()

    @classmethod
    def of(cls, rows: Rows, metric: Metric) -> "Stream":
        if not (weight := rows.total(rows.own_weights.sum(dtype=np.float64))) > 0:
            raise ValueError("no row has a weight above 0")
        return cls(rows, float_type().type(weight), metric)

    def unassigned(self, centroids: Array) -> Pass:
        return Pass(-1.0, np.inf)

    def assign(
        self, last: Pass, before: Array, centroids: Array, active: Array
    ) -> tuple[Pass, list[Tally]]:
        (used,) = np.nonzero(np.asarray(active))
        found = self.rows.sum(_statistics, np.asarray(centroids)[used], metric=self.metric)
        sums, masses = np.zeros(centroids.shape), np.zeros(len(centroids))
        sums[used], masses[used], inertia, checksum = found
        moved = np.int32(checksum != last.checksum)
        return Pass(checksum, inertia), [Tally(sums, masses, moved, inertia)]  # type: ignore[arg-type]

    def inertias(self, last: Pass, centroids: Array) -> list[Array]:
        return [last.inertia]

    def relocate(self, last: Pass, centroids: Any, empty: Array) -> Any:
        """`centroids`, with the empty ones on distinct rows that add most to the inertia."""
        rows, centroids, (slots,) = self.rows, np.array(centroids), np.nonzero(np.asarray(empty))
        errors = rows.map(_errors, centroids, metric=self.metric)
        bar = np.partition(errors, place := max(len(errors) - len(slots), 0))[place]
        above, level = np.flatnonzero(errors > bar), np.flatnonzero((errors == bar) & (bar > 0))
        worst = np.sort(np.concatenate([above, level[: len(slots)]]))
        x, errors = rows.take(rows.own.start + worst)[0], np.concatenate(rows.gather(errors[worst]))
        x, first = np.unique(x, axis=0, return_index=True)
        x = x[np.argsort(-errors[first], kind="stable")[: len(slots)]] - rows.origin
        scales = np.linalg.norm(x, axis=1, keepdims=True) if self.metric == "cosine" else 1
        centroids[slots[: len(x)]] = x / scales
        return centroids


def _assigned(x: Array, weights: Array, centroids: Array, metric: Metric) -> tuple[Points, Array]:
    labels = requests.labels(x, centroids, metric)
    return Points(requests.as_metric(x, metric), weights, jnp.zeros_like(weights)), labels


def _errors(x: Array, weights: Array, centroids: Array, metric: Metric) -> Array:
    points, labels = _assigned(x, weights, centroids, metric)
    return points.errors(centroids, labels)


def _statistics(x: Array, weights: Array, centroids: Array, metric: Metric) -> tuple[Array, ...]:
    (points, labels), k = _assigned(x, weights, centroids, metric), len(centroids)
    checksum = _scrambled(
        (_scrambled(jnp.arange(len(x)) + 1) * labels.view(jnp.uint32)).sum(dtype=jnp.uint32)
    )
    inertia = points.errors(centroids, labels).sum()
    return points.sums(labels, k), add_by_cluster(weights, labels, k), inertia, checksum


def _scrambled(numbers: Array) -> Array:
    """So that no two changes of label cancel."""
    numbers = numbers.astype(jnp.uint32) * np.uint32(0x9E3779B1)
    return (numbers ^ numbers >> 15) * np.uint32(0x85EBCA6B)
