"""One odd user, item or feature value is fitted as it is, and harms no other."""

import numpy as np
import pytest

from tests.collaborative.data import COLD, ITEMS, KEY, TASTES, TRAIN, USERS, rmse
from unsup_jax.collaborative import fit, fold_in, predict

pytestmark = pytest.mark.xdist_group("collaborative")  # so that its fits compile in one worker


@pytest.mark.parametrize(("mean", "spread", "odd"), [(3, 0.5, 1), (2, 0.2, 5)])
def test_one_row_has_an_offset_where_no_other_has(mean, spread, odd):
    random = np.random.default_rng(0)
    scores = TASTES @ random.normal(0, 0.5, (2, ITEMS)) + random.normal(0, 0.6, (USERS, ITEMS))
    values = np.float32(mean + spread * scores[TRAIN.users, TRAIN.items])
    by_user, of_item = TRAIN.users == 7, TRAIN.items == 100
    model = fit(KEY, TRAIN.replace(values=np.where(by_user | of_item, odd, values)), rank=4)
    for rows in (by_user, of_item):
        assert abs(predict(model, TRAIN.users[rows], TRAIN.items[rows]) - odd).mean() < 0.3
    newcomer = fold_in(model, np.arange(10), np.full(10, odd))
    assert abs(predict(newcomer, 0, np.arange(10, 50)) - odd).mean() < 0.4


def test_wild_feature_values_barely_affect_other_rows():
    clean = np.column_stack([TASTES[:, 0], TASTES[:, 1] > 0.8, TASTES[:, 1] < 0])
    wild = clean.copy()
    wild[[3, 4, 5, 6], [0, 0, 1, 2]] = 999_999, -1e12, 999_999, 9999
    errors = [rmse(fit(KEY, TRAIN, rank=4, user_features=x), COLD) for x in (clean, wild)]
    assert errors[1] < 1.05 * errors[0]
