"""A jaxpr as a flat list of NumPy calls, which make as few arrays as they can."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from unsup_jax.parallel.primitives import ELEMENTWISE, MAKE_NEW, TWINS, UPDATES

Program = Callable[..., Sequence[np.ndarray]]
Shape = tuple[int, ...]

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call")
_MOST_FOLDED = 2**14  # numbers in a constant that is worked out once


class _Slot(NamedTuple):
    """Where a value lives. An axis along which it only repeats may have length 1."""

    place: int
    shape: Shape
    dtype: np.dtype


class _Line(NamedTuple):
    name: str
    function: Callable[..., Any]
    read: list[_Slot]
    written: list[_Slot]
    is_multiple: bool = False  # whether the function gives a sequence of results


def translate(closed: ClosedJaxpr) -> Program:
    """Raises NotImplementedError for an operation that has no twin."""
    listing = _Listing()
    inputs = [listing.slot(aval.shape, aval.dtype) for aval in closed.in_avals]
    found = zip(listing.inline(closed, inputs), closed.out_avals, strict=True)
    outputs = [listing.widened(slot, aval.shape) for slot, aval in found]
    steps, blank = _steps(listing.lines, outputs), listing.constants[len(inputs) :]

    def program(*arguments: np.ndarray) -> list[np.ndarray]:
        values = [*arguments, *blank]
        for function, read, written, is_multiple, spent in steps:
            results = function(*[values[place] for place in read])
            for slot, result in zip(written, results if is_multiple else [results], strict=True):
                values[slot.place] = np.asarray(result, slot.dtype)
            for place in spent:  # so that the next value gets this memory while it is in cache
                values[place] = None
        return [values[slot.place] for slot in outputs]

    return program


class _Listing:
    """The lines of a program, with calls inlined, constants folded and broadcasts put off."""

    def __init__(self) -> None:
        self.lines: list[_Line] = []
        self.constants: list[Any] = []  # for each slot; None if it is not one

    def slot(self, shape: Shape, dtype: np.dtype) -> _Slot:
        self.constants.append(None)
        return _Slot(len(self.constants) - 1, shape, dtype)

    def inline(self, closed: ClosedJaxpr, inputs: list[_Slot]) -> list[_Slot]:
        def slot_of(atom: Any) -> _Slot:
            return self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else slots[atom]

        slots = dict(zip(closed.jaxpr.invars, inputs, strict=True))
        for variable, value in zip(closed.jaxpr.constvars, closed.consts, strict=True):
            slots[variable] = self._constant(value, variable.aval)
        for equation in closed.jaxpr.eqns:
            written = self._equation(equation, [*map(slot_of, equation.invars)])
            slots.update(zip(equation.outvars, written, strict=True))
        return [*map(slot_of, closed.jaxpr.outvars)]

    def widened(self, slot: _Slot, shape: Shape) -> _Slot:
        if slot.shape == shape:
            return slot
        return self._single("widen", partial(np.broadcast_to, shape=shape), [slot], shape)

    def _equation(self, equation: JaxprEqn, read: list[_Slot]) -> list[_Slot]:
        name, params = equation.primitive.name, equation.params
        given: list[Any] = [variable.aval for variable in equation.invars]
        made: list[Any] = [variable.aval for variable in equation.outvars]
        if name in _CALLS:
            inner = params.get("jaxpr") or params.get("call_jaxpr") or params["call"]
            return self.inline(inner, read)
        if name == "cond" and "branches_platforms" in params:  # the default of `platform_dependent`
            return self.inline(params["branches"][-1], read[1:])
        if name in ("convert_element_type", "stop_gradient") and read[0].dtype == made[0].dtype:
            return read
        if name == "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], read[0].shape, strict=True))
            shape = tuple(sizes.get(axis, 1) for axis in range(made[0].ndim))
            return [self._single(name, methodcaller("reshape", shape), read, shape)]
        if name in ELEMENTWISE:
            shape = np.broadcast_shapes(*(slot.shape for slot in read))
            return [self._single(name, ELEMENTWISE[name], read, shape, made[0].dtype)]
        read = [self.widened(slot, aval.shape) for slot, aval in zip(read, given, strict=True)]
        written = [self.slot(aval.shape, aval.dtype) for aval in made]
        self._add(_Line(name, _twin(equation), read, written, equation.primitive.multiple_results))
        return written

    def _single(
        self, name: str, function: Any, read: list[_Slot], shape: Shape, dtype: Any = None
    ) -> _Slot:
        slot = self.slot(shape, read[0].dtype if dtype is None else dtype)
        self._add(_Line(name, function, read, [slot]))
        return slot

    def _add(self, line: _Line) -> None:
        operands = [self.constants[slot.place] for slot in line.read]
        is_large = any(math.prod(slot.shape) > _MOST_FOLDED for slot in line.written)
        if is_large or any(operand is None for operand in operands):
            self.lines.append(line)
            return
        with np.errstate(all="ignore"):
            results = _in_place(line, [])(*operands)
        for slot, result in zip(
            line.written, results if line.is_multiple else [results], strict=True
        ):
            self.constants[slot.place] = _read_only(result, slot.dtype)

    def _constant(self, value: Any, aval: Any) -> _Slot:
        slot = self.slot(aval.shape, aval.dtype)
        self.constants[slot.place] = _read_only(value, aval.dtype)
        return slot


def _read_only(value: Any, dtype: np.dtype) -> np.ndarray:
    view = np.asarray(value, dtype).view()
    view.flags.writeable = False  # so that a caller gets a copy
    return view


def _steps(lines: list[_Line], outputs: list[_Slot]) -> list[tuple[Any, ...]]:
    """The lines that the outputs need, each with the places that it is the last to read."""
    needed, kept = Counter(outputs), []
    for line in reversed(lines):
        if any(slot in needed for slot in line.written):
            kept.append((line, {slot.place for slot in line.read if slot not in needed}))
            needed.update(line.read)
    # An array that no other line reads, and that is no view of another, may be written over.
    new = {line.written[0] for line, _ in kept if line.name in MAKE_NEW}
    steps = []
    for line, spent in reversed(kept):
        function = _in_place(line, [s for s in line.read if s in new and needed[s] == 1])
        read = [slot.place for slot in line.read]
        steps.append((function, read, line.written, line.is_multiple, spent))
    return steps


def _in_place(line: _Line, spare: list[_Slot]) -> Callable[..., Any]:
    """The line's function, which writes into a `spare` operand if it can, and into no other."""
    function, result = line.function, line.written[0] if line.written else None
    if line.name in UPDATES and line.read[0] not in spare:
        return lambda array, *others: function(array.copy(), *others)
    for slot in spare:
        if isinstance(function, np.ufunc) and result and slot[1:] == result[1:]:
            position = line.read.index(slot)
            return lambda *operands: function(*operands, out=operands[position])
    return function


