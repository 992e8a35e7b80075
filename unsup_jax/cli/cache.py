"""The cache in which a command keeps its compiled programs."""

import contextlib
import os
import re
import warnings
import zlib
from pathlib import Path

from platformdirs import user_cache_path

FAULT = r"Error (reading|writing) persistent compilation cache entry for '(.+?)'"


def keep_compiled_programs() -> None:
    """Turn on JAX's cache through its environment variables, so that the user's own prevail."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # a folder of the user's is not ours to trim
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(user_cache_path("unsup-jax") / "compiled")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    folder, show = Path(os.environ["JAX_COMPILATION_CACHE_DIR"]), warnings.showwarning

    def mend_or_show(message: Warning | str, *details: object, **options: object) -> None:
        if fault := re.match(FAULT, str(message)):
            with contextlib.suppress(OSError):  # then compiling again is all that it costs
                _mend(folder, program=fault[2])
        else:
            show(message, *details, **options)  # type: ignore[arg-type]

    warnings.filterwarnings("always", FAULT)
    warnings.showwarning = mend_or_show


def _mend(folder: Path, program: str) -> None:
    """Undo what a kill leaves, which JAX reports each time but never repairs.

    It does not replace an entry that was cut short, and in a capped folder it adds none while one
    lacks its time of access.
    """
    for entry in folder.glob(f"{program}-*-cache"):
        try:
            zlib.decompress(entry.read_bytes())
        except zlib.error:
            entry.unlink()
    for entry in folder.glob("*-cache"):
        entry.with_name(entry.name.removesuffix("cache") + "atime").touch()
