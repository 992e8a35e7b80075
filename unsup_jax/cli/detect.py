"""`unsup-jax detect`: the unusual rows of a table, and why they are."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import unsup_jax as uj
from unsup_jax.cli.options import (
    DETECT,
    InputFile,
    JsonOption,
    ModelOption,
    OutOption,
    PlotOption,
    Reading,
    SeedOption,
    check_outputs,
    column_names,
    same_file,
)
from unsup_jax.cli.predict import model_and_matrix
from unsup_jax.cli.results import report
from unsup_jax.cli.sweeping import NO_SWEEP, Floats, Integers, SweepOptions, run_sweep, single

log = logging.getLogger(__name__)

Method = Literal["ensemble", "diagonal", "full", "robust", "mixture"]
LABEL_WORDS = {"true": 1, "yes": 1, "anomaly": 1, "false": 0, "no": 0, "normal": 0}
ROWS_SHOWN = 5
REASONS = 3


def detect(
    file: InputFile,
    /,
    *,
    validation: Annotated[
        Path | None, Parameter(help="Labelled rows, which choose the method and the threshold.")
    ] = None,
    label: Annotated[
        str | None, Parameter(help="The column that marks an anomaly with 1 and the rest with 0.")
    ] = None,
    method: Annotated[
        Method | None, Parameter(help="Default: ensemble, or the best on --validation.")
    ] = None,
    transform: Annotated[
        Literal["yeo-johnson", "log"] | None, Parameter(help="Evens out skewed columns.")
    ] = None,
    false_alarm_rate: Annotated[
        float | None,
        Parameter(help="Without --validation, the share of ordinary rows to flag. Default: 0.01."),
    ] = None,
    components: Annotated[Integers, Parameter(help="Gaussians in a mixture.")] = None,
    shrinkage: Annotated[Floats, Parameter(help="The share by which variances rise.")] = None,
    support: Annotated[
        Floats, Parameter(help="The least share of rows in a normal cluster (ensemble).")
    ] = None,
    trim: Annotated[Floats, Parameter(help="The share of rows to ignore (robust).")] = None,
    columns: Annotated[
        str | None,
        Parameter(help="The columns to use, as A,B. Default: all but ids, labels and free text."),
    ] = None,
    model: ModelOption = None,
    out: OutOption = None,
    plot: PlotOption = None,
    seed: SeedOption = 0,
    json: JsonOption = False,
    reading: Reading = DETECT,
    sweep: SweepOptions = NO_SWEEP,
) -> None:
    """Find the unusual rows of a table. --out adds log_density, anomaly and reasons."""
    check_outputs([file, validation], model=model, out=out, plot=plot, **sweep.outputs)
    options = {"components": components, "shrinkage": shrinkage, "support": support, "trim": trim}
    if validation and false_alarm_rate is not None:
        raise ValueError("--validation and --false-alarm-rate both set the threshold: give one")
    if sweep.wanted(options) and not validation:
        raise ValueError("a sweep needs --validation, whose labels tell which setting is best")
    label = label or ("label" if validation else None)

    import jax

    from unsup_jax.io import frames

    table, key = reading.table(file), jax.random.key(seed)
    wanted = columns and [table.name(name) for name in column_names(columns) or ()]
    label_name = label and table.find(label)
    if wanted and label_name in wanted:
        raise ValueError(f"--columns includes the label column {label!r}")
    offered = wanted or [name for name in table.columns if name != label_name]
    frame = frames.for_training(table, offered, are_wanted=bool(wanted))
    training = uj.anomaly.encode(frame, wanted or None)
    used = training.columns.replace(day_first=frames.date_orders(table, training.columns))
    training = training.replace(columns=used)
    preprocessing = _preprocessing(table, used.numbers)
    validates_itself = validation == file or bool(validation and same_file(file, validation))
    own_labels = None  # they test the result, so they must not have chosen it
    if label and not validates_itself and (table.find(label) or not validation):
        own_labels = _labels(table, label)

    details: dict[str, Any] = {}
    if validation and label:
        held_table = table if validates_itself else reading.table(validation)
        held = frames.as_trained(held_table, used, preprocessing), _labels(held_table, label)
        if not held[1].any():
            raise ValueError(f"{validation} holds no anomaly: no row has {label} 1")
        if sweep.wanted(options):
            fixed = {"method": method or "ensemble", "transform": transform}
            fitted, details = _sweep(key, training, held, options | fixed, sweep)
        else:
            fitted, details = _compare(key, training, held, method, transform, single(options))
    else:
        details["false_alarm_rate"] = 0.01 if false_alarm_rate is None else false_alarm_rate
        with uj.io.progress_bar("Fitting") as progress:
            settings = {"method": method, "transform": transform, **details, **single(options)}
            fitted = uj.anomaly.fit(key, training, progress=progress, **settings)
    if not fitted.converged:
        log.warning("the fit stopped at its step limit before it converged")

    added = _scored_columns(fitted, frame)
    if own_labels is not None and 0 < own_labels.sum() < len(own_labels):
        details["against_labels"] = uj.anomaly.evaluate(fitted, training, own_labels)
    if model:
        uj.save(model, uj.io.TableModel(fitted, preprocessing) if preprocessing else fitted)
    if out:
        uj.io.write_table(out, table.with_columns(added), numbers=used.numbers)
    if plot:
        uj.plot.save_figure(plot, uj.plot.epsilon_contour(fitted, frame))
    if gaps := len(table) - len(frame.drop_nulls(used.names)):
        log.info(
            f"missing values in {gaps} of {len(table)} rows: those rows count by what is present"
        )
    summary = {
        "rows": len(table),
        "features": len(used.names),
        "method": fitted.method,
        "transform": fitted.transform,
        "log_epsilon": fitted.log_epsilon,
        "anomalies": added["anomaly"].sum(),
    }
    report(summary | details | {"most_unusual": _most_unusual(added)}, json=json, out=out)


def predict_columns(saved: Any, table: "uj.io.Table") -> dict[str, Any]:
    from unsup_jax.io import frames

    model, preprocessing = getattr(saved, "model", saved), getattr(saved, "preprocessing", None)
    if model.columns is None:
        return _scored_columns(*model_and_matrix(saved, table, fill_missing=False))
    return _scored_columns(model, frames.as_trained(table, model.columns, preprocessing))


def _preprocessing(table: "uj.io.Table", numbers: Sequence[str]) -> "uj.io.Preprocessing | None":
    """It also refuses a word or infinity among the numbers, by its row."""
    return uj.io.prepare(table, columns=numbers, fill_missing=False)[0] if numbers else None


def _labels(table: "uj.io.Table", column: str) -> Any:
    import numpy as np

    if table.is_numeric(column):
        values = table.numbers([column])[:, 0]
    else:
        words = table.text(column).str.to_lowercase()
        values = words.replace_strict(LABEL_WORDS, default=None).to_numpy()
    if (other := ~np.isin(values, (0, 1))).any():
        row = int(other.argmax())
        raise ValueError(
            f"{table.source}, row {row + 1}, column {table.name(column)!r} holds "
            f"{table.text(column)[row] or ''!r}, but a label is 1 for an anomaly or 0"
        )
    return values


def _compare(
    key: Any, x: Any, held: tuple[Any, Any], method: Any, transform: Any, setting: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    with uj.io.progress_bar("Fitting") as progress:
        models = uj.anomaly.fit_candidates(
            key, x, method=method, transform=transform, progress=progress, **setting
        )
        choice = uj.anomaly.choose(models, *held)
    details = _validation_details(choice, choice)
    if len(choice.candidates) > 1:
        details["candidates"] = [
            {"method": each.method, "transform": each.transform, "average_precision": precision}
            for each, precision in zip(choice.candidates, choice.average_precisions, strict=True)
        ]
    return choice.model, details


def _sweep(
    key: Any, x: Any, held: tuple[Any, Any], options: dict[str, Any], sweep: SweepOptions
) -> tuple[Any, dict[str, Any]]:
    def run(key: Any, x: Any, held: tuple[Any, Any], **setting: Any) -> dict[str, Any]:
        fitted = uj.anomaly.fit(key, x, **setting)
        precision = uj.metrics.average_precision(held[1], -uj.anomaly.score(fitted, held[0]))
        return {"average_precision": precision, "model": fitted}

    options |= {"x": x, "held": held}
    result, best = run_sweep(
        run, key, options, sweep, metric="average_precision", direction="max", compiled=False
    )
    chosen = uj.anomaly.choose([best.output["model"]], *held)
    among_all = uj.anomaly.choose([output["model"] for output in result.outputs if output], *held)
    return chosen.model, {"setting": best.setting} | _validation_details(chosen, among_all)


def _validation_details(chosen: Any, among_all: Any) -> dict[str, Any]:
    fair = among_all.cross_validated
    return {
        "optimistic_on_the_rows_that_chose_the_threshold": chosen.threshold.counts.summary,
        "cross_validated": fair and fair.summary,
    }


def _scored_columns(model: Any, x: Any, names: Sequence[str] | None = None) -> dict[str, Any]:
    import numpy as np

    log_density, score = uj.anomaly.scoring.both_scores(model, x).T
    flagged = model.flags(score)
    reasons = np.full(len(x), None, object)
    if flagged.any():
        explanation = uj.anomaly.explain(model, x[flagged.nonzero()[0]])
        reasons[flagged] = explanation.reasons(names, most=REASONS)
    return {"log_density": log_density, "anomaly": flagged.astype(np.int8), "reasons": reasons}


def _most_unusual(added: dict[str, Any]) -> list[dict[str, Any]]:
    flagged = added["anomaly"].nonzero()[0]
    rows = flagged[added["log_density"][flagged].argsort(kind="stable")[:ROWS_SHOWN]]
    return [
        {"row": row + 1, "log_density": added["log_density"][row], "reasons": added["reasons"][row]}
        for row in rows
    ]