def _twin(equation: JaxprEqn) -> Callable[..., Any]:
    name, params = equation.primitive.name, equation.params
    if name == "cond":
        branches = [translate(branch) for branch in params["branches"]]
        return lambda index, *operands: branches[index](*operands)
    if name == "while":
        test, body = translate(params["cond_jaxpr"]), translate(params["body_jaxpr"])
        return partial(_while, test, body, params["cond_nconsts"], params["body_nconsts"])
    if name == "scan" and params["length"]:
        # JAX's versions differ in how they say which operands are scanned.
        fixed = _unscanned(equation.invars, params["jaxpr"].in_avals)
        carried = _unscanned(equation.outvars, params["jaxpr"].out_avals)
        numbers = range(params["length"])[:: -1 if params["reverse"] else 1]
        return partial(_scan, translate(params["jaxpr"]), fixed - carried, carried, numbers)
    if name not in TWINS:
        raise NotImplementedError(name)
    return partial(TWINS[name], **params)


def _while(test: Program, body: Program, for_test: int, for_body: int, *operands: Any) -> list[Any]:
    fixed = for_test + for_body
    carry = list(operands[fixed:])
    while test(*operands[:for_test], *carry)[0]:
        carry = [*body(*operands[for_test:fixed], *carry)]
    return carry


def _unscanned(outside: list[Any], inside: list[Any]) -> int:
    """How many of a scan's variables have the same shape in its body."""
    return sum(a.aval.shape == b.shape for a, b in zip(outside, inside, strict=True))


def _scan(body: Program, constants: int, carried: int, numbers: range, *operands: Any) -> list[Any]:
    fixed = constants + carried
    carry, outputs = list(operands[constants:fixed]), []
    for number in numbers:
        found = body(*operands[:constants], *carry, *(a[number, ...] for a in operands[fixed:]))
        carry = [*found[:carried]]
        outputs.append(found[carried:])
    return [*carry, *(np.stack(column[:: numbers.step]) for column in zip(*outputs, strict=True))]
