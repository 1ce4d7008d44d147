"""Finds the runs to serve, and gives each a name that stays the same while the server is up.

A run is the folder that one training writes, and a sweep is a folder of runs from `gpt sweep`.
Either may appear or be deleted at any time.
"""

import threading
from pathlib import Path

from starlette.exceptions import HTTPException

from gpt_cli.arguments import as_paths
from gpt_cli.runs import checkpoint
from gpt_cli.runs.metadata import is_run
from gpt_cli.runs.status import is_sweep, runs_in


class ServedRuns:
    """Keeps track of the runs and checkpoints at or inside the paths given to `gpt serve`."""

    def __init__(self, paths: list[Path]) -> None:
        self._given_paths = _without_strays(as_paths(paths, "run"))
        for path in self._given_paths:
            if path.is_file() or is_run(path) or not _find_runs(path):
                checkpoint.read_header(checkpoint.locate(path))  # This raises if it is unusable.
        self._names: dict[Path, str] = {}  # for every run seen so far, by its resolved path
        self._lock = threading.Lock()
        self.paths: dict[str, Path] = {}
        self.scan()

    def scan(self) -> dict[str, Path]:
        """Looks for the runs again, and returns their paths by name, in the order of discovery."""
        with self._lock:
            runs = [pair for path in self._given_paths for pair in _find_runs(path)]
            found = {run.resolve(): (run, name) for run, name in runs}
            reserved = {name for _, name in found.values()}
            for resolved, (_, name) in found.items():
                if resolved not in self._names:
                    self._names[resolved] = _unique_name(name, set(self._names.values()), reserved)
            self.paths = {name: found[key][0] for key, name in self._names.items() if key in found}
            return self.paths

    def default_name(self) -> str:
        """Returns the name of the first run that is still there."""
        for name, path in self.paths.items():
            if path.exists():
                return name
        return next(iter(self.scan()), "")

    def path(self, name: str) -> Path:
        path = self.paths.get(name)
        if path is None or not path.exists():
            path = self.scan().get(name)
        if path is None:
            served = ", ".join(self.paths) or "none"
            raise HTTPException(404, f"There is no model {name!r:.80}. Choose from: {served:.400}.")
        return path

    def path_for_command(self, name: str) -> tuple[str, bool]:
        """Returns a run's path for a command that the page shows, and whether the path is complete.

        A path outside the server's directory is shortened to the run's name, to keep it private.
        """
        path = self.path(name)
        # From a directory such as / or /home, a relative path would reveal the user's folders.
        if path.is_relative_to(Path.cwd()) and len(Path.cwd().parts) > 2:
            path = path.relative_to(Path.cwd())
        if path.is_absolute() or ".." in path.parts:
            path = path.resolve()
            name_parts = path.parts[-2:] if path.name in checkpoint.NAMES else path.parts[-1:]
            return str(Path(*name_parts)), False
        return str(path), True


def _without_strays(paths: list[Path]) -> list[Path]:
    """Drops the log files and other folders that a pattern such as `runs/*` matches too."""
    with_runs = [path for path in paths if path.is_dir() and _find_runs(path)]
    if not with_runs:
        return paths
    return [p for p in paths if p in with_runs or p.suffix == ".safetensors" or not p.exists()]


def _find_runs(path: Path) -> list[tuple[Path, str]]:
    """Returns (path, name) for the run at `path`, or for each run in that folder and its sweeps."""
    if path.is_file() or is_run(path):
        return [(path, name_of(path))]
    try:
        found = [(run, name_of(run)) for run in filter(is_run, runs_in(path))]
        for sweep in sorted(filter(is_sweep, path.iterdir())):
            runs = filter(is_run, runs_in(sweep))
            found += [(run, f"{name_of(sweep)}/{name_of(run)}") for run in runs]
    except OSError:  # The folder has been deleted, or may not be read.
        return []
    return found


def name_of(path: Path) -> str:
    """Returns "poems" for `runs/poems`, and "poems/best" for `runs/poems/best.safetensors`."""
    path = path.resolve()
    name = f"{path.parent.name}/{path.stem}" if path.name in checkpoint.NAMES else path.name
    return name.encode(errors="replace").decode()


def _unique_name(name: str, taken: set[str], reserved: set[str]) -> str:
    """Returns `name`, or if that is taken the first of name-2, name-3... that is in neither set."""
    if name not in taken:
        return name
    number = 2
    while f"{name}-{number}" in taken | reserved:
        number += 1
    return f"{name}-{number}"
