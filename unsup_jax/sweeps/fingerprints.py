"""A name for a function that changes whenever its code, or a value that it refers to, does.

The user's own functions, classes and modules are followed wherever they lead, in whichever file
they stand. Those of an installed library are known by their name and the library's version.
"""

import copyreg
import dis
import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

PACKAGE = Path(__file__).parent.parent
_LIBRARY_FOLDERS = (f"{PACKAGE}{os.sep}", sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_ATOMS = (type(None), type(...), bool, int, float, complex, str, bytes)
_DYNAMIC = {"eval", "exec", "globals", "__import__", "import_module"}


class Unrecognisable(Exception):
    """A value of which it cannot be shown that it is unchanged."""


class Fingerprinter:
    """Gives digests that are the same in any process. It notes the texts that could be paths."""

    def __init__(self) -> None:
        self.texts: set[str] = set()
        # By id. Each entry holds its value, so that no other value can get that id.
        self._arrays: dict[int, tuple[object, bytes]] = {}
        self._others: dict[int, tuple[object, bytes]] = {}

    def __call__(self, value: object) -> str:
        self._others.clear()  # the digest of a member of a cycle covers only part of the cycle
        try:
            return self._digest(value).hex()[:24]
        except Exception as error:  # any object's own pickling code may raise anything
            raise Unrecognisable(f"{type(error).__name__}: {error}") from error

    def _digest(self, value: Any) -> bytes:
        if isinstance(value, str | PurePath):
            self.texts.add(str(value))
        if type(value) in _ATOMS:
            return hashlib.sha256(ascii(value).encode()).digest()
        seen = self._arrays if _is_array(value) else self._others
        if id(value) not in seen:
            seen[id(value)] = value, self._digest(f"leads back to {_name(value)}")
            seen[id(value)] = value, self._digest_of_parts(value)
        return seen[id(value)][1]

    def _digest_of_parts(self, value: Any) -> bytes:
        hashed = hashlib.sha256(type(value).__name__.encode())
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            hashed.update(str(value.dtype).encode())
            value = jax.random.key_data(value)
        if _is_array(value):
            hashed.update(f"{value.dtype} {value.shape}".encode())
            hashed.update(np.ravel(np.asarray(value)).view(np.uint8).data)
        elif type(value) in (set, frozenset):
            hashed.update(b"".join(sorted(map(self._digest, value))))
        else:
            hashed.update(b"".join(map(self._digest, _parts(value))))
        return hashed.digest()


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python, to an installed library or to this package."""
    return path.startswith(_LIBRARY_FOLDERS) or "site-packages" in path or "dist-packages" in path


@cache
def own_source() -> str:
    """This package's code, which a researcher may edit without giving it a new version."""
    sources = (path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _is_array(value: Any) -> bool:
    is_plain = type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biuf"
    return is_plain or isinstance(value, jax.Array)


def _parts(value: Any) -> list[Any]:
    """What a value consists of."""
    if type(value) in (list, tuple):
        return list(value)
    if type(value) in (dict, MappingProxyType):
        return list(value.items())
    if isinstance(value, ModuleType):
        return [_version(value.__name__)] if _is_library(value) else _members(value)
    if _is_library_name(value):
        return [_name(value), _version(value.__module__)]
    if isinstance(value, FunctionType):
        # Python 3.14 keeps annotations as a function, which closes over its class's bookkeeping.
        return [] if value.__name__ == "__annotate__" else _function_parts(value)
    if isinstance(value, CodeType):
        names = value.co_names, value.co_varnames, value.co_argcount, value.co_kwonlyargcount
        return [value.co_code, value.co_exceptiontable, value.co_consts, names]
    if isinstance(value, type):
        return [value.__qualname__, value.__bases__, *_members(value)]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, jax.tree_util.PyTreeDef):
        return [value.node_data(), value.children()]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, jax.stages.Wrapped) and _is_library_name(type(value)):
        return [value.__wrapped__]  # type: ignore[attr-defined]
    if _is_library_name(type(value)) and "__wrapped__" in dir(value):  # such as an lru_cache
        return [type(value), value.__wrapped__, getattr(value, "__dict__", None)]
    reducer = copyreg.dispatch_table.get(type(value))
    pickled = reducer(value) if reducer else value.__reduce_ex__(4)
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in pickled)]


def _function_parts(function: FunctionType) -> list[Any]:
    code = function.__code__
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    values = [closure, function.__defaults__, function.__kwdefaults__, vars(function)]
    if is_installed(code.co_filename):
        return [code.co_qualname, _version(function.__globals__["__name__"]), *values]
    return [code, *values, *_referred_to(code, function.__globals__)]


def _referred_to(code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
    """The global values and the imports of some code, and of the functions defined inside it."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        if (is_global and step.argval in _DYNAMIC) or step.argval == "import_module":
            raise ValueError(f"{code.co_qualname} finds code through {step.argval}")
        if is_global:
            yield scope.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, names = steps[place - 2].argval, steps[place - 1].argval
            name = resolve_name("." * level + step.argval, scope.get("__package__"))
            yield import_module(name), __import__(name, fromlist=names or ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _referred_to(constant, scope)


def _members(owner: type | ModuleType) -> list[Any]:
    """A class's or a module's attributes, less Python's own bookkeeping."""
    return [
        (name, member)
        for name, member in sorted(vars(owner).items())
        if isinstance(member, FunctionType) or not re.fullmatch(r"__\w+__|_abc_impl", name)
    ]


def _name(value: Any) -> str:
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    return f"{getattr(value, '__module__', '')}.{name}" if isinstance(name, str) else ""


def _is_library_name(value: Any) -> bool:
    """Whether the value is a class of a library, or a function that a library offers by name."""
    module = sys.modules.get(getattr(value, "__module__", None) or "") if callable(value) else None
    if module is None or not _is_library(module):
        return False
    return isinstance(value, type) or vars(module).get(getattr(value, "__name__", "")) is value


def _is_library(module: ModuleType) -> bool:
    places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    return module.__name__ in sys.builtin_module_names or any(
        map(is_installed, filter(None, places))
    )


@cache
def _version(module: str) -> str:
    """With the source, since a package of the user's own may be installed anew as one version."""
    package = sys.modules.get(module.partition(".")[0])
    path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    source = path.read_bytes() if path.suffix == ".py" and path.is_file() else b""
    return f"{module} {getattr(package, '__version__', '')} {hashlib.sha256(source).hexdigest()}"
