import jax
import numpy as np
import pytest

import unsup_jax as uj

pytestmark = pytest.mark.xdist_group("mdp")  # one worker compiles the shared programs
UNIFORM, REWARDS = np.full((4, 2, 4), 0.25), np.arange(4.0)
ROVER = uj.mdp.mars_rover(0.1)


def changed(table, index, value):
    table = np.array(table)
    table[index] = value
    return table


BARRED = ROVER.replace(rewards=changed(ROVER.rewards, (3, 1), -np.inf))


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ([0.25, 0.25, 0.25, 0.15], "sum to 0.9"),
        ([0.75, 0.5, -0.25, 0], "hold -0.25"),
        ([np.nan, 0, 0, 1], "sum to nan"),
    ],
)
def test_bad_probabilities_are_named_by_state_and_action(row, fault):
    table = changed(UNIFORM, (2, 1), row)
    with pytest.raises(ValueError, match=f"state 2, action 1 .* {fault}"):
        uj.mdp.dense(table, REWARDS)
    with pytest.raises(ValueError, match="state 2, action 1"):
        uj.mdp.solve(uj.mdp.dense(UNIFORM, REWARDS).replace(probabilities=table), 0.5)


@pytest.mark.parametrize("gamma", [1, 1.5, -0.1, np.nan, [0.5, 0.9]])
def test_a_bad_gamma_is_named(gamma):
    with pytest.raises(ValueError, match="gamma"):
        uj.mdp.solve(ROVER, gamma)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: uj.mdp.dense(UNIFORM.swapaxes(0, 1), REWARDS), r"\(states, actions, states\)"),
        (lambda: uj.mdp.dense(UNIFORM, REWARDS[:3]), "rewards must have shape"),
        (lambda: uj.mdp.dense(UNIFORM, REWARDS + np.inf), "rewards holds infinity"),
        (lambda: uj.mdp.dense(UNIFORM, changed(REWARDS, 2, -np.inf)), "available at state 2"),
        (lambda: uj.mdp.evaluate(BARRED, [1] * 6, 0.5), "unavailable .* state 3, action 1"),
        (lambda: uj.mdp.dense(UNIFORM, REWARDS, [4]), "terminal .* 4, outside 0 to 3"),
        (lambda: uj.mdp.dense(UNIFORM, REWARDS, [True]), "terminal must be 4 booleans"),
        (lambda: uj.mdp.sparse(UNIFORM * 16, UNIFORM, REWARDS), "4.0 at state 0, action 0"),
        (lambda: uj.mdp.mars_rover(1.2), "misstep"),
        (lambda: uj.mdp.solve(ROVER, 0.5, method="magic"), "method"),
        (lambda: uj.mdp.evaluate(ROVER, [0, 0, 2, 0, 0, 0], 0.5), "2 at state 2"),
        (lambda: uj.mdp.evaluate(ROVER, np.ones((6, 2)), 0.5), "state 0 .* sum to 2"),
        (lambda: uj.mdp.evaluate(ROVER, [0, 1], 0.5), "policy must have shape"),
        (lambda: uj.envs.from_mdp(ROVER, start=6), "start .* 6, outside 0 to 5"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("terminal", [[3], [0, 0, 0, 1], [False, False, False, True]])
def test_a_terminal_state_needs_no_probabilities(terminal):
    mdp = uj.mdp.dense(changed(UNIFORM, 3, 0), REWARDS, terminal)
    # The mean value m solves m = 1.5 + (3 / 4) (m / 2).
    np.testing.assert_allclose(uj.mdp.solve(mdp, 0.5).values, [1.2, 2.2, 3.2, 3])


def test_rounded_probabilities_do_not_act_as_a_discount():
    mdp = uj.mdp.dense(np.full((3, 1, 3), 0.333333), np.ones(3))
    np.testing.assert_allclose(uj.mdp.solve(mdp, 0.99999).values, 1e5, rtol=1e-9)


@pytest.mark.parametrize("method", ["value", "policy"])
def test_traced_faults_come_back_in_the_status(method):
    solve = jax.jit(lambda mdp, gamma: uj.mdp.solve(mdp, gamma, method=method))
    assert not solve(ROVER, 0.5).failed
    for mdp, gamma in [
        (ROVER, 1.0),
        (ROVER.replace(probabilities=changed(ROVER.probabilities, (2, 1), 0.4)), 0.5),
        (ROVER.replace(successors=changed(ROVER.successors, (2, 1), 6)), 0.5),
        (ROVER.replace(successors=changed(ROVER.successors, (2, 1), -1)), 0.5),
    ]:
        found = solve(mdp, gamma)
        assert found.failed
        assert not found.converged


def test_a_built_mdp_cannot_change_behind_its_checks():
    table = UNIFORM.copy()
    mdp = uj.mdp.dense(table, REWARDS)
    table[0] = 7
    assert (mdp.probabilities == 0.25).all()
    with pytest.raises(ValueError, match="read-only"):
        mdp.probabilities[0] = 7
