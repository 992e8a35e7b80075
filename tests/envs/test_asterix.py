import gymnax
import jax
import numpy as np
from gymnax.environments.minatar.asterix import spawn_entity

from unsup_jax.envs.asterix import _after_spawning


def test_entities_spawn_as_in_gymnax_however_full_the_rows_are():
    env, params = gymnax.make("Asterix-MinAtar")

    def both(key, filled):
        state = env.reset_env(key, params)[1]
        state = state.replace(spawn_timer=0, entities=state.entities.at[:, 4].set(filled))
        entity, row = spawn_entity(key, state)
        return _after_spawning(key, state).entities, state.entities.at[row].set(entity)

    filled = (np.arange(256)[:, None] >> np.arange(8)) & 1
    keys = jax.random.split(jax.random.key(0), len(filled))
    np.testing.assert_array_equal(*jax.jit(jax.vmap(both))(keys, filled))
