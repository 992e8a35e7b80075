"""Entry: the options of `fit`, checked."""

from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.algorithm import as_pytree
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.formulas import Metric
from unsup_jax.kmeans.inputs import Matrix
from unsup_jax.kmeans.lloyd import Lloyd
from unsup_jax.kmeans.method import Method
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.starts import as_dense

FEW_CLUSTERS = 16  # on a small table, every k up to this shares one program
SMALL_TABLE = 2**18  # numbers
LARGE_TABLE, ROUGH_TOL = 2**22, 3e-4  # embeddings' last steps cost much, and gain little
EFFORT, LIGHT_EFFORT = 2.0, 0.25


def sample_size(k: int) -> int:
    """Seeding and search look at about this many rows, once there are twice as many."""
    return max(2**15, 64 * k)


class Options(Record):
    lloyd: Lloyd
    effort: Any
    starts: Any  # centroids or a function, or None
    k: int = static()
    random: bool = static()
    refine: bool = static()
    asked_restarts: int | None = static()
    drops: bool = static()
    asked_tol: bool = static()

    @classmethod
    def checked(
        cls,
        k: int,
        *,
        init: Any = "k-means++",
        restarts: int | None = None,
        refine: bool = True,
        effort: Any = None,
        max_steps: Any = 300,
        tol: Any = None,
        empty: str = "relocate",
        metric: Metric | None = None,
        start: Model | None = None,
    ) -> "Options":
        if not isinstance(k, int):  # a k out of range is refused later, with the number of rows
            k = checks.require_count(k, "k")
        if start is not None:
            if not isinstance(start, Model) or not isinstance(init, str):
                raise ValueError("start must be an earlier k-means model, in place of init")
            init, metric = start.centroids, metric or start.metric
        if named := isinstance(init, str):
            checks.require_choice(init, "init", ("k-means++", "random"))
        checks.require_choice(metric := metric or "euclidean", "metric", get_args(Metric))
        checks.require_choice(empty, "empty", ("relocate", "drop"))
        for name, value in {"effort": effort, "max_steps": max_steps, "tol": tol}.items():
            checks.require_between(0 if value is None else value, name, 0, 1e9)
        return cls(
            lloyd=Lloyd(
                _number(max_steps),
                _number(0 if tol is None else tol),
                np.bool(empty == "relocate"),
                metric,
            ),
            effort=None if effort is None else _number(effort),
            starts=None if named else as_pytree(init) if callable(init) else as_dense(init),
            k=k,
            random=named and init == "random",
            refine=bool(refine) and empty == "relocate" and k > 1,
            asked_restarts=None if restarts is None else checks.require_count(restarts, "restarts"),
            drops=empty == "drop",
            asked_tol=tol is not None,
        )

    @property
    def metric(self) -> Metric:
        return self.lloyd.metric

    def require_room(self, shape: tuple[int, int], held: int) -> None:
        """Refuse a k that a table of this shape cannot take. It has `held` numbers in memory."""
        (n, d), k = shape, self.k
        if not 1 <= k <= n:
            raise ValueError(f"k must be between 1 and the number of rows, {n}, but is {k}")
        needed = 6 * held + (100 if held else 8) * n + 40 * k * d + 16 * k * k * self.refine
        checks.require_memory(needed, f"k-means with k = {k}")
        if k * d >= 2**31:
            raise ValueError(f"k × columns must be below 2³¹, but is {k * d:,}")

    def restarts(self, x: Matrix) -> int:
        given = self.starts is not None and not callable(self.starts)
        return self.asked_restarts or (1 if given or self._is_light(x) else 2)

    def method(self, x: Matrix, pad: bool) -> Method:
        (n, d), light, sparse = x.shape, self._is_light(x), parallel.is_sparse(x)
        rough = self.metric == "cosine" and n * d > LARGE_TABLE and not (self.asked_tol or sparse)
        effort = _number(LIGHT_EFFORT if light else EFFORT) if self.effort is None else self.effort
        few_rows = max(2**12, 40 * self.k) * (4 if sparse else 1)
        return Method(
            lloyd=self.lloyd.replace(tol=_number(ROUGH_TOL)) if rough else self.lloyd,
            k=np.int32(self.k),
            effort=effort,
            capacity=self.capacity(x, pad),
            random=self.random,
            refine=self.refine,
            sample_rows=few_rows if light else sample_size(self.k),
        )

    def capacity(self, x: Matrix, pad: bool) -> int:
        """The slots for centroids."""
        is_small = not parallel.is_sparse(x) and x.size <= SMALL_TABLE
        return max(self.k, FEW_CLUSTERS) if pad and is_small else self.k

    def _is_light(self, x: Matrix) -> bool:
        """Embeddings and text are wide, so a step costs much, and they get a shorter search."""
        wide = self.metric == "cosine" or parallel.is_sparse(x)
        return wide and x.shape[0] * x.shape[1] > SMALL_TABLE


def _number(value: Any) -> Any:
    """One type for 1, 1.0 and an array, so that a new value compiles nothing."""
    return value.astype(jnp.float32) if isinstance(value, jax.core.Tracer) else np.float32(value)
