"""How often a sweep's 95% intervals hold the truth, by simulation."""

import argparse

import numpy as np
import scipy.stats

import unsup_jax as uj

SCORES = {
    "normal": scipy.stats.norm(),
    "uniform": scipy.stats.uniform(),
    "heavy tails": scipy.stats.t(3),
    "exponential": scipy.stats.expon(),
    "log-normal": scipy.stats.lognorm(1),
}
SEEDS = 3, 5, 10, 30

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--samples", type=int, default=2000)
samples, random = parser.parse_args().samples, np.random.default_rng(1)

print(f"{'mean / IQM, %':16}" + "".join(f"{f'{seeds} seeds':>12}" for seeds in SEEDS))
for name, scores in SCORES.items():
    truths = {
        np.mean: scores.mean(),
        uj.sweeps.interquartile_mean: scores.expect(lb=scores.ppf(0.25), ub=scores.ppf(0.75)) * 2,
    }
    cells = []
    for seeds in SEEDS:
        values, covered = scores.rvs((samples, seeds), random_state=random), []
        for statistic, truth in truths.items():
            low, high = uj.sweeps.bootstrap_interval(values, statistic)
            covered.append(f"{100 * np.mean((low <= truth) & (truth <= high)):.0f}")
        cells.append(f"{' / '.join(covered):>12}")
    print(f"{name:16}{''.join(cells)}", flush=True)
