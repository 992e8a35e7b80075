"""A run stopped part-way."""

import dataclasses
from typing import Any

import jax
import numpy as np

from unsup_jax.core.record import Record, static
from unsup_jax.dqn.state import Run, State


class Checkpoint(Record, saved_as="dqn.Checkpoint"):
    """All that `train(..., resume=)` needs to go on: buffer, optimiser, keys, environments."""

    arrays: list[Any]
    settings: dict[str, str]  # what the run was given, to refuse another run's checkpoint
    segments: int = static()
    steps: int = static()


def capture(run: Run, state: State, segments: int) -> Checkpoint:
    # Copies, because the next segment writes into the state's own memory.
    arrays = [leaf.copy() for leaf in jax.tree.leaves(state)]
    steps = int(run.config.evaluation_rounds[segments]) * run.config.round_steps
    return Checkpoint(arrays, _settings(run), segments, steps)


def restore(run: Run, checkpoint: Checkpoint, layout: State) -> State:
    """The state that `checkpoint` holds. `layout` gives its structure and shapes."""
    if not isinstance(checkpoint, Checkpoint):
        raise ValueError(f"only a Checkpoint can be resumed, not a {type(checkpoint).__name__}")
    for name, value in _settings(run).items():
        if (saved := checkpoint.settings.get(name)) != value:
            raise ValueError(
                f"the checkpoint is of another run: its {name} is {saved}, not {value}"
            )
    expected, structure = jax.tree.flatten(layout)
    if [leaf.shape for leaf in checkpoint.arrays] != [leaf.shape for leaf in expected]:
        raise ValueError("the checkpoint is of another run: its network or optimizer differs")
    return jax.tree.unflatten(
        structure, [jax.device_put(leaf.copy()) for leaf in checkpoint.arrays]
    )


def _settings(run: Run) -> dict[str, str]:
    settings = {"environment": run.env.name, "key": str(jax.random.key_data(run.key))}
    for field in dataclasses.fields(run.config):  # type: ignore[arg-type]
        value = getattr(run.config, field.name)
        is_code = field.name in ("network", "optimizer")
        settings[field.name] = type(value).__name__ if is_code else str(value)
    for path, value in jax.tree.leaves_with_path(run.params):
        settings[f"params{jax.tree_util.keystr(path)}"] = " ".join(str(np.asarray(value)).split())
    return settings
