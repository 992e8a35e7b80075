"""Builds the API reference from the docstrings, with pdoc. Open index.html in its folder."""

import argparse
import inspect
import warnings
from pathlib import Path
from types import ModuleType

import pdoc

import unsup_jax as uj


def offered(module: ModuleType) -> dict[str, object]:
    """A package's public names, loaded: pdoc does not see those that load on first use."""
    if not hasattr(module, "__all__"):
        defined = {n: getattr(v, "__module__", "") for n, v in vars(module).items() if n[0] != "_"}
        module.__all__ = [n for n, home in defined.items() if home.startswith(module.__name__)]
    members = {name: getattr(module, name) for name in module.__all__}
    vars(module).update(members)
    return members


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("results/reference"))
    folder = parser.parse_args().folder

    modules = [uj, *filter(inspect.ismodule, offered(uj).values())]
    bare = [
        f"{module.__name__}.{name}"
        for module in modules
        for name, member in offered(module).items()
        if inspect.isfunction(member) and not member.__doc__
    ]
    pdoc.render.configure(docformat="google", show_source=False)
    warnings.filterwarnings("ignore", "Error parsing type annotation")  # it is shown as written
    pdoc.pdoc(uj.__name__, uj.ranking.__name__, uj.splits.__name__, output_directory=folder)
    if bare:
        raise SystemExit(f"no docstring: {', '.join(bare)}")
    print(folder / "index.html")


if __name__ == "__main__":
    main()
