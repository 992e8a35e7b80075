"""`unsup-jax agent`: train a Q-learning agent, and watch it play."""

import csv
import dataclasses
import itertools
import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import unsup_jax as uj
from unsup_jax.cli.options import (
    JsonOption,
    ModelOption,
    OutOption,
    PlotOption,
    SeedOption,
    check_outputs,
)
from unsup_jax.cli.results import report
from unsup_jax.cli.sweeping import NO_SWEEP, Floats, Integers, SweepOptions, run_sweep, single

logger = logging.getLogger(__name__)
app = App(name="agent", help="Train a Q-learning agent, and watch it play.")

EPISODES = 100
ANY_GYMNASIUM = "gymnasium:ID is Gymnasium's, as is any id that gymnax lacks."
Curves = dict[str, list["uj.dqn.Agent"]]  # each setting's seeds, by its label


def _switch(name: str, text: str) -> Parameter:
    return Parameter(negative=f"--no-{name}", help=text)


@Parameter(name="*", group="Learning (the environment's preset, unless given)")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Learning:
    steps: Annotated[Integers, Parameter(help="Actions taken in all.")] = None
    learning_rate: Annotated[Floats, Parameter(help="At the start.")] = None
    gamma: Annotated[Floats, Parameter(help="The discount, below 1.")] = None
    tau: Annotated[Floats, Parameter(help="How far an update moves the target network.")] = None
    epsilon_fraction: Annotated[Floats, Parameter(help="The share of steps while ε falls.")] = None
    persistence: Annotated[Floats, Parameter(help="Near 1, random actions come in runs.")] = None
    batch_size: Annotated[Integers, Parameter(help="Transitions in a mini-batch.")] = None
    buffer_size: Annotated[Integers, Parameter(help="Transitions kept for replay.")] = None
    num_envs: Annotated[Integers, Parameter(help="Environments side by side.")] = None
    steps_per_update: Annotated[Integers, Parameter(help="Steps for each mini-batch.")] = None
    n_step: Annotated[Integers, Parameter(help="Rewards in a target.")] = None
    trace_decay: Annotated[Floats, Parameter(help="PQN's λ.")] = None
    hidden: Annotated[
        Integers, Parameter(help="The widths of one network's layers, such as 128,128.")
    ] = None
    double: Annotated[bool | None, _switch("double", "Double DQN's target.")] = None
    dueling: Annotated[bool | None, _switch("dueling", "Q as value plus advantage.")] = None
    huber: Annotated[bool | None, _switch("huber", "Huber's loss, not the squared one.")] = None
    prioritized: Annotated[bool | None, _switch("prioritized", "Replay large errors more.")] = None
    every_action: Annotated[
        bool | None, _switch("every-action", "Try all actions in each state; needs --n-step 1.")
    ] = None


PRESET = Learning()
ONLY_FOR = {
    "dqn": ("tau", "buffer_size", "n_step", "double", "prioritized", "every_action"),
    "pqn": ("trace_decay",),
}


