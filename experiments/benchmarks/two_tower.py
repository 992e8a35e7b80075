"""Two towers beside the same networks in PyTorch, on generated ratings."""

import argparse
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from harness import Side, compare, peer

import unsup_jax as uj

USERS, ITEMS, RATINGS = 5000, 2000, 200_000
# The textbook form, for a fixed number of steps, so that both sides do the same work.
CONFIG = uj.two_tower.Config(
    members=1,
    use_history=False,
    validation_fraction=0,
    steps=1000,
    learning_rate=0.005,
    weight_decay=0.05,
)


def generate() -> tuple[uj.Ratings, uj.Ratings, list[np.ndarray]]:
    random = np.random.default_rng(0)
    features = [
        random.normal(size=shape).astype(np.float32) for shape in [(USERS, 16), (ITEMS, 24)]
    ]
    users, items = np.divmod(random.choice(USERS * ITEMS, RATINGS, replace=False), ITEMS)
    liking = np.sum(features[0][users, :4] * features[1][items, :4], axis=1)
    values = 3 + 2 * np.tanh(0.3 * liking + 0.2 * random.normal(size=RATINGS))
    ratings = uj.Ratings.from_arrays(users, items, values, shape=(USERS, ITEMS))
    return *uj.splits.random(jax.random.key(0), ratings), features


def fit_with_torch(
    torch: Any, threads: int, train: uj.Ratings, features: list[np.ndarray]
) -> list[np.ndarray]:
    """Every user's and every item's vector, after the same steps of the same optimiser."""

    def tower(columns: int) -> Any:
        linear = [
            torch.nn.Linear(*pair) for pair in pairwise([columns, *CONFIG.hidden, CONFIG.rank])
        ]
        return torch.nn.Sequential(*[part for x in linear for part in (x, torch.nn.ReLU())][:-1])

    torch.manual_seed(0)
    torch.set_num_threads(threads)
    towers = torch.nn.ModuleList(tower(x.shape[1]) for x in features)
    inputs = [torch.tensor(x) for x in features]
    indices = [torch.tensor(index).long() for index in (train.users, train.items)]
    targets = torch.tensor(2 * (train.values - train.values.min()) / np.ptp(train.values) - 1)
    optimizer = torch.optim.AdamW(
        towers.parameters(), CONFIG.learning_rate, weight_decay=CONFIG.weight_decay, fused=True
    )

    def embed(side: int, rows: Any) -> Any:
        return torch.nn.functional.normalize(towers[side](inputs[side][rows]))

    for batch in torch.randint(len(train), (CONFIG.steps, CONFIG.batch_size)):
        cosines = (embed(0, indices[0][batch]) * embed(1, indices[1][batch])).sum(1)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(cosines, targets[batch]).backward()
        optimizer.step()
    return [embed(side, slice(None)).detach().numpy() for side in (0, 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not used: the ratings are generated")
    parser.parse_args()
    train, test, features = generate()

    def fit() -> list[jax.Array]:
        model = uj.two_tower.fit(jax.random.key(0), train, *features, CONFIG)
        return [model.users.vectors, model.items.vectors]

    def rmse(vectors: list[Any]) -> float:
        users, items = map(np.asarray, vectors)
        cosines = np.sum(users[test.users] * items[test.items], axis=1)
        scale = [train.values.min(), train.values.max()]
        return uj.metrics.rmse(test.values, np.interp(cosines, [-1, 1], scale))

    torch = peer("torch")
    peers = [
        Side(f"PyTorch, threads: {n}", partial(fit_with_torch, torch, n, train, features), rmse)
        for n in sorted({1, uj.parallel.core_count()})
        if torch
    ]
    title = f"Two towers, {CONFIG.steps} steps of {CONFIG.batch_size} ratings; quality is test RMSE"
    compare(title, Side("unsup_jax", fit, rmse), *peers, repeats=3)


if __name__ == "__main__":
    main()
