"""A mixture whose components share one covariance: a new M step, run by the library's driver."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import unsup_jax as uj

K = 3
State = tuple[Array, Array, Array]  # weights, means and the one covariance


def init(key: Array, x: Array) -> State:
    means = jax.random.choice(key, x, (K,), replace=False)
    return jnp.full(K, 1 / K), means, jnp.diag(x.var(0))


def step(key: Array, state: State, x: Array) -> tuple[State, dict]:
    weights, means, covariance = state
    each = jax.vmap(uj.anomaly.gaussian_log_density, (None, 0, None))(x, means, covariance)
    loss = -jax.nn.logsumexp(each, 0, b=weights[:, None]).mean()
    mixture = uj.anomaly.Gaussians.from_covariances(weights, means, jnp.stack([covariance] * K))
    shares = uj.anomaly.responsibilities(mixture, x)
    means = shares.T @ x / shares.sum(0)[:, None]
    errors = x[:, None] - means
    covariance = jnp.einsum("nk,nka,nkb->ab", shares, errors, errors) / len(x)
    return (shares.mean(0), means, covariance), {"loss": loss}


if __name__ == "__main__":
    x = load_iris().data
    tied = uj.Algorithm(init, step, result=lambda state, x: state)
    with jax.default_matmul_precision("highest"):
        best = uj.run(tied, jax.random.key(0), x, steps=200, restarts=20)
    theirs = GaussianMixture(K, covariance_type="tied", tol=1e-9, n_init=20, random_state=0).fit(x)
    print(f"mean log-likelihood {-best.loss:.4f}; scikit-learn's {theirs.score(x):.4f}")
    np.testing.assert_allclose(-best.loss, theirs.score(x), atol=1e-3)
    np.testing.assert_allclose(best.model[2], theirs.covariances_, atol=1e-3)