@app.command
def train(
    env: Annotated[str, Parameter(help=f"An id, such as CartPole-v1. {ANY_GYMNASIUM}")],
    /,
    *,
    method: Annotated[
        Literal["dqn", "pqn"] | None,
        Parameter(help="With replay, or without. Default: pqn for small images, else dqn."),
    ] = None,
    start: Annotated[Path | None, Parameter(help="Train this saved agent further.")] = None,
    log: Annotated[Path | None, Parameter(help="Add a CSV row here at each evaluation.")] = None,
    textbook: Annotated[bool, Parameter(help="Start from plain DQN, not the preset.")] = False,
    model: ModelOption = None,
    out: OutOption = None,
    plot: PlotOption = None,
    seed: SeedOption = 0,
    json: JsonOption = False,
    learning: Learning = PRESET,
    sweep: SweepOptions = NO_SWEEP,
) -> None:
    """Train an agent and test it on fresh episodes. --out holds the learning curves.

    A single run keeps its whole state in the --checkpoint folder, and a rerun goes on from there.
    """
    check_outputs([start], model=model, out=out, plot=plot, log=log, **sweep.outputs)
    if textbook and (method or start):
        raise ValueError("--textbook is a method of its own: leave out --method and --start")

    import jax

    environment, params = uj.envs.make(env)
    earlier = _load_agent(start) if start else None
    if earlier and not method:
        preset = earlier.config
    else:
        preset = uj.dqn.textbook() if textbook else uj.dqn.preset(environment, method)
    _require_effect(learning, preset.method)
    options = vars(learning) | {"hidden": learning.hidden and tuple(learning.hidden)}

    def fit(key: Any, setting: dict[str, Any], **hooks: Any) -> "uj.dqn.Agent":
        world = environment
        if params is None:  # Gymnasium's hold their state, so each run needs its own
            world = [uj.envs.make(env)[0] for _ in range(setting.get("num_envs", 1))]
        return uj.dqn.train(key, world, params, preset.replace(**setting), start=earlier, **hooks)

    key = jax.random.key(seed)
    if dataclasses.replace(sweep, checkpoint=None).wanted(options):
        if log:
            raise ValueError("--log follows a single run: --out has the curves of a sweep")
        if sweep.checkpoint and params is None:
            raise ValueError("--checkpoint keeps a single Gymnasium run, but not a sweep of them")
        agent, curves, details = _train_many(fit, key, env, options, sweep)
    else:
        # A sweep gives its first seed this key.
        agent = _train_one(partial(fit, jax.random.fold_in(key, 0), single(options)), sweep, log)
        curves, details = {"": [agent]}, {}

    if model:
        uj.save(model, agent)
    if out:
        uj.io.write_table(out, _curve_table(curves))
    if plot:
        uj.plot.save_figure(plot, uj.plot.learning_curves(curves))
    trained = {
        "environment": env,
        "steps": agent.history.steps[-1],
        "best_evaluation": agent.history.evaluation_return.max(),
        "final_evaluation": agent.final_score,
    }
    report(trained | details | _test(agent, key, environment, params), json=json, out=out)


@app.command
def play(
    model: Annotated[Path, Parameter(help="A file from agent train --model.")],
    /,
    *,
    episodes: Annotated[int, Parameter(help="How many to play.")] = EPISODES,
    env: Annotated[str | None, Parameter(help="Play here, not where it was trained.")] = None,
    final: Annotated[bool, Parameter(help="Play the final network, not the best.")] = False,
    gif: Annotated[Path | None, Parameter(help="Draw one more episode here.")] = None,
    seed: SeedOption = 0,
    json: JsonOption = False,
) -> None:
    """Let a saved agent play greedily, and report its returns."""
    check_outputs([model], gif=gif)

    import jax

    agent, key = _load_agent(model), jax.random.key(seed)
    agent = agent.final if final else agent
    environment, params = uj.envs.make(env) if env else uj.envs.remake(agent)
    if gif and params is None:
        raise ValueError("--gif draws gymnax environments, not Gymnasium's")
    result: dict[str, Any] = {"environment": env or agent.environment}
    result |= _test(agent, key, environment, params, episodes)
    if gif:
        policy = partial(uj.dqn.act, agent)
        result["gif_return"] = uj.plot.save_gif(gif, key, environment, params, policy)
    report(result, json=json)


def predict_columns(agent: "uj.dqn.Agent", table: "uj.io.Table") -> dict[str, Any]:
    from unsup_jax.io.tables import listed

    size = math.prod(agent.observation_shape)
    names = uj.io.feature_columns(table, exclude=["action"])
    if len(names) != size:
        raise ValueError(
            f"an observation of {agent.environment or 'the agent'} is {size} numbers, "
            f"but {table.source} has {len(names)} numeric columns: {listed(names)}"
        )
    logger.info(f"{table.source}: an observation is {listed(names)}, in this order")
    observations = table.numbers(names).reshape(-1, *agent.observation_shape)
    return {"action": uj.dqn.act(agent, observations)}


def _require_effect(learning: Learning, method: str) -> None:
    for other, names in ONLY_FOR.items():
        for name in names:
            if other != method and getattr(learning, name) is not None:
                flag = name.replace("_", "-")
                raise ValueError(f"--{flag} has no effect on {method}: add --method {other}")


