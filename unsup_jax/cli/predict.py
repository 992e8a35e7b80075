"""`unsup-jax predict`: any saved model, applied to a table."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import unsup_jax as uj
from unsup_jax.cli.options import DETECT, InputFile, OutOption, Reading, check_outputs

# The command that fits a kind of model also says what it predicts, in `predict_columns`.
COMMAND_OF = {
    "kmeans.Model": "cluster",
    "anomaly.Model": "detect",
    "collaborative.Model": "recommend",
    "two_tower.Model": "recommend",
    "io.recommender.Recommender": "recommend",
    "dqn.Agent": "agent",
}


def predict(
    model: Annotated[Path, Parameter(help="A file from --model or uj.save.")],
    file: InputFile,
    /,
    *,
    out: OutOption = Path("-"),
    reading: Reading = DETECT,
) -> None:
    """Apply any saved model to a table, and write its rows with the predictions added.

    Rows of standard input are answered as they arrive, unless --out is Parquet or xlsx.
    """
    check_outputs([model, file], out=out)
    saved = uj.load(model)
    inner = saved.model if isinstance(saved, uj.io.TableModel) else saved
    if not (command := COMMAND_OF.get(getattr(inner, "saved_as", ""))):
        raise ValueError(f"{model} holds a {type(inner).__name__}, which predicts nothing")
    predict_columns = import_module(f"unsup_jax.cli.{command}").predict_columns
    used = saved.preprocessing.columns if isinstance(saved, uj.io.TableModel) else ()
    out = out or Path("-")
    tables = reading.pieces(file) if uj.io.takes_pieces(out) else [reading.table(file)]
    answers = (table.with_columns(predict_columns(saved, table)) for table in tables)
    uj.io.write_pieces(out, answers, numbers=used)


def model_and_matrix(
    saved: Any, table: "uj.io.Table", *, fill_missing: bool = True
) -> tuple[Any, Any, list[str]]:
    """The model itself, the matrix that it takes from `table`, and the names of its columns.

    A model saved without its preprocessing knows no names: it takes the numeric columns in order.
    """
    if isinstance(saved, uj.io.TableModel):
        x = saved.preprocessing.apply(table, fill_missing=fill_missing)
        return saved.model, x, list(saved.preprocessing.columns)
    names = uj.io.feature_columns(table)
    return saved, table.numbers(names, allow_missing=not fill_missing), names
