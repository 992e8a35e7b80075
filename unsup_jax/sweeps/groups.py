"""Runs that are executed alike: by one compiled program, or by eager calls."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax import parallel
from unsup_jax.sweeps.outcomes import Outcome, judge, raised, read_scalars
from unsup_jax.sweeps.programs import Program, known
from unsup_jax.sweeps.space import Space

HOST = np.ndarray | np.generic | int | float


@dataclass(frozen=True)
class Job:
    """What to run. Runs are numbered by setting, and within a setting by the seed's place."""

    function: Callable[..., Any]
    key: jax.Array
    space: Space
    seeds: Sequence[int]
    static: Collection[str] = ()
    carried: dict[int, Any] = field(default_factory=dict)  # each run's argument after the key

    def runs(self, settings: Iterable[int]) -> list[int]:
        count = len(self.seeds)
        return [setting * count + place for setting in settings for place in range(count)]

    def extra(self, run: int) -> list[Any]:
        return [self.carried[run]] if self.carried else []

    def setting_and_seed(self, run: int) -> tuple[int, int]:
        setting, place = divmod(run, len(self.seeds))
        return setting, self.seeds[place]


class EagerGroup:
    """Runs that are ordinary calls. `why` is what kept them from compiling."""

    size = 1
    is_thread_safe = False

    def __init__(self, job: Job, settings: Iterable[int], why: str | None = None) -> None:
        self.job, self.runs, self.why = job, job.runs(settings), why

    def expect(self, runs: int) -> None:
        """Eager runs go one at a time, however many there are."""

    def execute(self, runs: Sequence[int]) -> list[Outcome]:
        setting, seed = self.job.setting_and_seed(runs[0])
        key = jax.random.fold_in(self.job.key, seed)
        try:
            output = self.job.function(
                key, *self.job.extra(runs[0]), **self.job.space.options(setting)
            )
            scalars = {name: np.asarray(x).item() for name, x in read_scalars(output).items()}
        except Exception as error:
            return [raised(error)]
        return [judge(lambda: output, scalars)]

    def arrays(self, outcome: Outcome) -> list[np.ndarray]:
        """What a checkpoint keeps of an output: nothing, since it may be any object."""
        return []

    def restored(self, metrics: dict[str, float], failure: str | None, _: object) -> Outcome:
        return Outcome(metrics, failure)

    def identity(self) -> list[Any]:
        """All that decides the results and is the same for each run."""
        return [self.job.function, self.job.space.fixed, self.job.key]

    def run_identity(self, run: int) -> list[Any]:
        setting, seed = self.job.setting_and_seed(run)
        return [self.job.space.varied(setting), seed]


