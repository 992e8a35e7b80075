"""Tables, preprocessing and saved models. Names load on first use, as the package's own do."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unsup_jax.io.atomic import write_atomically as write_atomically
    from unsup_jax.io.movielens import load_movielens as load_movielens
    from unsup_jax.io.pieces import read_pieces as read_pieces
    from unsup_jax.io.preprocessing import Preprocessing as Preprocessing
    from unsup_jax.io.preprocessing import TableModel as TableModel
    from unsup_jax.io.preprocessing import feature_columns as feature_columns
    from unsup_jax.io.preprocessing import prepare as prepare
    from unsup_jax.io.progress import progress_bar as progress_bar
    from unsup_jax.io.reading import read_table as read_table
    from unsup_jax.io.streams import open_rows as open_rows
    from unsup_jax.io.tables import Table as Table
    from unsup_jax.io.tables import as_table as as_table
    from unsup_jax.io.writing import table_suffix as table_suffix
    from unsup_jax.io.writing import takes_pieces as takes_pieces
    from unsup_jax.io.writing import write_pieces as write_pieces
    from unsup_jax.io.writing import write_table as write_table
    from unsup_jax.recommender.model import Recommender as Recommender
    from unsup_jax.recommender.model import fit_recommender as fit_recommender
    from unsup_jax.recommender.rating_tables import IndexedRatings as IndexedRatings
    from unsup_jax.recommender.rating_tables import index_ratings as index_ratings
    from unsup_jax.recommender.rating_tables import index_split as index_split

_NAMES_IN = {
    "io.atomic": ["write_atomically"],
    "io.movielens": ["load_movielens"],
    "io.pieces": ["read_pieces"],
    "io.preprocessing": ["Preprocessing", "TableModel", "feature_columns", "prepare"],
    "io.progress": ["progress_bar"],
    "recommender.rating_tables": ["IndexedRatings", "index_ratings", "index_split"],
    "io.reading": ["read_table"],
    "recommender.model": ["Recommender", "fit_recommender"],
    "io.streams": ["open_rows"],
    "io.tables": ["Table", "as_table"],
    "io.writing": ["table_suffix", "takes_pieces", "write_pieces", "write_table"],
}
_DEFINED_IN = {name: module for module, names in _NAMES_IN.items() for name in names}
__all__ = list(_DEFINED_IN)


def __getattr__(name: str) -> Any:
    if name not in _DEFINED_IN:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"unsup_jax.{_DEFINED_IN[name]}"), name)
