"""Deep Q-learning, with replay (DQN) or without (PQN), in any environment with discrete actions.

`algorithms` is an agent from top to bottom, `formulas` its mathematics, `training` the ways in.
"""

from unsup_jax.dqn.agent import Agent, History
from unsup_jax.dqn.checkpoints import Checkpoint
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.formulas import (
    QFunction,
    Transition,
    double_q_target,
    epsilon_at,
    epsilon_greedy,
    explore_epsilon_greedy,
    lambda_returns,
    q_learning_target,
    soft_update,
    td_loss,
    td_target,
)
from unsup_jax.dqn.presets import preset, textbook
from unsup_jax.dqn.scales import Scales
from unsup_jax.dqn.serving import act, evaluate, q_values
from unsup_jax.dqn.training import algorithm, fit, train

__all__ = [
    "Agent",
    "Checkpoint",
    "Config",
    "History",
    "QFunction",
    "Scales",
    "Transition",
    "act",
    "algorithm",
    "double_q_target",
    "epsilon_at",
    "epsilon_greedy",
    "evaluate",
    "explore_epsilon_greedy",
    "fit",
    "lambda_returns",
    "preset",
    "q_learning_target",
    "q_values",
    "soft_update",
    "td_loss",
    "td_target",
    "textbook",
    "train",
]
