import numpy as np

import unsup_jax as uj
from tests.conformance.case import Case

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(240, 3)) + 12 * (np.arange(240) % 3 == 0)[:, None]
NEW = X[:20] + RANDOM.normal(size=(20, 3))


def case(method, option, values, *, random=True, **options):
    return Case(
        f"anomaly-{method}",
        lambda key, value: uj.anomaly.fit(key, X, method=method, **{option: value}, **options),
        values,
        lambda model: np.append(uj.anomaly.log_density(model, NEW), model.log_epsilon),
        random=random,
    )


CASES = [
    case("diagonal", "false_alarm_rate", (0.01, 0.05), random=False, transform="yeo-johnson"),
    case("full", "false_alarm_rate", (0.01, 0.05), random=False),
    case("robust", "trim", (0.4, 0.45), random=False, restarts=2),
    case("mixture", "shrinkage", (0.01, 0.1), components=4, restarts=1, max_steps=3),
    case("ensemble", "support", (0.1, 0.2), members=3, components=4),
]
