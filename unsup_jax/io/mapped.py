"""A file's content without a copy, which would take half as long as parsing it."""

import mmap
from typing import BinaryIO, Self, TypeAlias


class Mapped(mmap.mmap):
    """An open file that is not empty. `re` and NumPy read it in place, and polars its `file`."""

    file: BinaryIO

    def __new__(cls, file: BinaryIO) -> Self:
        mapped = super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_COPY)
        mapped.file = file
        return mapped


Content: TypeAlias = bytes | Mapped
