"""Sorting the runs of a sweep into as few groups, and so compilations, as its function allows."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.sweeps.groups import CompiledGroup, EagerGroup, Group, Job
from unsup_jax.sweeps.outcomes import describe
from unsup_jax.sweeps.resolution import keeps, refers_to_fine_data


def plan(job: Job) -> list[Group]:
    settings = range(len(job.space.choices))
    if refers_to_fine_data(job.function, job.space.fixed, job.space.axes):
        return [EagerGroup(job, settings)]
    traceable = [name for name, axis in job.space.axes.items() if _can_be_traced(axis)]
    groups = _split(job, settings, [name for name in traceable if name not in job.static])
    compiled = [group for group in groups if isinstance(group, CompiledGroup)]
    needed = sum(group.output_bytes for group in compiled)
    if needed > 2**28:
        checks.require_memory(needed / jax.process_count(), "keeping what every run returns")
    _place_constants(compiled)
    return groups


def _place_constants(groups: list[CompiledGroup]) -> None:
    """Give all groups one copy of the data on the devices.

    They let go of JAX's own view of a NumPy array: while that lives, JAX misses changes to it.
    """
    distinct = {id(constant): constant for group in groups for constant in group.constants}
    copies = {name: np.array(c) if isinstance(c, np.ndarray) else c for name, c in distinct.items()}
    placed = parallel.to_devices(copies)
    for group in groups:
        group.constants = [placed[id(constant)] for constant in group.constants]


def _split(job: Job, settings: Iterable[int], traced: list[str]) -> list[Group]:
    alike = defaultdict(list)
    for setting in settings:
        choice = job.space.choices[setting]
        places = [_first_place(job.space.axes[n], choice[n]) for n in choice if n not in traced]
        alike[tuple(places)].append(setting)

    groups: list[Group] = []
    for members in alike.values():
        try:
            groups.append(CompiledGroup(job, members, traced))
        except Exception as error:
            # Most often a whole number sets a shape. Else the function needs concrete values.
            fractional = [name for name in traced if _is_fractional(job.space.axes[name])]
            if fractional != traced:
                groups += _split(job, members, fractional)
            else:
                groups.append(EagerGroup(job, members, describe(error)))
    return groups


def _first_place(axis: list[Any], place: int) -> int:
    """A random search can draw one whole number several times."""
    return axis.index(axis[place]) if type(axis[place]) is int else place


def _can_be_traced(axis: list[Any]) -> bool:
    """Whether the values are numbers, or pytrees of them, of one shape. A tuple is a shape.

    Values that tracing would spoil, such as float64 data, reach the function as they are.
    """

    def outline(value: Any) -> Any:
        leaves, tree = jax.tree.flatten(value, is_leaf=lambda part: type(part) in (tuple, list))
        return tree, [np.shape(leaf) if _is_number(leaf) else id(leaf) for leaf in leaves]

    first = outline(axis[0])
    return all(outline(value) == first for value in axis) and all(map(keeps, _differing(axis)))


def _differing(axis: list[Any]) -> list[np.ndarray]:
    """The values of each leaf that is not the same all along an axis."""
    leaves = zip(*map(jax.tree.leaves, axis), strict=True)
    columns = [np.array(each) for each in leaves if any(leaf is not each[0] for leaf in each)]
    return [column for column in columns if (column != column[0]).any()]


def _is_number(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic | jax.Array):
        return jax.dtypes.issubdtype(leaf.dtype, np.number)
    return type(leaf) is float or (type(leaf) is int and abs(leaf) < 2**31)


def _is_fractional(axis: list[Any]) -> bool:
    """Whether everything that differs between the values is a float."""
    return all(column.dtype.kind == "f" for column in _differing(axis))
