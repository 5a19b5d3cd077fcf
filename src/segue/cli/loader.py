"""What the FILE of a command stands for: a flow, a graph, or one of the examples."""

from __future__ import annotations

from pathlib import Path

from segue.core.errors import UsageError
from segue.core.runs import Owner
from segue.flows import BaseFlow
from segue.loading import find_flow, import_file

GRAPHS = (".yaml", ".yml", ".json")
_FROM_A_THREAD = (
    "A flow was called from a thread that the running flow started by itself, so it would be a separate run "
    "that no resume could replay. Use `parallel` or `spawn`."
)


def split_target(target: str) -> tuple[Path, str | None]:
    """FILE, FILE:FLOW or example:NAME. A Windows drive has a colon too."""
    file, _, name = target.rpartition(":")
    if file == "example":
        return example(name), None
    path, flow = (
        (Path(file), name) if file and name.isidentifier() and not Path(target).exists() else (Path(target), None)
    )
    if not path.is_file():
        problem = f"`{path}` is a folder" if path.is_dir() else f"There is no file {path}"
        raise UsageError(f"{problem}. Give the path of a Python file that has a @flow, or of a graph.")
    return path.absolute(), flow


def load_flow(path: Path, name: str | None) -> BaseFlow:
    if path.suffix.lower() in GRAPHS:
        from segue.patterns.graph import Graph

        return Graph.load(path).as_flow()
    return find_flow(import_file(path), name)


def example(name: str) -> Path:
    """With no name, list them and exit."""
    known = {each.stem: each for each in sorted(examples_folder().iterdir()) if each.suffix in (".py", *GRAPHS)}
    if path := known.get(Path(name).stem.replace("-", "_")):
        return path
    width = max(map(len, known))
    listed = "\n".join(f"  {stem:{width}}  {_headline(path)}" for stem, path in known.items())
    listed += f"\n\nRun one with `segue run example:NAME`; add --help for its flags. They are in {examples_folder()}"
    if name:
        raise UsageError(f"There is no example called {name!r}. These are the examples:\n{listed}")
    print(listed)
    raise SystemExit(0)


def examples_folder() -> Path:
    import importlib.resources

    source = Path(__file__).parents[2]
    if source.name == "src" and (own := source.with_name("examples")).is_dir():
        return own  # An editable install has only a copy, which goes stale.
    return Path(str(importlib.resources.files("segue_examples") / "hello.py")).parent


def _headline(path: Path) -> str:
    """The first line of its docstring or opening comment."""
    return path.read_text(encoding="utf-8").partition("\n")[0].strip('"# ')


def forbid_other_runs() -> None:
    Owner.refusal = _FROM_A_THREAD