def _load_agent(path: Path) -> "uj.dqn.Agent":
    if not isinstance(agent := uj.load(path), uj.dqn.Agent):
        raise ValueError(f"{path} holds no agent, but a {type(agent).__name__}")
    return agent


def _csv_log(path: Path, append: bool) -> Callable[[int, dict[str, Any]], None]:
    """A callback whose row is on disk when it returns. An older file lasts until the first row."""
    names = list(uj.dqn.History.__annotations__)
    modes = itertools.chain(["a" if append else "w"], itertools.repeat("a"))

    def write(steps: int, metrics: dict[str, Any]) -> None:
        cells = ["" if math.isnan(metrics[name]) else metrics[name] for name in names]
        with path.open(next(modes), newline="") as file:
            rows = [cells] if path.stat().st_size else [names, cells]
            csv.writer(file, lineterminator="\n").writerows(rows)

    return write


def _train_one(
    fit: Callable[..., "uj.dqn.Agent"], sweep: SweepOptions, log: Path | None
) -> "uj.dqn.Agent":
    hooks: dict[str, Any] = {}
    if sweep.checkpoint:
        sweep.checkpoint.mkdir(parents=True, exist_ok=True)
        path = sweep.checkpoint / "training.uj"
        hooks["checkpoint"] = partial(uj.save, path)
        if path.exists():
            logger.info(f"resuming from {path}")
            hooks["resume"] = uj.load(path)
    if log:
        hooks["callback"] = _csv_log(log, append="resume" in hooks)
    with uj.io.progress_bar("Training") as progress:
        agent = fit(progress=progress, **hooks)
    if agent.diverged:
        raise ValueError("training diverged: try a lower --learning-rate or --tau")
    return agent


def _train_many(
    fit: Callable[..., Any], key: Any, env: str, options: dict[str, Any], sweep: SweepOptions
) -> tuple["uj.dqn.Agent", Curves, dict[str, Any]]:
    """The best setting's best agent, every run's, and what to report of the choice."""
    import jax

    def run(key: Any, **setting: Any) -> dict[str, Any]:
        agent = fit(key, setting)
        returns = uj.dqn.evaluate(agent, jax.random.fold_in(key, 1), *uj.envs.make(env), EPISODES)
        return {"return": returns.mean(), "agent": agent}

    for name, values in options.items():  # traced in the sweep, so they are checked here
        for value in values if isinstance(values, list) else []:
            uj.dqn.Config().replace(**{name: value}).resolved()
    fields = dataclasses.fields(uj.dqn.Config)  # type: ignore[arg-type]
    static = [field.name for field in fields if field.metadata.get("static")]
    axes = {name: each for name, each in options.items() if isinstance(each, list) and each[1:]}
    result, best = run_sweep(
        run,
        key,
        single(options) | axes,
        sweep,
        metric="return",
        direction="max",
        static=static,
        compiled=uj.envs.make(env)[1] is not None,
    )
    curves: Curves = {}
    for row, output in zip(result.table.to_dicts(), result.outputs, strict=True):
        if output:
            label = ", ".join(f"{axis} {row[axis]}" for axis in result.axes)
            curves.setdefault(label, []).append(output["agent"])
    details = {"setting": best.setting} if best.setting else {}
    details["return_of_each_seed"] = result.scores("return")[best.run // sweep.seeds]
    return best.output["agent"], curves, details


def _test(
    agent: "uj.dqn.Agent", key: Any, env: Any, params: Any, episodes: int = EPISODES
) -> dict[str, Any]:
    import numpy as np

    returns = np.asarray(uj.dqn.evaluate(agent, key, env, params, episodes))
    return {
        "episodes": episodes,
        "mean_return": returns.mean(),
        "deviation": returns.std(),
        "lowest": returns.min(),
        "highest": returns.max(),
    }


def _curve_table(curves: Curves) -> Any:
    import numpy as np
    import polars as pl

    runs = [
        pl.DataFrame(
            {"setting": label, "seed": seed}
            | {name: np.asarray(values) for name, values in vars(agent.history).items()}
        )
        for label, agents in curves.items()
        for seed, agent in enumerate(agents)
    ]
    return pl.concat(runs).fill_nan(None)