class CompiledGroup:
    """Runs whose settings differ only in numbers, which the program takes as arguments."""

    def __init__(self, job: Job, settings: list[int], traced: Collection[str]) -> None:
        self.job, self.runs = job, job.runs(settings)
        self._output_tree: Any = None
        self._places = {run: place for place, run in enumerate(self.runs)}
        # Of a config or an environment's parameters, only the fields that differ are traced.
        varied = map(job.space.varied, settings)
        rows = [jax.tree.leaves({name: each[name] for name in traced}) for each in varied]
        columns = enumerate(map(np.array, zip(*rows, strict=True)))
        differing = {leaf: column for leaf, column in columns if (column != column[0]).any()}
        seeds = np.tile(np.array(job.seeds, np.uint32), len(settings))
        inputs = [seeds, *(column.repeat(len(job.seeds), 0) for column in differing.values())]
        self._inputs = [each.astype(jax.dtypes.canonicalize_dtype(each.dtype)) for each in inputs]

        if job.carried and len({str(jax.tree.map(np.shape, job.extra(r))) for r in self.runs}) > 1:
            raise ValueError("the runs' states differ in shape")

        self._trace(job.space.options(settings[0]), traced, list(differing))
        self.is_thread_safe = self.program.is_thread_safe
        self.expect(len(self.runs))

    def expect(self, runs: int) -> None:
        """Choose the width for so many runs, before any thread needs the program."""
        self.width = parallel.batch_width(runs, lambda: self.program.cost)
        self.size = self.width * jax.local_device_count()
        batches = len(self.job.space.choices) * len(self.job.seeds) / self.size
        fills_cores = self.is_thread_safe and batches >= parallel.core_count()
        self._compiled = self.program.batched(self.width, fills_cores)

    def _trace(self, options: dict[str, Any], traced: Collection[str], changing: list[int]) -> None:
        function = self.job.function
        if isinstance(function, jax.stages.Wrapped):  # a jit bakes in the data that it closes over
            function = function.__wrapped__  # type: ignore[attr-defined]
        leaves, tree = jax.tree.flatten({name: options[name] for name in traced})

        def run(key: jax.Array, inputs: list[jax.Array], extra: list[Any]) -> list[jax.Array]:
            seed, *values = inputs
            filled = dict(enumerate(leaves)) | dict(zip(changing, values, strict=True))
            setting = options | jax.tree.unflatten(tree, filled.values())
            output = function(jax.random.fold_in(key, seed), *extra, **setting)
            scalars = read_scalars(output)
            parts, self._output_tree = jax.tree.flatten(output)
            self._names, parts = list(scalars), [*parts, *scalars.values()]
            # What is known already goes round the program, which would round it to float32.
            self._known = {i: np.array(x)[()] for i, x in enumerate(parts) if isinstance(x, HOST)}
            self._computed = [i for i in range(len(parts)) if i not in self._known]
            return [parts[i] for i in self._computed]

        examples = [each[0] for each in self._inputs], self.job.extra(self.runs[0])
        closed = jax.make_jaxpr(run)(self.job.key, *examples)
        self.program, self.constants = known(Program(closed)), list(closed.consts)
        self.output_bytes = len(self.runs) * self.program.output_bytes

    def execute(self, runs: Sequence[int]) -> list[Outcome]:
        places = [self._places[run] for run in runs]
        places += places[-1:] * (self.size - len(places))
        inputs = [each[places] for each in self._inputs]
        try:
            if self.job.carried:
                states = [self.job.carried[self.runs[place]] for place in places]
                inputs += jax.tree.leaves(jax.tree.map(_stack, *states))
            results = jax.device_get(self._compiled(inputs, self.constants, self.job.key))
        except Exception as error:
            return [raised(error)] * len(runs)
        batch = dict(zip(self._computed, results, strict=True))
        columns = {
            name: batch[i].tolist() if i in batch else [self._known[i].item()] * len(runs)
            for i, name in enumerate(self._names, self._output_tree.num_leaves)
        }

        def output(lane: int) -> Any:
            return self._assemble([result[lane] for result in results])

        return [
            judge(partial(output, lane), {name: column[lane] for name, column in columns.items()})
            for lane in range(len(runs))
        ]

    def _assemble(self, arrays: list[np.ndarray]) -> Any:
        leaves = self._known | dict(zip(self._computed, arrays, strict=False))
        return self._output_tree.unflatten(map(leaves.get, range(self._output_tree.num_leaves)))

    def arrays(self, outcome: Outcome) -> list[np.ndarray]:
        """What a checkpoint keeps of an output."""
        leaves = jax.tree.leaves(outcome.output and outcome.output())
        return [leaf for i, leaf in enumerate(leaves) if i not in self._known]

    def restored(self, metrics: dict[str, float], failure: str | None, arrays: list) -> Outcome:
        return Outcome(metrics, failure, partial(self._assemble, arrays))

    def identity(self) -> list[Any]:
        """All that decides the results and is the same for each run."""
        code = self.program.text, self.program.callbacks
        return [code, self._names, self._known, self.constants, self.job.key]

    def run_identity(self, run: int) -> list[Any]:
        return [each[self._places[run]] for each in self._inputs]


def _stack(*arrays: Any) -> Any:
    """Random keys, which NumPy cannot hold, stay with JAX."""
    return jnp.stack(arrays) if isinstance(arrays[0], jax.Array) else np.stack(arrays)


Group = EagerGroup | CompiledGroup
