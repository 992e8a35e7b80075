"""The MovieLens data sets of GroupLens (Harper and Konstan, 2015), whose README gives the terms."""

import dataclasses
import hashlib
import re
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl
import pooch
import requests

from unsup_jax.io.reading import read_table

URL = "https://files.grouplens.org/datasets/movielens/"
NAMES = ("ml-latest-small", "ml-100k", "ml-1m", "ml-10m", "ml-20m", "ml-25m", "ml-32m", "ml-latest")

_TIMEOUT = 30  # seconds
_RATINGS = ("userId", "movieId", "rating", "timestamp")
_MOVIES = ("movieId", "title", "genres")
_GENRES = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery"),
    *("Romance", "Sci-Fi", "Thriller", "War", "Western"),
)
# Every release's files: the table that each holds, its separator, and its columns.
_FILES = {
    "ratings.csv": ("ratings", ",", _RATINGS),
    "movies.csv": ("items", ",", _MOVIES),
    "ratings.dat": ("ratings", "::", _RATINGS),
    "movies.dat": ("items", "::", _MOVIES),
    "users.dat": ("users", "::", ("userId", "gender", "age", "occupationId", "zip")),
    "u.data": ("ratings", "\t", _RATINGS),
    "u.item": ("items", "|", _MOVIES),  # once its last columns, one for each genre, are joined
    "u.user": ("users", "|", ("userId", "age", "gender", "occupation", "zip")),
}


@dataclasses.dataclass(frozen=True)
class MovieLens:
    ratings: pl.DataFrame  # userId, movieId, rating, timestamp
    items: pl.DataFrame | None = None  # movieId, title, genres
    users: pl.DataFrame | None = None  # only ml-100k and ml-1m describe their users


def load_movielens(
    source: str | Path = "ml-latest-small", *, cache: str | Path | None = None, url: str = URL
) -> MovieLens:
    """Read a MovieLens data set.

    Args:
        source: a local folder or zip file, or a name such as "ml-1m", which is downloaded once.
        cache: the folder for downloads, by default the user's cache folder.
        url: where the zip files are. A download must match the `.md5` file beside it, if any.

    Returns:
        The tables of ratings, items and users.
    """
    if (path := Path(source)).exists():
        return _read_folder(path, path) if path.is_dir() else _read_archive(path)
    if source not in NAMES:
        raise FileNotFoundError(f"{source} is no folder or file, and not one of {', '.join(NAMES)}")
    address = f"{url.rstrip('/')}/{source}.zip"
    name = f"{source}-{hashlib.sha256(address.encode()).hexdigest()[:16]}.zip"
    archive = Path(cache or pooch.os_cache("unsup-jax") / "movielens").expanduser() / name
    if not archive.exists():
        pooch.retrieve(address, _published_checksum(address), name, archive.parent)
    try:
        return _read_archive(archive)
    except ValueError:
        archive.unlink()  # or a bad download would be served from the cache for ever
        raise


def _published_checksum(address: str) -> str | None:
    """From `MD5 (ml-1m.zip) = c4d9…`, or md5sum's form. None where the server has no such file."""
    reply = requests.get(f"{address}.md5", timeout=_TIMEOUT)
    if reply.status_code in (403, 404):  # object stores answer 403 for a file that they lack
        return None
    reply.raise_for_status()
    if not (digest := re.search(r"\b[0-9a-f]{32}\b", reply.text.lower())):
        raise ValueError(f"{address}.md5 holds no MD5 checksum")
    return f"md5:{digest[0]}"


def _read_archive(path: Path) -> MovieLens:
    """Unpacking anew each time checks the files' checksums, and leaves no half-written copy."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(path) as archive:
                for member in archive.infolist():
                    if (name := PurePosixPath(member.filename).name) in _FILES:
                        member.filename = name
                        archive.extract(member, folder)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is cut short or is no zip file: {error}") from None
        return _read_folder(Path(folder), path)


def _read_folder(folder: Path, source: Path) -> MovieLens:
    tables = {_FILES[name][0]: _read(folder / name) for name in _FILES if (folder / name).exists()}
    if "ratings" not in tables:
        raise ValueError(f"{source} holds no ratings.csv, ratings.dat or u.data")
    return MovieLens(**tables)


def _read(path: Path) -> pl.DataFrame:
    _, separator, names = _FILES[path.name]
    table = read_table(path, separator=separator, header=path.suffix == ".csv", decimal=".")
    frame = table.cells.clone()
    if path.name == "u.item":
        flags = zip(_GENRES, frame.columns[-len(_GENRES) :], strict=True)
        genres = [pl.when(pl.col(flag) == "1").then(pl.lit(genre)) for genre, flag in flags]
        frame = frame.select(
            pl.nth(0, 1), genres=pl.concat_str(genres, separator="|", ignore_nulls=True)
        )
    if frame.width != len(names):
        raise ValueError(f"{path} has {frame.width} columns, but should have {', '.join(names)}")
    frame.columns = list(names)
    if names == _RATINGS:
        rating, timestamp = table.numbers([2, 3]).T
        return frame.with_columns(rating=rating, timestamp=timestamp.astype(np.int64))
    return frame
