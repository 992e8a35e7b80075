"""Greedy evaluations between rounds, and the agent that they pick."""

from functools import reduce
from itertools import pairwise
from typing import Any, Protocol, cast

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.algorithm import Algorithm, Info, Stepping
from unsup_jax.core.driver import Run, run
from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record, static
from unsup_jax.dqn import schedule
from unsup_jax.dqn.agent import ActionValues, Agent, History
from unsup_jax.dqn.modules import Params
from unsup_jax.dqn.scales import Scales
from unsup_jax.dqn.state import Setup, State, Tally
from unsup_jax.envs.descriptions import Description


class Rounds(Protocol):
    """An algorithm whose step is a round: in gymnax, in Gymnasium or on recorded transitions."""

    @property
    def setup(self) -> Setup: ...
    def init(self, key: Array, data: Any) -> State: ...
    def step(self, key: Array, state: State, data: Any) -> tuple[State, Info]: ...
    def score(self, q: ActionValues, key: Array, data: Any) -> Array: ...
    def describe(self, data: Any) -> Description | None: ...


class Standings(Record):
    """The evaluations so far, and the network that did best in them."""

    count: Array
    history: History
    best_params: Params
    best_scales: Scales
    best_return: Array
    diverged: Array


class Training(Record):
    key: Array  # of the rounds
    state: State
    standings: Standings


class Evaluated(Record):
    """The algorithm whose step is the rounds up to the next evaluation, and that evaluation."""

    rounds: Rounds
    stepping: Stepping = static()

    @property
    def of_rounds(self) -> Algorithm:
        """The algorithm between evaluations."""
        return Algorithm.of(cast(Record, self.rounds), self.stepping)

    def init(self, key: Array, data: Any) -> Training:
        state, count = self.rounds.init(key, data), len(self._bounds) - 1
        return Training(key, state, _no_standings(state, count))

    def step(self, key: Array, training: Training, data: Any) -> tuple[Training, Info]:
        setup, state, number = self.rounds.setup, training.state, training.standings.count
        algorithm = self.of_rounds.replace(result=_no_model)
        bounds, lengths = jnp.array(self._bounds), [b - a for a, b in pairwise(self._bounds)]
        due = bounds[number + 1] - bounds[number]
        for count in schedule.loop_lengths(due, min(lengths), max(lengths)):
            start = Run.at(training.key, state, state.steps // setup.config.round_steps)
            state = run(algorithm, None, data, steps=count, start=start, history=False).state

        standings = self._evaluate(training.standings, state, data)
        info = vars(jax.tree.map(lambda entries: entries[number], standings.history))
        return Training(training.key, state.replace(tally=Tally.zero()), standings), info

    def result(self, training: Training, data: Any) -> Agent:
        return _agent(self.rounds, training.state, training.standings, data)

    def _evaluate(self, standings: Standings, state: State, data: Any) -> Standings:
        """The latest network plays. After the last evaluation the best one plays fresh episodes,
        since being best is partly luck. A loop over the two compiles the environment only once.
        """
        setup, evaluations = self.rounds.setup, len(self._bounds) - 1

        def play(turn: Any, standings: Standings) -> Standings:
            best = standings.best_params, standings.best_scales
            player = schedule.select(turn == 0, (state.learner.params, state.scales), best)
            key = fork(state.evaluation_key, turn)
            score = self.rounds.score(ActionValues(setup.network, *player), key, data)
            noted = _noted(setup, standings, state, score)
            return schedule.select(turn == 0, noted, standings.replace(best_return=score))

        turns = 1 + ((standings.count == evaluations - 1) & (evaluations > 1))
        if self.stepping == "host":
            return reduce(lambda standings, turn: play(turn, standings), range(turns), standings)
        return jax.lax.fori_loop(0, turns, play, standings)

    @property
    def _bounds(self) -> tuple[int, ...]:
        return self.rounds.setup.config.evaluation_rounds


def latest_agent(rounds: Rounds, state: State, data: Any) -> Agent:
    """The agent that `state` holds, evaluated once."""
    score = rounds.score(state.online(rounds.setup.network), fork(state.evaluation_key, 0), data)
    return _agent(rounds, state, _noted(rounds.setup, _no_standings(state, 1), state, score), data)


def _no_standings(state: State, evaluations: int) -> Standings:
    counts, missing = jnp.zeros(evaluations, jnp.int32), jnp.full(evaluations, jnp.nan, jnp.float32)
    history = History(counts, counts, missing, missing, missing, missing)
    best = state.learner.params, state.scales, jnp.float32(-jnp.inf)
    return Standings(jnp.int32(0), history, *best, jnp.bool(False))


@jax.jit
def _noted(setup: Setup, past: Standings, state: State, score: Array) -> Standings:
    tally = state.tally
    entry = History(
        steps=state.steps,
        updates=past.history.updates.max() + tally.updates,
        epsilon=setup.config.epsilon(state.steps),
        evaluation_return=score,
        training_return=tally.returns / jnp.float32(tally.episodes),
        loss=tally.loss / jnp.float32(tally.updates),
    )
    history = jax.tree.map(lambda all_, new: all_.at[past.count].set(new), past.history, entry)
    diverged = past.diverged | (tally.faults > 0) | ~jnp.isfinite(tally.loss)
    params, scales, best = schedule.select(
        diverged | (score < past.best_return),
        (past.best_params, past.best_scales, past.best_return),
        (state.learner.params, state.scales, score),
    )
    return Standings(past.count + 1, history, params, scales, best, diverged)


def _agent(rounds: Rounds, state: State, standings: Standings, data: Any) -> Agent:
    task = rounds.setup.task
    return Agent(
        weights=standings.best_params,
        scales=standings.best_scales,
        score=jnp.where(standings.diverged, jnp.nan, standings.best_return),
        diverged=standings.diverged,
        history=standings.history,
        config=rounds.setup.config,
        environment=task.name,
        observation_shape=task.observation_shape,
        num_actions=task.num_actions,
        first_action=task.first_action,
        final_weights=state.learner.params,
        final_scales=state.scales,
        trained_in=rounds.describe(data),
    )


def _no_model(state: State, data: Any) -> None:
    return None
