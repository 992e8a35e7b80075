import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unsup_jax as uj
from unsup_jax.mdp.evaluation import FEW_STATES

pytestmark = pytest.mark.xdist_group("mdp")  # one worker compiles the shared programs
METHODS = ["value", "policy", "modified"]
ROVER_Q = {
    0.0: [[50, 12.5], [25, 6.25], [12.5, 10], [6.25, 20]],
    0.4: [[32.1764, 23.2646], [10.8819, 8.2788], [5.9104, 6.1451], [9.8435, 13.2290]],
}


def random_mdp(seed, states=5, scale=1.0, ends=True):
    """One MDP in both layouts. A successor may be listed twice."""
    random = np.random.default_rng(seed)
    successors = random.integers(states, size=(states, 3, 2))
    chances = random.dirichlet([0.5, 0.5], (states, 3))
    rewards = scale * random.normal(random.normal(), size=(states, 3))
    terminal = ends & (random.random(states) < 0.2)
    table = (chances[..., None] * (successors[..., None] == np.arange(states))).sum(axis=2)
    return (
        uj.mdp.dense(table, rewards, terminal),
        uj.mdp.sparse(successors, chances, rewards, terminal),
    )


def exact_q(mdp, policy, gamma):
    moves = mdp.probabilities * ~mdp.terminal[:, None, None]
    system = np.eye(len(moves)) - gamma * np.einsum("sa,sat->st", policy, moves)
    return mdp.rewards + gamma * moves @ np.linalg.solve(system, (policy * mdp.rewards).sum(1))


def best_q(mdp, gamma, barred=False):
    """By trying every policy."""
    policies = itertools.product(np.eye(mdp.num_actions), repeat=mdp.num_states)
    allowed = [policy for policy in map(np.array, policies) if not (policy * barred).any()]
    return np.max([exact_q(mdp, policy, gamma) for policy in allowed], axis=0)


traced_solve = jax.jit(uj.mdp.solve, static_argnames="method")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("misstep", ROVER_Q)
def test_the_rover_has_the_textbook_q_table(misstep, method):
    solution = uj.mdp.solve(uj.mdp.mars_rover(misstep), gamma=0.5, method=method)
    np.testing.assert_allclose(solution.q, [[100, 100], *ROVER_Q[misstep], [40, 40]], atol=5e-5)
    np.testing.assert_array_equal(solution.policy[1:-1], np.argmax(ROVER_Q[misstep], axis=1))


def test_vmap_over_gamma_and_misstep():
    solve = jax.vmap(lambda gamma, misstep: uj.mdp.solve(uj.mdp.mars_rover(misstep), gamma).q)
    q = jax.jit(solve)(np.array([0.5, 0.5, 0.9]), np.array([0, 0.4, 0]))
    np.testing.assert_allclose(q[:2, 1:-1], list(ROVER_Q.values()), atol=1e-4)
    np.testing.assert_allclose(q[2, 1:-1, 0], 100 * 0.9 ** np.arange(1, 5), rtol=1e-6)


@given(
    seed=st.integers(0, 10**6),
    gamma=st.sampled_from([0.0, 0.5, 0.99, 0.999]),
    scale=st.sampled_from([1e-9, 1.0, 1e9]),
    tol=st.sampled_from([0.0, 0.1]),
    ends=st.booleans(),
)
def test_every_solver_is_within_its_bound_of_the_best_of_all_policies(
    seed, gamma, scale, tol, ends
):
    layouts = random_mdp(seed, scale=scale, ends=ends)
    exact = best_q(layouts[0], gamma)
    for mdp, method in zip([*layouts, layouts[1]], ["policy", "value", "modified"], strict=True):
        for solve, precision in (uj.mdp.solve, 1e-14), (traced_solve, 2e-6):
            found = solve(mdp, gamma, method=method, tol=tol * scale)
            assert found.converged
            assert np.abs(np.float64(found.q) - exact).max() <= found.error_bound
            assert np.abs(np.float64(found.values) - exact.max(1)).max() <= found.error_bound
            assert found.error_bound <= tol * scale + precision * np.abs(exact).max() / (1 - gamma)


@pytest.mark.parametrize("method", METHODS)
def test_a_run_cut_short_says_so_and_keeps_its_bound(method):
    mdp = uj.mdp.mars_rover(0.1, rewards=[40, 0, 0, 0, 0, 100])
    exact = uj.mdp.solve(mdp, 0.99, method="policy")
    cut = uj.mdp.solve(mdp, 0.99, method=method, max_steps=1)
    assert cut.steps == 1
    assert not cut.converged
    assert 1 < np.abs(cut.q - exact.q).max() <= cut.error_bound


@given(seed=st.integers(0, 10**6), gamma=st.sampled_from([0.9, 0.99, 0.9999]))
def test_policy_iteration_stops_when_all_actions_tie(seed, gamma):
    mdp = random_mdp(seed, ends=False)[0].replace(rewards=np.full((5, 3), 0.1))
    for solve in uj.mdp.solve, traced_solve:
        found = solve(mdp, gamma, method="policy", tol=0.0)
        assert found.converged
        assert found.steps < 10
        assert np.abs(found.q - 0.1 / (1 - gamma)).max() <= found.error_bound


