"""A trained agent."""

from jax import Array

from unsup_jax.core.record import Record, static
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.modules import Network, Params, build_network
from unsup_jax.dqn.scales import Scales
from unsup_jax.envs.descriptions import Description


class History(Record, saved_as="dqn.History"):
    """One entry for each evaluation. Means are over the time since the entry before."""

    steps: Array
    updates: Array
    epsilon: Array
    evaluation_return: Array  # of the greedy policy
    training_return: Array  # NaN where no episode ended
    loss: Array  # NaN where no update was made


class Agent(Record, saved_as="dqn.Agent"):
    """The network as it was at its best evaluation, and at the end. No buffer, no optimiser."""

    weights: Params
    scales: Scales
    score: Array  # its mean return in episodes that took no part in choosing it; NaN if diverged
    diverged: Array
    history: History
    config: Config
    environment: str = static()  # empty where it learnt from recorded transitions
    observation_shape: tuple[int, ...] = static()
    num_actions: int = static()
    first_action: int = static(default=0)  # a Gymnasium space may start elsewhere
    final_weights: Params | None = None
    final_scales: Scales | None = None
    trained_in: Description | None = None

    @property
    def network(self) -> Network:
        return build_network(self.config, self.num_actions)

    @property
    def final_score(self) -> Array:
        """The mean return of the network as training left it."""
        return self.history.evaluation_return[..., -1]

    @property
    def final(self) -> "Agent":
        """The agent with the network as training left it."""
        if self.final_weights is None:
            raise ValueError("this agent was saved without its final network")
        return self.replace(
            weights=self.final_weights, scales=self.final_scales, score=self.final_score
        )

    @property
    def failed(self) -> Array:
        return self.diverged

    @property
    def metrics(self) -> dict[str, Array]:
        if not self.environment:
            return {"loss": self.history.loss[..., -1]}
        return {"score": self.score, "final_score": self.final_score}


class ActionValues(Record):
    """A network with its parameters and units."""

    network: Network
    params: Params
    scales: Scales
    key: Array | None = None  # for noisy layers, while training

    def __call__(self, observations: Array) -> Array:
        """Q in the reward's units: (batch, ...) to (batch, actions)."""
        inputs = self.scales.encode(observations)
        return self.scales.value * self.network.apply(self.params, inputs, self.key)

    def of_one(self, observation: Array) -> Array:
        return self(observation[None])[0]
