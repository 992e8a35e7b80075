"""Steps a second beside Stable-Baselines3 and a plain convolution, and time to a good lander."""

import argparse
import statistics
import time
from functools import partial
from typing import Any

import flax.linen as nn
import gymnasium
import jax
from harness import Side, compare, peer

import unsup_jax as uj

KEY = jax.random.key(0)
SEEDS = 8
# Speeds are compared, and the peer's is steady from the start.
STEPS, HOSTED_STEPS, PEER_STEPS = 100_000, 20_000, 5_000
WARMUP_SHARE = 100  # on both sides the first hundredth of the steps brings no update
LANDER, LANDER_RETURN, LANDER_PEER_STEPS = "LunarLander-v3", 200, 50_000


def peer_run(sb3: Any, env_id: str, steps: int, hidden: list[int], **options: Any) -> Any:
    model = sb3.DQN("MlpPolicy", env_id, policy_kwargs={"net_arch": hidden}, seed=0, **options)
    return model.learn(steps)


def cartpole(sb3: Any, repeats: int) -> None:
    """Network 64-64, batch 64, one update for every 4 steps. Our time includes evaluations."""
    env, params = uj.envs.make("CartPole-v1")
    sizes = {"batch_size": 64, "buffer_size": 100_000}
    config = uj.dqn.preset(env.name).replace(
        steps=STEPS,
        warmup_steps=STEPS // WARMUP_SHARE,
        num_envs=4,
        hidden=(64, 64),
        steps_per_update=4,
        **sizes,
    )

    def train(key: jax.Array) -> uj.dqn.Agent:
        return uj.dqn.train(key, env, params, config)

    def hosted() -> uj.dqn.Agent:
        timing = {"steps": HOSTED_STEPS, "warmup_steps": HOSTED_STEPS // WARMUP_SHARE}
        once = config.replace(**timing, evaluations=1, evaluation_episodes=1)  # the peer makes none
        return uj.dqn.train(KEY, gymnasium.make(env.name), None, once)

    def theirs() -> Any:
        peer("torch").set_num_threads(1)  # its best for so small a network
        timing = {"train_freq": 4, "learning_starts": PEER_STEPS // WARMUP_SHARE}
        return peer_run(sb3, env.name, PEER_STEPS, [64, 64], **timing, **sizes)

    sides = [
        (Side("unsup_jax, 1 seed", lambda: train(KEY), lambda agent: agent.score), STEPS),
        (
            Side(
                f"unsup_jax, {SEEDS} seeds",
                lambda: uj.sweep(train, KEY, seeds=SEEDS),
                lambda result: result.scores("score").mean(),
            ),
            SEEDS * STEPS,
        ),
    ]
    sides += [(Side("unsup_jax, in Gymnasium", hosted), HOSTED_STEPS)]
    sides += [(Side("Stable-Baselines3", theirs), PEER_STEPS)] if sb3 else []
    print_speeds("DQN on CartPole (quality: return)", sides, repeats)


class Convolutional(nn.Module):
    """PQN's usual network: flax's convolution, and a layer norm after each layer."""

    num_actions: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(nn.LayerNorm()(nn.Conv(16, (3, 3), padding="VALID")(x)))
        x = nn.relu(nn.LayerNorm()(nn.Dense(128)(x.reshape(len(x), -1))))
        return nn.Dense(self.num_actions)(x)


def minatar(env_id: str, repeats: int) -> None:
    """PQN's preset, and the same with purejaxql's network in place of its own."""
    env, params = uj.envs.make(env_id)
    ours, sides = uj.dqn.preset(env), []
    for name, config, rounds in [
        ("unsup_jax", ours, 16),
        ("nn.Conv and layer norms", ours.replace(network=Convolutional(env.num_actions)), 4),
    ]:
        run = partial(uj.run, uj.dqn.algorithm(env, config).replace(result=no_model), KEY, params)
        sides.append((Side(name, partial(run, steps=rounds)), rounds * config.round_steps))
    print_speeds(f"PQN on {env_id}, without evaluations", sides, repeats)


def no_model(state: Any, data: Any) -> None:
    return None


def print_speeds(title: str, sides: list[tuple[Side, int]], repeats: int) -> None:
    """Each side takes its own number of steps. Ratios are to the last side."""
    timings = compare(title, *(side for side, _ in sides), repeats=repeats)
    speeds = [steps / timings[side.name].warm for side, steps in sides]
    for (side, _), speed in zip(sides, speeds, strict=True):
        print(f"  {side.name:32}{speed:10,.0f} steps a second{speed / speeds[-1]:8.1f}x")


def lander(sb3: Any, seeds: int = 3) -> None:
    """Whole runs of the preset, each with its own compilation, beside the peer's zoo settings."""
    env, params = uj.envs.make(LANDER)
    print(f"\n{LANDER}: seconds for a whole run, compilation included")
    seconds = []
    for seed in range(seeds):
        jax.clear_caches()
        start = time.perf_counter()
        agent = uj.dqn.train(jax.random.key(seed), env, params)
        seconds.append(time.perf_counter() - start)
        mean = uj.dqn.evaluate(agent, KEY, env, params).mean()
        print(f"  unsup_jax, seed {seed}: {seconds[-1]:.1f} s, return {mean:.0f}")
        if mean < LANDER_RETURN:
            seconds[-1] = float("inf")
    print(f"  unsup_jax, median time to {LANDER_RETURN}: {statistics.median(seconds):.1f} s")
    if sb3:
        start = time.perf_counter()
        zoo = {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000}
        zoo |= {"learning_starts": 0, "target_update_interval": 250, "gradient_steps": -1}
        zoo |= {"train_freq": 4, "exploration_fraction": 0.12, "exploration_final_eps": 0.1}
        peer_run(sb3, LANDER, LANDER_PEER_STEPS, [256, 256], **zoo)
        print(
            f"  Stable-Baselines3, {LANDER_PEER_STEPS:,} steps: {time.perf_counter() - start:.1f} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lander", action="store_true", help="time the lander instead (minutes)")
    parser.add_argument("--minatar", metavar="ID", help="time PQN on this game instead")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.minatar:
        minatar(arguments.minatar, arguments.repeats)
    elif arguments.lander:
        lander(peer("stable_baselines3"))
    else:
        cartpole(peer("stable_baselines3"), arguments.repeats)
