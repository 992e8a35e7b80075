import jax
import numpy as np
import pytest
import scipy.stats

import unsup_jax as uj

pytestmark = pytest.mark.xdist_group("mdp")  # one worker compiles the shared programs
KEYS = jax.random.split(jax.random.key(0), 4000)


def test_returns_worked_by_hand():
    np.testing.assert_allclose(uj.mdp.returns([0, 0, 0, 100], 0.5), [12.5, 25, 50, 100])
    np.testing.assert_allclose(uj.mdp.discounted_return([[1, 2], [3, 4]], 0.25), [1.5, 4])
    assert uj.mdp.discounted_return([7, 1], 0) == 7


def test_a_path_collects_the_terminal_reward_once():
    path = uj.mdp.rollout(KEYS[0], uj.mdp.mars_rover(), np.zeros(6, int), steps=6, start=3)
    np.testing.assert_array_equal(path.states, [3, 2, 1, 0, 0, 0])
    np.testing.assert_array_equal(path.rewards, [0, 0, 0, 100, 0, 0])
    np.testing.assert_array_equal(path.active, [1, 1, 1, 1, 0, 0])


def dense_mdp():
    random = np.random.default_rng(0)
    return uj.mdp.dense(random.dirichlet(np.ones(6), (6, 2)), random.normal(size=(6, 2)), [0, 5])


@pytest.mark.parametrize("mdp", [uj.mdp.mars_rover(0.3), dense_mdp()], ids=["sparse", "dense"])
def test_sampled_returns_average_to_the_values(mdp):
    policy = np.tile([0.3, 0.7], (6, 1))
    paths = jax.jit(jax.vmap(lambda key: uj.mdp.rollout(key, mdp, policy, steps=60)))(KEYS)
    returns = np.asarray(uj.mdp.discounted_return(paths.rewards, 0.9))
    expected = uj.mdp.evaluate(mdp, policy, 0.9).values[1:-1].mean()
    assert abs(returns.mean() - expected) < 4 * returns.std() / np.sqrt(len(KEYS))


def test_a_traced_index_out_of_range_gives_nan():
    @jax.jit
    def first_reward(policy, start):
        return uj.mdp.rollout(KEYS[0], uj.mdp.mars_rover(), policy, steps=1, start=start).rewards[0]

    assert first_reward(np.zeros(6, int), 0) == 100
    assert np.isnan(first_reward(np.zeros(6, int), 6))
    assert np.isnan(first_reward(np.full(6, -1), 2))


def test_a_long_list_of_outcomes_is_drawn_with_its_probabilities():
    chances = np.random.default_rng(0).dirichlet(np.ones(150)) * (np.arange(150) % 3 > 0)
    chances[32:70] = 0
    chances /= chances.sum()
    mdp = uj.mdp.dense(np.tile(chances, (150, 1, 1)), np.zeros(150))
    states = uj.mdp.rollout(KEYS[0], mdp, np.zeros(150, int), steps=20_000, start=1).states[1:]
    counts, possible = np.bincount(states, minlength=150), chances > 0
    assert not counts[~possible].any()
    assert scipy.stats.chisquare(counts[possible], len(states) * chances[possible]).pvalue > 0.01
    with uj.parallel.schedule("accelerator"):  # which sums no row beforehand
        again = uj.mdp.rollout(KEYS[0], mdp, np.zeros(150, int), steps=30, start=1).states[1:]
    np.testing.assert_array_equal(again, states[:29])
