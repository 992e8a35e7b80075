"""Factorisation with a Huber loss, on ratings of which one in twenty is corrupted.

The scores behind the ratings are known, so each fit is checked against the truth.
"""

import jax
import numpy as np
import optax

import unsup_jax as uj


def main() -> None:
    key, random = jax.random.key(0), np.random.default_rng(0)
    truth = 3 + random.normal(0, 0.7, (500, 3)) @ random.normal(0, 0.7, (3, 300))
    observed = random.random(truth.shape) < 0.2
    clean = truth[observed] + random.normal(0, 0.3, observed.sum())
    corrupted = np.where(
        random.random(len(clean)) < 0.05, random.uniform(-10, 20, len(clean)), clean
    )

    def error(values: np.ndarray, loss: object) -> float:
        ratings = uj.Ratings.from_arrays(*np.nonzero(observed), values, shape=truth.shape)
        model = uj.collaborative.fit(key, ratings, method="gradient", rank=3, loss=loss)
        predicted = uj.collaborative.predict(model, *np.nonzero(~observed))
        return uj.metrics.rmse(truth[~observed], predicted)

    squared, huber = error(corrupted, optax.l2_loss), error(corrupted, optax.huber_loss)
    print(f"RMSE on unrated pairs: squared loss {squared:.3f}, Huber loss {huber:.3f}")
    print(f"Squared loss without the corruption: {error(clean, optax.l2_loss):.3f}")
    assert huber < 0.7 * squared


if __name__ == "__main__":
    main()
