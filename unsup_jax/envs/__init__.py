"""Environments by id: a lunar lander, a truck and a helicopter, gymnax's and Gymnasium's.

Importing gymnax is slow and starts JAX's backend, so nothing here does so before it is called.
"""

from unsup_jax.envs.descriptions import remake
from unsup_jax.envs.registry import from_mdp, ids, make

__all__ = ["from_mdp", "ids", "make", "remake"]
