"""Opening a file that may be larger than memory as `Rows`."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from unsup_jax.parallel import Rows

PARQUET_SPAN_NUMBERS = 2**23


def open_rows(path: str | PathLike[str], columns: Sequence[str] | None = None) -> Rows:
    """The rows of a .npy or Parquet file, to be read a block at a time.

    Args:
        path: The file.
        columns: Of a Parquet file, the ones to use. Default: all.

    Returns:
        `Rows` of (rows, columns), which fits take in place of an array.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".parquet", ".pq"):
        raise ValueError(f"only .npy and Parquet files can be streamed, not {path.name}")
    if suffix == ".npy" and columns is not None:
        raise ValueError(f"{path.name} has no column names to choose from")
    try:
        return Rows(_Npy(path) if suffix == ".npy" else _Parquet(path, columns))
    except (ValueError, EOFError, pl.exceptions.PolarsError) as error:
        raise ValueError(f"cannot stream {path}: {str(error).splitlines()[0]}") from None


class _Npy:
    """Maps the file anew for each block, so that pages already read leave the process's memory."""

    def __init__(self, path: Path) -> None:
        header = np.lib.format.open_memmap(path, mode="r")
        self.path, self.shape, self.dtype = path, header.shape, header.dtype
        self.offset, self.order = header.offset, "F" if header.flags.fnc else "C"

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)[rows]  # type: ignore[call-overload]


class _Parquet:
    """Decodes spans of many blocks, since each read costs at least the pages that it touches."""

    def __init__(self, path: Path, columns: Sequence[str] | None) -> None:
        self.frame = pl.scan_parquet(path, glob=False).select(columns or pl.all())
        schema = self.frame.collect_schema()
        for name, dtype in schema.items():
            if not (dtype.is_numeric() or dtype == pl.Boolean):
                raise ValueError(f"column {name!r} holds {dtype}, not numbers; choose the columns")
        exact = pl.Float32 if set(schema.dtypes()) == {pl.Float32} else pl.Float64
        self.frame = self.frame.cast(exact)
        self.shape = self.frame.select(pl.len()).collect().item(), len(schema)
        self.span = max(PARQUET_SPAN_NUMBERS // len(schema), 1)
        self.lock, self.decoded = threading.Lock(), lru_cache(maxsize=2)(self._decode)

    def _decode(self, start: int) -> np.ndarray:
        return self.frame.slice(start, self.span).collect().to_numpy(order="c")

    def __getitem__(self, rows: slice) -> np.ndarray:
        starts = range(rows.start - rows.start % self.span, rows.stop, self.span)
        with self.lock:  # polars decodes on all cores
            parts = [self.decoded(s)[max(rows.start - s, 0) : rows.stop - s] for s in starts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
