"""The files on which a sweep's results may depend: those that its function reads or names."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jax

from unsup_jax.sweeps.fingerprints import is_installed

_watching: list["Sources"] = []


class Sources:
    """Each such file, with a digest of what it held when first seen."""

    def __init__(self, ignored: Path) -> None:
        compiled = jax.config.values["jax_compilation_cache_dir"]
        folders = ["/proc", "/sys", str(ignored), *([compiled] if compiled else [])]
        self._ignored = tuple(f"{Path(folder).absolute()}{os.sep}" for folder in folders)
        self._read: dict[str, str | None] = {}
        self._written: set[str] = set()

    def note(self, texts: Iterable[str]) -> None:
        """Note those texts that name a file. Native code can open one unseen."""
        for path in (str(Path(text).absolute()) for text in texts if os.path.isfile(text)):  # noqa: PTH113
            is_data = not (path.startswith(self._ignored) or path.endswith(".pyc"))
            if is_data and path not in self._read and not is_installed(path):
                self._read[path] = None  # taking the digest opens the file, which leads here again
                self._read[path] = _content(path)

    def opened(self, path: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(str(Path(path).absolute()))
        else:
            self.note([path])

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note every file that Python opens meanwhile."""
        _install_hook()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    def digests(self) -> dict[str, str | None]:
        """The files so far, less those that the runs write themselves, such as a log."""
        return {path: was for path, was in self._read.copy().items() if path not in self._written}


def are_unchanged(digests: Mapping[str, str | None]) -> bool:
    return all(digest and _content(path) == digest for path, digest in digests.items())


def _content(path: str) -> str | None:
    try:
        status = Path(path).stat()
        return _digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return None


@lru_cache(maxsize=1024)
def _digest(path: str, *stamp: int) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            for sources in _watching:
                sources.opened(os.fsdecode(arguments[0]), arguments[2])

    sys.addaudithook(hook)
