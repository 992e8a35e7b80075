"""Saved models: one safetensors file that holds data and never code.

The tensor `outline` is JSON that describes the model; it refers to the other tensors by name.
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

import jax
import numpy as np
import safetensors
import safetensors.numpy

from unsup_jax.core.record import Record
from unsup_jax.io.atomic import write_atomically

FORMAT = 1
# A saved name starts with the module that defines the record, but for these.
_MODULE_OF = {
    "io.catalog": "recommender.catalog",
    "io.features": "recommender.features",
    "io.recommender": "recommender.model",
}


def save(path: str | Path, model: object) -> None:
    """Write a model: records, dicts, tuples and lists that hold arrays, numbers, text and None.

    Args:
        path: The file, which is replaced atomically.
        model: Any model, config or result of this package. A user's flax module, optimiser or
            function in it is code, so only its place is kept: see `load`.
    """
    tensors: dict[str, np.ndarray] = {}
    outline = json.dumps(_encode(model, tensors, "model"))
    tensors["outline"] = np.frombuffer(outline.encode(), np.uint8)
    metadata = {"unsup_jax_format": str(FORMAT), "sha256": _checksum(tensors)}
    with write_atomically(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata))


def load(path: str | Path, *, network: object = None, optimizer: object = None) -> Any:
    """Read what `save` wrote.

    Args:
        path: The file.
        network: The user's own flax module that the model was built on, or for several
            `{field name: module}`.
        optimizer: The user's own, needed only to train on with the loaded config.

    Returns:
        The model, with each array of the kind and precision that it had.
    """
    tensors = _read_tensors(Path(path))

    def decode(node: Any, field: str = "") -> Any:
        match node:
            case {"record": name, "fields": fields}:
                record = _record_type(name)(**{key: decode(fields[key], key) for key in fields})
                return record.restored() if hasattr(record, "restored") else record
            case {"dict": pairs}:
                return {decode(key): decode(value, field) for key, value in pairs}
            case {"tuple": items}:
                return tuple(decode(item, field) for item in items)
            case [*items]:
                return [decode(item, field) for item in items]
            case {"text": strings, "dtype": dtype}:
                return np.array(strings, dtype)
            case {"key": data, "impl": impl}:
                return jax.random.wrap_key_data(decode(data), impl=impl)
            case {"tensor": name, "dtype": dtype, "kind": kind}:
                return _restore_array(tensors[name].view(dtype), kind)
            case {"network": name}:
                module = network.get(field) if isinstance(network, Mapping) else network
                if module is None:
                    raise ValueError(
                        f"{path} was built on your own flax module {name} (field {field!r}): "
                        "pass it to uj.load as network="
                    )
                return module
            case {"code": name}:
                supplied = optimizer is not None and "optimizer" in field
                return optimizer if supplied else Unsaved(name)
        return node

    return decode(json.loads(tensors["outline"].tobytes()))


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands where the user's optimiser or function stood, so that no default silently does."""

    name: str

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(
            f"{self.name} is your own code, which a saved model does not hold: "
            "put it back with .replace(...), or pass optimizer= to uj.load"
        )

    init = update = __call__


def _encode(value: Any, tensors: dict[str, np.ndarray], place: str) -> Any:
    """`value` as JSON. Its arrays go into `tensors`."""
    if hasattr(value, "to_record"):  # such as a sweep's result; its record has `restored`
        value = value.to_record()
    if _is_network(value, place):
        return {"network": getattr(value, "__name__", type(value).__name__)}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _encode_array(value, tensors, place)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Record) and value.saved_as:
        names = [field.name for field in dataclasses.fields(value)]  # type: ignore[arg-type]
        fields = {name: _encode(getattr(value, name), tensors, f"{place}.{name}") for name in names}
        return {"record": value.saved_as, "fields": fields}
    if isinstance(value, Mapping):
        pairs = [_encode(list(pair), tensors, f"{place}[{pair[0]!r}]") for pair in value.items()]
        return {"dict": pairs}
    if type(value) in (list, tuple):
        items = [_encode(item, tensors, place) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if callable(value) or (hasattr(value, "init") and hasattr(value, "update")):
        return {"code": place}
    raise ValueError(f"cannot save {place}: a saved model holds no {type(value).__name__}")


def _is_network(value: object, place: str) -> bool:
    """Whether it is a flax module, or builds one. Told without importing flax."""
    is_linen = hasattr(value, "init") and hasattr(value, "apply")
    is_nnx = any(kind.__module__ == "flax.nnx.module" for kind in type(value).__mro__)
    return is_linen or is_nnx or (callable(value) and place.endswith(".network"))


def _encode_array(value: Any, tensors: dict[str, np.ndarray], place: str) -> Any:
    if isinstance(value, jax.core.Tracer):
        raise ValueError(f"cannot save {place} under jit or vmap: save what the call returns")
    on_device = isinstance(value, jax.Array)
    if on_device and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        data = _encode_array(jax.random.key_data(value), tensors, place)
        return {"key": data, "impl": str(jax.random.key_impl(value))}
    array = np.asarray(value, order="C")
    if array.dtype.kind in "UTO":
        if array.dtype.kind == "O" and not all(isinstance(item, str) for item in array.flat):
            raise ValueError(f"cannot save {place}: an array of objects must hold only text")
        return {"text": array.tolist(), "dtype": array.dtype.kind}
    name, dtype = str(len(tensors)), array.dtype.newbyteorder("=")
    native = array.astype(dtype, copy=False)
    # safetensors cannot read bfloat16 and its like into NumPy, so their bits are stored.
    tensors[name] = native if dtype.kind in "biuf" else native.view(f"u{dtype.itemsize}")
    kind = "jax" if on_device else "scalar" if isinstance(value, np.generic) else "numpy"
    return {"tensor": name, "dtype": dtype.name, "kind": kind}


def _restore_array(array: np.ndarray, kind: str) -> Any:
    would_narrow = jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype
    if kind == "jax" and not would_narrow:
        return jax.device_put(array)
    return array[()] if kind == "scalar" else array


def _record_type(name: str) -> type[Record]:
    """The class saved as `name`. Nothing outside this package is imported for it."""
    if name not in Record.saveable:
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            module, _, record = name.rpartition(".")
            resolve_name(f"unsup_jax.{_MODULE_OF.get(module, module)}.{record}")
    if name not in Record.saveable:
        raise ValueError(f"the file holds a {name}, which this version of unsup-jax does not know")
    return Record.saveable[name]


def _read_tensors(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise FileNotFoundError(f"no such file: {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get("unsup_jax_format")
            tensors = file.get_tensors() if version == str(FORMAT) else {}
    except (safetensors.SafetensorError, TypeError):
        raise ValueError(f"{path} is cut short, corrupt or not a saved model") from None
    if version is None:
        raise ValueError(f"{path} is corrupt or was not saved by unsup-jax")
    if version != str(FORMAT):
        raise ValueError(
            f"{path} has format {version}, newer than the format {FORMAT} that this version reads: "
            "upgrade unsup-jax"
        )
    if metadata.get("sha256") != _checksum(tensors):
        raise ValueError(f"{path} is corrupt: its checksum does not match")
    return tensors


def _checksum(tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
