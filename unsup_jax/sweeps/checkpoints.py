"""A folder of finished runs.

A run is known by all that decides its result: code, data, files, key, seed and setting. So a
changed function or data set is run afresh, and a grid that has grown runs only what is new.
"""

import logging
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from unsup_jax import parallel
from unsup_jax.io.saved import load, save
from unsup_jax.sweeps.fingerprints import Fingerprinter, Unrecognisable, own_source
from unsup_jax.sweeps.groups import Group
from unsup_jax.sweeps.outcomes import Outcome
from unsup_jax.sweeps.sources import Sources, are_unchanged

log = logging.getLogger(__name__)

ARITHMETIC_SETTINGS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)


class Checkpoint:
    """The files of a sweep's groups. Of eager runs it keeps the metrics, but no outputs."""

    def __init__(self, folder: Path, groups: Iterable[Group]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.sources = folder, Sources(ignored=folder)
        self._names: dict[Group, str] = {}
        self._run_names: dict[int, str] = {}
        fingerprint = Fingerprinter()
        for group in groups:
            try:
                self._run_names |= {run: fingerprint(group.run_identity(run)) for run in group.runs}
                self._names[group] = fingerprint([group.identity(), _surroundings()])
            except Unrecognisable as cause:
                log.warning(
                    "a checkpoint cannot recognise this function, so its runs are not kept (%s)",
                    cause,
                )
        self.sources.note(fingerprint.texts)

    def restore(self, runs: set[int]) -> dict[int, Outcome]:
        """Those of these runs that are finished."""
        outcomes = {}
        for group, name in self._names.items():
            stored = self._entries(name)
            for run in runs.intersection(group.runs):
                if entry := stored.get(self._run_names[run]):
                    outcomes[run] = group.restored(*entry)
        return outcomes

    def store(self, group: Group, runs: Sequence[int], outcomes: Sequence[Outcome]) -> None:
        """Keep these runs, but none that raised: the cause may be gone next time."""
        if group not in self._names:
            return
        entries = {
            self._run_names[run]: (outcome.metrics, outcome.failure, group.arrays(outcome))
            for run, outcome in zip(runs, outcomes, strict=True)
            if outcome.error is None
        }
        if entries:
            path = self.folder / f"{self._names[group]}-{next(iter(entries))}.uj"
            save(path, {"files": self.sources.digests(), "runs": entries})

    def _entries(self, name: str) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for path in self.folder.glob(f"{name}-*.uj"):
            try:
                stored = load(path)
            except ValueError as error:
                log.warning("%s; its runs are done again", error)
                continue
            if are_unchanged(stored["files"]):
                entries |= stored["runs"]
        return entries


def _surroundings() -> list[object]:
    versions = own_source(), jax.__version__, np.__version__, sys.version_info[:2]
    return [versions, parallel.on_cpu(), [jax.config.values[name] for name in ARITHMETIC_SETTINGS]]
