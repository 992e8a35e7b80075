"""Running `jnp` code in NumPy.

XLA takes some 20 ms to compile each small operation, and again for each new shape. Tracing is far
cheaper, so a small request is traced, and its operations are carried out by their NumPy twins.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import Literal

from unsup_jax.parallel.inputs import is_traced
from unsup_jax.parallel.primitives import TWINS
from unsup_jax.parallel.schedules import on_cpu

Result = TypeVar("Result")
Program = Callable[..., list[Any]]

_MOST_FOLDED = 2**14  # numbers in a constant that is worked out once


def on_host(function: Callable[..., Result], *args: Any, **static: Any) -> Result:
    """`function(*args, **static)` on pytrees of arrays, with nothing compiled and NumPy results.

    Under a trace it is just that call. With x64 on it computes in float64, whatever the device. A
    function that uses an operation with no twin in primitives.py is compiled after all.
    """
    leaves, structure = jax.tree.flatten(args)
    if is_traced(leaves):
        return function(*args, **static)
    leaves = [np.asarray(leaf) for leaf in leaves]
    leaves = [a.astype(jax.dtypes.canonicalize_dtype(a.dtype), copy=False) for a in leaves]
    types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    settings = jax.enable_x64.value, on_cpu()
    program, results = _traced(function, tuple(static.items()), structure, types, settings)
    with np.errstate(all="ignore"):
        found = [np.require(result, requirements="W") for result in program(*leaves)]
    return jax.tree.unflatten(results, found)


@lru_cache(maxsize=256)
def _traced(
    function: Callable[..., Any], static: Any, structure: Any, types: Any, settings: Any
) -> tuple[Program, Any]:
    def flat(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(structure, leaves), **dict(static))

    arrays = [jax.ShapeDtypeStruct(*each) for each in types]
    jaxpr, shapes = jax.make_jaxpr(flat, return_shape=True)(*arrays)
    try:
        return _translate(jaxpr), jax.tree.structure(shapes)
    except NotImplementedError:
        compiled = jax.jit(flat)
        return lambda *leaves: jax.tree.leaves(compiled(*leaves)), jax.tree.structure(shapes)


def _translate(closed: Any) -> Program:
    """A closed jaxpr as a function of NumPy arrays. Its values live in the slots of a list."""
    jaxpr = closed.jaxpr
    blank: list[Any] = []
    slots: dict[Any, int] = {}

    def slot(atom: Any) -> int:
        if isinstance(atom, Literal):
            blank.append(np.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
            return len(blank) - 1
        if atom not in slots:
            slots[atom] = len(blank)
            blank.append(None)
        return slots[atom]

    for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
        blank[slot(variable)] = np.asarray(value)
    lines = []
    for equation in jaxpr.eqns:
        read, written = [*map(slot, equation.invars)], [*map(slot, equation.outvars)]
        is_small = all(variable.aval.size <= _MOST_FOLDED for variable in equation.outvars)
        if is_small and all(blank[place] is not None for place in read):  # a constant
            with np.errstate(all="ignore"):
                results = _twin(equation)(*[blank[place] for place in read])
            for place, result in zip(written, results, strict=True):
                blank[place] = np.array(result)
                blank[place].flags.writeable = False  # so that a caller gets a copy
        else:
            lines.append((_twin(equation), read, written))
    inputs, outputs = [*map(slot, jaxpr.invars)], [*map(slot, jaxpr.outvars)]
    # A value is dropped after its last use, so that the next gets its memory while still in cache.
    last_use = {place: number for number, line in enumerate(lines) for place in line[1]}
    spent: list[list[int]] = [[] for _ in lines]
    for place in last_use.keys() - set(outputs):
        spent[last_use[place]].append(place)

    def program(*arguments: Any) -> list[Any]:
        values = blank.copy()
        for place, argument in zip(inputs, arguments, strict=True):
            values[place] = argument
        for (operation, read, written), dropped in zip(lines, spent, strict=True):
            for place, result in zip(written, operation(*[values[i] for i in read]), strict=True):
                values[place] = result
            for place in dropped:
                values[place] = None
        return [values[place] for place in outputs]

    return program


def _twin(equation: Any) -> Program:
    name, params = equation.primitive.name, equation.params
    if name in ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call"):
        return _translate(params.get("jaxpr") or params.get("call_jaxpr") or params["call"])
    if name == "cond" and "branches_platforms" in params:
        branch = _translate(params["branches"][-1])  # the default of `lax.platform_dependent`
        return lambda index, *operands: branch(*operands)
    if name == "cond":
        branches = [_translate(branch) for branch in params["branches"]]
        return lambda index, *operands: branches[index](*operands)
    if name == "while":
        test, body = _translate(params["cond_jaxpr"]), _translate(params["body_jaxpr"])
        return partial(_while, test, body, params["cond_nconsts"], params["body_nconsts"])
    if name == "scan" and params["length"]:
        body = params["jaxpr"]  # JAX's versions differ in how they say which operands are scanned
        fixed, carried = (
            _unscanned(equation.invars, body.in_avals),
            _unscanned(equation.outvars, body.out_avals),
        )
        numbers = range(params["length"])[:: -1 if params["reverse"] else 1]
        return partial(_scan, _translate(body), fixed - carried, carried, numbers)
    if name not in TWINS:
        raise NotImplementedError(name)
    twin, types = TWINS[name], [variable.aval.dtype for variable in equation.outvars]
    if not equation.primitive.multiple_results:
        return lambda *operands: [np.asarray(twin(*operands, **params), types[0])]
    return lambda *operands: [*map(np.asarray, twin(*operands, **params), types)]


def _while(test: Program, body: Program, for_test: int, for_body: int, *operands: Any) -> list[Any]:
    fixed = for_test + for_body
    carry = list(operands[fixed:])
    while test(*operands[:for_test], *carry)[0]:
        carry = body(*operands[for_test:fixed], *carry)
    return carry


def _unscanned(outside: list[Any], inside: list[Any]) -> int:
    """How many of a scan's variables have the same shape in its body."""
    return sum(a.aval.shape == b.shape for a, b in zip(outside, inside, strict=True))


def _scan(body: Program, constants: int, carried: int, numbers: range, *operands: Any) -> list[Any]:
    fixed = constants + carried
    carry, outputs = list(operands[constants:fixed]), []
    for number in numbers:
        found = body(*operands[:constants], *carry, *(each[number] for each in operands[fixed:]))
        carry = found[:carried]
        outputs.append(found[carried:])
    return [*carry, *(np.stack(column[:: numbers.step]) for column in zip(*outputs, strict=True))]
