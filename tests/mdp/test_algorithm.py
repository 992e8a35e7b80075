import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unsup_jax as uj

pytestmark = pytest.mark.xdist_group("mdp")  # one worker compiles the shared programs
KEY, ROVER = jax.random.key(0), uj.mdp.mars_rover(0.4)


@pytest.mark.parametrize("method", ["value", "policy", "modified"])
def test_steps_by_hand_and_through_run_reach_the_solution(method):
    algorithm = uj.mdp.algorithm(0.5, method=method)
    state, step, losses = algorithm.init(KEY, ROVER), jax.jit(algorithm.step), []
    for _ in range(25):
        state, info = step(KEY, state, ROVER)
        losses.append(info["loss"])
    run, exact = uj.run(algorithm, KEY, ROVER, steps=25), uj.mdp.solve(ROVER, 0.5, method=method)
    np.testing.assert_allclose(run.history["loss"], losses, atol=1e-4)
    assert (
        run.model.converged and np.abs(run.model.q - exact.q).max() <= run.model.error_bound < 1e-3
    )


def test_a_step_of_value_iteration_is_the_textbooks_and_a_run_goes_on():
    algorithm, values = uj.mdp.algorithm(0.5, method="value"), np.zeros(6)
    run = uj.run(algorithm, KEY, ROVER, steps=2, start=uj.run(algorithm, KEY, ROVER, steps=1))
    for _ in range(3):
        values = uj.mdp.backup(ROVER, values, 0.5).max(axis=1)
    np.testing.assert_allclose(run.state.values, values, rtol=1e-6)


def test_a_solver_starts_from_an_earlier_solution():
    first = uj.mdp.solve(ROVER, 0.5, method="value")
    again = uj.mdp.solve(ROVER, 0.5, method="value", start=first)
    assert first.steps > 10 and again.steps == 1
    np.testing.assert_allclose(again.q, first.q, atol=1e-12)
    with pytest.raises(ValueError, match="one value for each state"):
        uj.mdp.solve(ROVER, 0.5, start=np.zeros(5))


def test_without_float64_the_bound_still_holds(monkeypatch):
    exact = uj.mdp.solve(ROVER, 0.9)
    monkeypatch.setattr(uj.parallel, "has_float64", lambda: False)
    found = uj.mdp.solve(ROVER, 0.9)
    assert found.q.dtype == np.float32 and found.converged
    assert np.abs(found.q - exact.q).max() <= found.error_bound < 1e-2


def test_an_accelerator_checks_and_keeps_its_own_tables():
    table = jnp.full((3, 1, 3), 0.333333)
    with uj.parallel.schedule("accelerator"):
        mdp = uj.mdp.dense(table, np.ones(3))
        assert mdp.probabilities is table
        np.testing.assert_allclose(uj.mdp.solve(mdp, 0.99999).values, 1e5, rtol=1e-9)
        with pytest.raises(ValueError, match=r"state 0, action 0 .* sum to 2"):
            uj.mdp.dense(2 * table.round(1).at[:, :, 0].set(0.4), np.ones(3))