@given(seed=st.integers(0, 10**6))
def test_evaluation_matches_a_linear_solve(seed):
    random, layouts = np.random.default_rng(seed), random_mdp(seed)
    actions, mixed = random.integers(3, size=5), random.dirichlet(np.ones(3), 5)
    for mdp, (policy, table) in itertools.product(
        layouts, [(actions, np.eye(3)[actions]), (mixed, mixed)]
    ):
        found, q = uj.mdp.evaluate(mdp, policy, 0.99), exact_q(layouts[0], table, 0.99)
        assert np.abs(found.q - q).max() <= found.error_bound < 1e-9
        np.testing.assert_allclose(found.values, (table * q).sum(axis=1), atol=1e-9)


@pytest.mark.parametrize("ends", [False, True])
def test_a_large_sparse_mdp_agrees_with_its_dense_form(ends):
    dense, sparse = random_mdp(0, states=FEW_STATES + 1, ends=ends)
    exact = uj.mdp.solve(dense, 0.99)
    for found in (
        uj.mdp.solve(sparse, 0.99),
        uj.mdp.solve(sparse, 0.99, method="policy"),
        uj.mdp.evaluate(sparse, exact.policy, 0.99),
    ):
        assert found.converged
        assert np.abs(found.q - exact.q).max() <= found.error_bound + exact.error_bound < 1e-8


@pytest.mark.parametrize("mixing", [1e-4, 1])
def test_a_large_dense_chain_is_evaluated_however_slowly_it_mixes(mixing):
    random, states = np.random.default_rng(0), FEW_STATES + 1
    table = mixing * random.dirichlet(np.ones(states), (states, 1))
    table += (1 - mixing) * np.roll(np.eye(states), 1, axis=1)[:, None]
    mdp = uj.mdp.dense(table, random.random(states), terminal=[0])
    found = uj.mdp.evaluate(mdp, np.zeros(states, int), 0.99)
    assert np.abs(found.q - exact_q(mdp, np.ones((states, 1)), 0.99)).max() <= found.error_bound
    assert found.converged and found.error_bound < 1e-9


def test_the_backup_worked_by_hand():
    q = uj.mdp.backup(uj.mdp.mars_rover(0.25), np.array([100.0, 8, 4, 0, 0, 40]), 0.5)
    np.testing.assert_allclose(q[:3], [[100, 100], [38, 14], [3, 1]])


def test_an_eager_call_keeps_float64_after_a_jit_closed_over_the_tables():
    mdp = random_mdp(1)[0]
    closed_over = jax.jit(lambda gamma: uj.mdp.solve(mdp, gamma).q)
    np.testing.assert_allclose(closed_over(0.5), best_q(mdp, 0.5), atol=1e-5)
    np.testing.assert_allclose(uj.mdp.solve(mdp, 0.5).q, best_q(mdp, 0.5), atol=1e-13)


def test_float32_stops_soon_where_rounding_keeps_the_values_circling():
    random, shape = np.random.default_rng(0), (10_000, 4, 3)
    successors, chances = random.integers(10_000, size=shape), random.dirichlet([1] * 3, shape[:2])
    mdp = uj.mdp.sparse(successors, chances, random.normal(size=10_000))
    solve = jax.jit(lambda mdp, gamma: uj.mdp.solve(mdp, gamma, max_steps=30))
    for gamma in (0.9, 0.95, 0.98, 0.99):
        solution = solve(mdp, gamma)
        assert solution.converged
        assert solution.error_bound < 2e-6 * np.abs(solution.q).max() / (1 - gamma)


@given(seed=st.integers(0, 10**6))
def test_an_unavailable_action_is_never_chosen_and_the_bound_stays_tight(seed):
    random, layouts = np.random.default_rng(seed), random_mdp(seed)
    barred = random.random((5, 3)) < 0.5
    barred[np.arange(5), random.integers(3, size=5)] = False
    exact = best_q(layouts[0].replace(rewards=np.where(barred, 0, layouts[0].rewards)), 0.9, barred)
    best = np.where(barred, -np.inf, exact)
    for mdp, method in zip([*layouts, layouts[1]], ["policy", "value", "modified"], strict=True):
        chances, rewards = mdp.probabilities * ~barred[..., None], mdp.rewards.copy()
        rewards[barred] = -np.inf
        mdp = mdp.replace(probabilities=chances, rewards=rewards)
        for solve, precision in (uj.mdp.solve, 1e-11), (traced_solve, 1e-3):
            found = solve(mdp, 0.9, method=method, tol=0.0)
            assert found.converged and not barred[np.arange(5), found.policy].any()
            assert (found.q[barred] == -np.inf).all()
            assert (
                np.abs(np.float64(found.q) - exact)[~barred].max() <= found.error_bound < precision
            )
        followed = uj.mdp.evaluate(mdp, np.eye(3)[best.argmax(axis=1)], 0.9)
        assert np.abs(followed.values - best.max(axis=1)).max() <= followed.error_bound < 1e-11
