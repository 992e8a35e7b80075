"""Runs that are executed alike: by one compiled program, or by plain calls."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from unsup_jax import parallel
from unsup_jax.sweeps.outcomes import Outcome, judge, raised, read_scalars
from unsup_jax.sweeps.programs import Program, known
from unsup_jax.sweeps.space import Space


@dataclass(frozen=True)
class Job:
    """What to run. Run number `setting * seeds + seed` gets the key `fold_in(key, seed)`."""

    function: Callable[..., Any]
    key: jax.Array
    space: Space
    seeds: int

    def runs(self, settings: Iterable[int]) -> list[int]:
        return [setting * self.seeds + seed for setting in settings for seed in range(self.seeds)]


class PlainGroup:
    """Runs that are ordinary calls. `why` is what kept them from compiling."""

    size = 1
    is_thread_safe = False

    def __init__(self, job: Job, settings: Iterable[int], why: str | None = None) -> None:
        self.job, self.runs, self.why = job, job.runs(settings), why

    def execute(self, runs: Sequence[int]) -> list[Outcome]:
        setting, seed = divmod(runs[0], self.job.seeds)
        key = jax.random.fold_in(self.job.key, seed)
        try:
            output = self.job.function(key, **self.job.space.options(setting))
            return [judge(output, read_scalars(output))]
        except Exception as error:
            return [raised(error)]

    def identity(self) -> list[Any]:
        """All that decides the results and is the same for each run."""
        return [self.job.function, self.job.space.fixed, self.job.key]

    def run_identity(self, run: int) -> list[Any]:
        setting, seed = divmod(run, self.job.seeds)
        return [self.job.space.varied(setting), seed]


class CompiledGroup:
    """Runs whose settings differ only in numbers, which the program takes as arguments."""

    def __init__(self, job: Job, settings: list[int], traced: Collection[str]) -> None:
        self.job, self.runs = job, job.runs(settings)
        self._places = {run: place for place, run in enumerate(self.runs)}
        # Of a config or an environment's parameters, only the fields that differ are traced.
        varied = map(job.space.varied, settings)
        rows = [jax.tree.leaves({name: each[name] for name in traced}) for each in varied]
        columns = enumerate(map(np.array, zip(*rows, strict=True)))
        differing = {leaf: column for leaf, column in columns if (column != column[0]).any()}
        seeds = np.tile(np.arange(job.seeds), len(settings))
        inputs = [seeds, *(column.repeat(job.seeds, axis=0) for column in differing.values())]
        self._inputs = [each.astype(jax.dtypes.canonicalize_dtype(each.dtype)) for each in inputs]

        self._trace(job.space.options(settings[0]), traced, list(differing))
        self.width = self.program.width(len(self.runs))
        self.size = self.width * jax.local_device_count()
        self.is_thread_safe = self.program.is_thread_safe
        batches = len(job.space.choices) * job.seeds / self.size
        self._fills_cores = self.is_thread_safe and batches >= parallel.core_count()

    def _trace(self, options: dict[str, Any], traced: Collection[str], changing: list[int]) -> None:
        function = self.job.function
        if isinstance(function, jax.stages.Wrapped):  # a jit bakes in the data that it closes over
            function = function.__wrapped__  # type: ignore[attr-defined]
        leaves, tree = jax.tree.flatten({name: options[name] for name in traced})

        def run(key: jax.Array, seed: jax.Array, *values: jax.Array) -> tuple[Any, list[Any]]:
            filled = dict(enumerate(leaves)) | dict(zip(changing, values, strict=True))
            setting = options | jax.tree.unflatten(tree, filled.values())
            output = function(jax.random.fold_in(key, seed), **setting)
            scalars = read_scalars(output)
            self._names = list(scalars)
            return output, list(scalars.values())

        examples = [each[0] for each in self._inputs]
        closed, (shapes, _) = jax.make_jaxpr(run, return_shape=True)(self.job.key, *examples)
        self.program, self.constants = known(Program(closed)), list(closed.consts)
        outputs, self.output_tree = jax.tree.flatten(shapes)
        self.output_bytes = len(self.runs) * sum(out.size * out.dtype.itemsize for out in outputs)

    def execute(self, runs: Sequence[int]) -> list[Outcome]:
        places = [self._places[run] for run in runs]
        places += places[-1:] * (self.size - len(places))
        inputs = [each[places] for each in self._inputs]
        try:
            compiled = self.program.batched(self.width, self._fills_cores)
            results = jax.device_get(compiled(inputs, self.constants, self.job.key))
        except Exception as error:
            return [raised(error)] * len(runs)
        leaves = len(results) - len(self._names)

        def outcome(lane: int) -> Outcome:
            values = [result[lane] for result in results]
            output = jax.tree.unflatten(self.output_tree, values[:leaves])
            return judge(output, dict(zip(self._names, values[leaves:], strict=True)))

        return [outcome(lane) for lane in range(len(runs))]

    def identity(self) -> list[Any]:
        """All that decides the results and is the same for each run."""
        return [self.program.text, *self._names, *self.constants, self.job.key]

    def run_identity(self, run: int) -> list[Any]:
        return [each[self._places[run]] for each in self._inputs]


Group = PlainGroup | CompiledGroup
