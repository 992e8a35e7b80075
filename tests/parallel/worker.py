"""One of the processes of test_processes.py: worker.py TASK FOLDER COORDINATOR COUNT INDEX"""

import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import psutil

import unsup_jax as uj
from unsup_jax import parallel
from unsup_jax.collaborative import shares
from unsup_jax.core.keys import random_bits
from unsup_jax.io.streams import open_rows
from unsup_jax.kmeans import large

STARTS = np.array([[0.0, 0], [1, 1], [1, 1]])  # one must be relocated


def run(key, scale):
    return {"draw": scale * (random_bits(key, (100_000,)) / 2.0**32).std()}


def answers(rows, **options):
    """What must not depend on the number of processes and devices."""
    key = jax.random.key(0)
    clusters = uj.kmeans.fit(key, rows, 3, init=STARTS + 1e9, refine=False)
    gaussian = uj.anomaly.fit(key, rows, method="full")
    return {
        "centroids": np.asarray(clusters.centroids) - 1e9,
        "labels": np.concatenate(rows.gather(clusters.labels)),
        "sample": large._representatives(key, rows, 100)[0] - 1e9,
        "covariance": gaussian.covariances,
        "sweep": swept(**options),
    }


def ratings(rows=slice(None)):
    """Some rows of a shuffled file in which many pairs repeat, and one item is near the end."""
    random = np.random.default_rng(0)
    # A symmetric pattern gives both sides one shape to compile.
    pairs = np.hstack([drawn := random.integers(200, size=(2, 12_000)), drawn[::-1]])
    users, items = np.hstack([random.permutation(pairs, axis=1), [[200], [200]]])
    values = 2 + np.sin(users) * np.cos(items) + random.random(len(users))
    times = random.integers(18_262, 18_265, len(users)).astype("datetime64[D]")
    return uj.Ratings.from_arrays(users[rows], items[rows], values[rows], times=times[rows])


def factorisations(ratings, **options):
    """Gibbs draws and implicit ALS, which between them use every statistic of the ratings."""
    fit = partial(uj.collaborative.fit, jax.random.key(0), ratings, rank=4, steps=3, **options)
    bayes, implicit = fit(), fit(feedback="implicit")
    return {"draws": bayes.draws.items, "losses": bayes.history, "factors": implicit.factors.users}


def swept(**options):
    return uj.sweep(run, jax.random.key(0), seeds=8, scale=[1.0, 2.0, 3.0], **options).scores(
        "draw"
    )


def refusal(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (ValueError, RuntimeError) as error:
        return str(error)


def with_own_ratings():
    shares._RATINGS_AT_ONCE = 5000
    own = ratings([np.s_[:7000], np.s_[7000:]][jax.process_index()])
    negative = own.replace(values=own.values - 9 * jax.process_index())
    fit = partial(uj.collaborative.fit, jax.random.key(0), feedback="implicit", sharded=True)
    return factorisations(own, sharded=True) | {
        "held": len(shares.join(own).values),
        "bad ratings": refusal(fit, negative),
        "traced ratings": refusal(jax.jit(fit), own),
        "lists": refusal(uj.collaborative.recommend, fit(own, rank=4, steps=1), 0),
    }


def everything(folder):
    x, done = np.load(folder / "x.npy", mmap_mode="r"), []
    rows = open_rows(folder / "x.npy").split()
    found = answers(rows, checkpoint=folder / "runs", progress=lambda count, _: done.append(count))

    sharding = jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows"))
    sharded = jax.make_array_from_process_local_data(
        sharding, np.array(parallel.share(x[:400] - 1e9))
    )
    ends = [end.ip for c in psutil.Process().net_connections() for end in (c.laddr, c.raddr) if end]
    broken = parallel.Rows(np.append(x, [[np.nan, 0]], axis=0)).split()
    found |= with_own_ratings()
    return found | {
        "own": [rows.own.start, rows.own.stop],
        "resumed": done[0],
        "sharded": parallel.as_rows(sharded).sum(lambda block, weights: weights @ block),
        "gathered": parallel.gather(np.full(3000 * jax.process_index() + 1, 0.1))[1].sum(),
        "refusal": refusal(broken.sum, lambda block, weights: weights.sum()),
        "addresses": ends,
    }


def dying(folder):
    def die_halfway(done, total):
        if jax.process_index() == 1 and done >= 4:
            os.kill(os.getpid(), signal.SIGKILL)

    return swept(checkpoint=folder / "runs", progress=die_halfway)


if __name__ == "__main__":
    task, folder, coordinator, count, index = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", 2)
    parallel.connect(coordinator, int(count), int(index), patience=10)
    result = {"everything": everything, "dying": dying}[task](Path(folder))
    (Path(folder) / f"{index}.json").write_text(json.dumps(result, default=lambda a: a.tolist()))
