"""Munchausen DQN (Vieillard et al. 2020) as a `target`, checked against its known fixed point."""

import jax
import numpy as np
from jax import Array

import unsup_jax as uj

GAMMA, ALPHA, TEMPERATURE = 0.5, 0.5, 4.0


def munchausen(
    transition: uj.dqn.Transition, online: uj.dqn.QFunction, target: uj.dqn.QFunction
) -> Array:
    """The reward gains the log-probability of the action taken, and the maximum becomes soft."""
    log_policy = jax.nn.log_softmax(target(transition.observation) / TEMPERATURE)
    soft_value = TEMPERATURE * jax.nn.logsumexp(target(transition.next_observation) / TEMPERATURE)
    bonus = ALPHA * TEMPERATURE * log_policy[transition.action]
    return transition.reward + bonus + transition.discount * soft_value


if __name__ == "__main__":
    env, params = uj.envs.make("MarsRover-v0")
    config = uj.dqn.Config(steps=50_000, gamma=GAMMA, n_step=1, epsilon_end=1.0, target=munchausen)
    agent = uj.dqn.train(jax.random.key(0), env, params, config).final
    learnt = uj.dqn.q_values(agent, np.eye(6))

    # The policy is that of soft value iteration at the temperature (1 − α) τ.
    reward, q, soft = np.array([100.0, 0, 0, 0, 0, 40]), np.zeros((6, 2)), (1 - ALPHA) * TEMPERATURE
    for _ in range(100):
        value = soft * np.logaddexp(*q.T / soft)
        q = reward[:, None] + GAMMA * np.pad(np.c_[value[:-2], value[2:]], [(1, 1), (0, 0)])
    exact = value[:, None] + (q - value[:, None]) / (1 - ALPHA)
    print(
        f"Q ranges over {np.ptp(exact):.0f}; the largest error is {abs(learnt - exact).max():.2f}"
    )
    np.testing.assert_allclose(learnt, exact, atol=1)
