"""Reading standard input a piece at a time, as its rows arrive."""

import io
import select
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from unsup_jax.io import reading
from unsup_jax.io.tables import Table

PATIENCE = 0.05  # seconds to wait for more rows before those at hand are given
CONTEXT_BYTES = 2**14


def read_pieces(path: str | Path, **options: Any) -> Iterator[Table]:
    """Read a table as `read_table` does, without waiting for the end of standard input.

    Args:
        path: `-` for standard input. A file comes in one piece, as does what is not plain text.
        options: Those of `read_table`.

    Returns:
        Tables that hold each row once, in order.
    """
    if str(path) != "-":
        yield reading.read_table(path, **options)
        return
    pieces, source = _whole_rows(sys.stdin.buffer), "standard input"  # type: ignore[arg-type]
    first = next(pieces, b"")
    while first.strip().count(b"\n") <= options.get("skip", 0) and (more := next(pieces, b"")):
        first += more
    if b"\0" in first or first.startswith(reading.BINARY_STARTS):
        first += b"".join(pieces)
    yield (table := reading.parse_table(first, source, **options))

    # Each later piece is read below the first rows, which show the names and the decimal marks.
    context = first[: _end_of_rows(first[: max(CONTEXT_BYTES, 4 * first.find(b"\n"))])] or first
    done, known = len(table), 0
    for piece in pieces:
        known = known or len(_reread(context, source, options))
        table = _reread(context + piece, f"{source} after row {done}", options)
        table = table.filter(pl.int_range(table.values.height, eager=True) >= known)
        done += len(table)
        if len(table):
            yield table


def _reread(data: bytes, source: str, options: dict[str, Any]) -> Table:
    """Without the notes on the layout, which the first piece gave."""
    was_disabled, reading.log.disabled = reading.log.disabled, True
    try:
        return reading.parse_table(data, source, **options)
    finally:
        reading.log.disabled = was_disabled


def _whole_rows(stream: io.BufferedReader) -> Iterator[bytes]:
    held = b""
    while arrived := stream.read1(reading.PIECE_BYTES):
        parts, deadline = [held, arrived], time.monotonic() + PATIENCE
        while parts[-1] and _is_ready(stream, deadline - time.monotonic()):
            parts.append(stream.read1(reading.PIECE_BYTES))
        held = b"".join(parts)
        if end := _end_of_rows(held):
            yield held[:end]
            held = held[end:]
    if held:
        yield held


def _is_ready(stream: io.BufferedReader, patience: float) -> bool:
    try:
        return patience > 0 and bool(select.select([stream], [], [], patience)[0])
    except OSError:  # not every stream can be asked
        return False


def _end_of_rows(text: bytes) -> int:
    """The length of the whole lines, or 0 if they end inside a quoted cell."""
    end = text.rfind(b"\n") + 1
    return 0 if text.count(b'"', 0, end) % 2 else end
