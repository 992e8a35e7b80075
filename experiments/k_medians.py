"""k-medians as an algorithm of your own, with 100 restarts side by side, against brute force."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

import unsup_jax as uj

K = 3


def init(key: jax.Array, x: jax.Array) -> jax.Array:
    return jax.random.choice(key, x, (K,), replace=False)


def step(key: jax.Array, medians: jax.Array, x: jax.Array) -> tuple[jax.Array, dict]:
    distances = jnp.abs(x[:, None] - medians).sum(-1)
    members = distances.argmin(1) == jnp.arange(K)[:, None]
    moved = jnp.nanmedian(jnp.where(members[..., None], x, jnp.nan), axis=1)
    return jnp.where(jnp.isnan(moved), medians, moved), {"loss": distances.min(1).sum()}


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_t(2, (9, 2))
    k_medians = uj.Algorithm(init, step, result=lambda medians, x: medians)
    found = uj.run(k_medians, jax.random.key(0), x, steps=10, restarts=100)

    def cost(labels: np.ndarray) -> float:
        return sum(np.abs(x[labels == j] - np.median(x[labels == j], 0)).sum() for j in set(labels))

    optimum = min(map(cost, np.array([(0, *rest) for rest in product(range(K), repeat=8)])))
    print(f"best restart {found.loss:.4f}, worst {max(found.losses):.4f}, optimum {optimum:.4f}")
    np.testing.assert_allclose(found.loss, optimum, rtol=1e-5)
