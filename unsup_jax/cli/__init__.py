"""The `unsup-jax` command.

A command's module is imported when it is called, and reaches the methods through the lazy `uj.`
names, so that no `--help` waits for JAX.
"""

import gc
import logging
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from unsup_jax import __version__
from unsup_jax.cli.cache import keep_compiled_programs

app = App(
    name="unsup-jax",
    help="Clustering, anomaly detection, recommenders and agents, on your own files.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for name, target, summary in [
    ("cluster", "cluster:cluster", "Group the rows of a table with k-means."),
    ("detect", "detect:detect", "Find the unusual rows of a table."),
    ("recommend", "recommend:app", "Fit a recommender on ratings, and ask it for items."),
    ("agent", "agent:app", "Train a DQN agent, and watch it play."),
    ("predict", "predict:predict", "Apply any saved model to a table."),
]:
    app.command(f"{__name__}.{target}", name=name, help=summary)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. Notes and errors go to standard error."""
    log, notes = logging.getLogger("unsup_jax"), logging.StreamHandler(_StandardError())
    level = log.level
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 141
    except (CycloptsError, ValueError, OSError, MemoryError) as error:
        print("error:", " ".join(str(error).split()) or "out of memory", file=sys.stderr)
        return 2 if isinstance(error, CycloptsError) else 1
    finally:
        log.removeHandler(notes)
        log.setLevel(level)
    return 0


def main() -> None:
    keep_compiled_programs()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing JAX makes a great many objects that live to the end. Searching them for garbage,
    # along the way and again at exit, takes a tenth of a short run.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


class _StandardError:
    """Whatever `sys.stderr` is now: a progress bar replaces it to print notes above itself."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)
