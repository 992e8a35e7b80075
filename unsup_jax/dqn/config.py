"""Entry: an agent's options, and the checks on them."""

import inspect
import math
from collections.abc import Callable
from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from optax import GradientTransformation as Optimizer

from unsup_jax.core import checks
from unsup_jax.core.record import Record, static
from unsup_jax.dqn.formulas import QFunction, Transition, epsilon_at

Method = Literal["dqn", "pqn"]

MOST_STEPS = 2**30  # steps are counted in 32 bits
RATES = {"learning_rate": 1e-3, "learning_rate_decay": 0.9}


class Config(Record, saved_as="dqn.Config"):
    """How an agent trains. The defaults suit an environment that has no preset.

    A step is one action in one environment, so no option changes its meaning with `num_envs`.
    Static fields set a shape or pick code. The others may be traced.
    """

    # DQN learns from a replay buffer, PQN from the latest round alone.
    method: Method = static(default="dqn")

    # Length. Training goes in rounds: act for `round_steps`, then make the updates that are due.
    steps: int = static(default=200_000)
    num_envs: int = static(default=16)
    steps_per_update: int = static(default=4)
    round_steps: int = static(default=64)
    warmup_steps: int = static(default=1_000)  # before the first update; at most half the run

    # The Q-function
    hidden: tuple[int, ...] = static(default=(64, 64))
    channels: tuple[int, ...] = static(default=(16,))  # convolutions, for images only
    dueling: bool = static(default=True)
    layer_norm: bool = static(default=False)  # after each dense layer
    network: Any = static(default=None)  # a linen or nnx module, in place of the four above
    normalize: bool = static(default=True)  # observations and values, to about unit size

    # What it learns from
    gamma: float = 0.99
    tau: float = 0.01  # how far each update moves the target network
    double: bool = static(default=True)
    n_step: int = static(default=3)
    every_action: bool = static(default=False)  # needs n_step=1
    trace_decay: float = 0.65  # PQN's λ, in place of the four above
    huber: bool = static(default=False)
    target: Callable[[Transition, QFunction, QFunction], Array] | None = static(default=None)
    loss: Callable[[Array], Array] | None = static(default=None)

    # Replay
    buffer_size: int = static(default=100_000)
    batch_size: int = static(default=64)
    prioritized: bool = static(default=False)
    priority_exponent: float = 0.6
    importance_exponent: float = 0.4  # at the start; it rises to 1

    # The optimiser. A ready-made one is used as it is, and the two numbers are then None.
    learning_rate: Any = RATES["learning_rate"]
    learning_rate_decay: Any = RATES["learning_rate_decay"]  # the share that is gone by the end
    optimizer: Optimizer | Callable[[Array], Optimizer] | None = static(default=None)

    # Exploration
    epsilon_start: float = 1.0
    epsilon_end: float = 0.01
    epsilon_fraction: float = 0.3  # the share of the run over which ε falls
    persistence: float = 0.0  # the chance that a step explores, or not, just as the one before
    explore: Callable[[Array, Array, Array], Array] | None = static(default=None)

    # Greedy evaluations, evenly spaced. The best one's weights are kept.
    evaluations: int = static(default=20)
    evaluation_episodes: int = static(default=16)

    def __post_init__(self) -> None:
        if self.has_ready_optimizer:
            for name, default in RATES.items():
                if getattr(self, name) is default:  # the very object, so nobody gave it
                    object.__setattr__(self, name, None)

    def replace(self, **changes: Any) -> Self:
        """A copy with some options changed. A ready-made optimiser displaces an earlier rate."""
        if isinstance(changes.get("optimizer"), Optimizer):
            swept = [name for name in RATES if isinstance(getattr(self, name), jax.core.Tracer)]
            changes = {name: None for name in RATES if name not in swept} | changes
        return super().replace(**changes)

    @property
    def has_ready_optimizer(self) -> bool:
        return isinstance(self.optimizer, Optimizer)

    @property
    def rounds(self) -> int:
        return math.ceil(self.steps / self.round_steps)

    @property
    def round_updates(self) -> int:
        return self.round_steps // self.steps_per_update

    @property
    def capacity(self) -> int:
        """Rows in the replay buffer: whole rounds, and no more than the run can fill."""
        return min(math.ceil(self.buffer_size / self.round_steps), self.rounds) * self.round_steps

    @property
    def evaluation_rounds(self) -> tuple[int, ...]:
        """0, then the number of rounds that are done at each evaluation."""
        count = min(self.evaluations, self.rounds)
        return tuple(number * self.rounds // count for number in range(count + 1))

    def progress(self, step: Array) -> Array:
        """The share of the run that is done."""
        return jnp.minimum(jnp.float32(step) / (self.rounds * self.round_steps), 1)

    def epsilon(self, step: Array) -> Array:
        length = self.epsilon_fraction * self.steps
        return epsilon_at(jnp.float32(step), self.epsilon_start, self.epsilon_end, length)

    @jax.ensure_compile_time_eval()  # an agent's own config holds arrays, which are checked too
    def resolved(self) -> "Config":
        """The config as it runs: checked, in whole rounds, with float32 for what may be traced."""
        counts = {name: _count(getattr(self, name), name) for name in _COUNTS}
        unit = math.lcm(counts["num_envs"], counts["steps_per_update"])
        counts["round_steps"] = math.ceil(counts["round_steps"] / unit) * unit
        sized = self.replace(
            **counts,
            warmup_steps=min(_count(self.warmup_steps, "warmup_steps", 0), counts["steps"] // 2),
            hidden=_widths(self.hidden, "hidden"),
            channels=_widths(self.channels, "channels"),
            **self._rates(),
        )
        sized._check_ranges()
        sized._check_parts()
        return jax.tree.map(_as_float32, sized)

    def _rates(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in RATES if getattr(self, name) is not None}
        if not self.has_ready_optimizer:
            rates = RATES | given
            checks.require_between(rates["learning_rate"], "learning_rate", 0)
            checks.require_between(rates["learning_rate_decay"], "learning_rate_decay", 0, 1)
            return rates
        for name, value in given.items():
            if name == "learning_rate" or isinstance(value, jax.core.Tracer) or value != 0:
                raise ValueError(
                    f"{name} has no effect on a ready-made optimizer: leave it out, "
                    "or pass a function of the rate such as optimizer=optax.adam"
                )
        return dict.fromkeys(RATES)

    def _check_ranges(self) -> None:
        checks.require_between(self.steps, "steps", 1, MOST_STEPS)
        for name in _SHARES:
            checks.require_between(getattr(self, name), name, 0, 1)
        if not isinstance(self.gamma, jax.core.Tracer) and not 0 <= self.gamma < 1:
            raise ValueError(f"gamma must be at least 0 and below 1, but is {self.gamma}")

    def _check_parts(self) -> None:
        checks.require_choice(self.method, "method", get_args(Method))
        for name, arguments in _PARTS.items():
            if not isinstance(part := getattr(self, name), Optimizer | None):
                _require_function(part, name, arguments)
        if self.loss and self.huber:
            raise ValueError("huber has no effect on your own loss: leave one of them out")
        for name in ("every_action", "prioritized"):
            if self.method == "pqn" and getattr(self, name):
                raise ValueError(f'{name} needs replay: start from preset(env, method="dqn")')
        if self.every_action and self.n_step > 1:
            raise ValueError(
                f"every_action needs n_step=1, not {self.n_step}: only one action is followed up"
            )


_PARTS = {
    "explore": ("key", "q", "epsilon"),
    "target": ("transition", "online", "target"),
    "loss": ("error",),
    "optimizer": ("learning_rate",),
}
_COUNTS = (
    "steps",
    "num_envs",
    "steps_per_update",
    "round_steps",
    "n_step",
    "buffer_size",
    "batch_size",
    "evaluations",
    "evaluation_episodes",
)
_SHARES = (
    "tau",
    "priority_exponent",
    "importance_exponent",
    "trace_decay",
    "epsilon_start",
    "epsilon_end",
    "epsilon_fraction",
    "persistence",
)


def _require_function(part: Any, name: str, arguments: tuple[str, ...]) -> None:
    try:
        inspect.signature(part).bind(*arguments)
    except TypeError as error:
        expected = ", ".join(arguments)
        raise ValueError(f"{name} must be a function of ({expected}): {error}") from None


def _count(value: Any, name: str, least: int = 1) -> int:
    whole = isinstance(value, float) and value.is_integer()  # as in steps=1e6
    return checks.require_count(int(value) if whole else value, name, least=least)


def _widths(widths: Any, name: str) -> tuple[int, ...]:
    listed = widths if isinstance(widths, tuple | list) else [widths]
    return tuple(_count(width, f"each width in {name}") for width in listed)


def _as_float32(value: Any) -> Any:
    traced = isinstance(value, jax.core.Tracer)
    return jnp.asarray(value, jnp.float32) if traced else np.float32(value)
