"""Finite Markov decision processes, solved exactly."""

from unsup_jax.mdp.convergence import converged
from unsup_jax.mdp.model import MDP, Solution
from unsup_jax.mdp.paths import discounted_return, returns, rollout, step
from unsup_jax.mdp.problem import dense, sparse
from unsup_jax.mdp.rover import mars_rover
from unsup_jax.mdp.sampling import Path
from unsup_jax.mdp.solvers import algorithm, backup, evaluate, solve

__all__ = [
    "MDP",
    "Path",
    "Solution",
    "algorithm",
    "backup",
    "converged",
    "dense",
    "discounted_return",
    "evaluate",
    "mars_rover",
    "returns",
    "rollout",
    "solve",
    "sparse",
    "step",
]
