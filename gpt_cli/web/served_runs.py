"""Finds the runs to serve, as they come and go, and gives each a name that it keeps."""

import threading
from pathlib import Path

from starlette.exceptions import HTTPException

from gpt_cli.arguments import as_paths
from gpt_cli.runs import checkpoint
from gpt_cli.runs.record import is_run
from gpt_cli.runs.status import is_sweep, runs_in


class ServedRuns:
    """The runs and checkpoints that the user named, or that are in the folders that they named."""

    def __init__(self, paths: list[Path]) -> None:
        self._named = _without_strays(as_paths(paths, "run"))
        for path in self._named:
            if path.is_file() or is_run(path) or not _find(path):
                checkpoint.read_header(checkpoint.locate(path))  # This says what is wrong with it.
        self._names: dict[Path, str] = {}  # for every run seen so far, by its resolved path
        self._lock = threading.Lock()
        self.paths: dict[str, Path] = {}
        self.scan()

    def scan(self) -> dict[str, Path]:
        """Looks for the runs again, and returns their paths by name, in the order of discovery."""
        with self._lock:
            found = {run.resolve(): (run, name) for p in self._named for run, name in _find(p)}
            wanted = {name for _, name in found.values()}
            for resolved, (_, name) in found.items():
                if resolved not in self._names:
                    self._names[resolved] = _unique(name, set(self._names.values()), wanted)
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
        """Returns a run's path for a command, and whether it is valid in the server's directory.

        A path outside that directory is shortened to the run's name.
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
    with_runs = [path for path in paths if path.is_dir() and _find(path)]
    if not with_runs:
        return paths
    return [p for p in paths if p in with_runs or p.suffix == ".safetensors" or not p.exists()]


def _find(path: Path) -> list[tuple[Path, str]]:
    """Returns each run at `path`, or in it, or in a sweep in it, with the name that suits it."""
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
    path = path.resolve()
    name = f"{path.parent.name}/{path.stem}" if path.name in checkpoint.NAMES else path.name
    return name.encode(errors="replace").decode()


def _unique(name: str, taken: set[str], wanted: set[str]) -> str:
    """Returns the name, with a number if it is taken. It skips the real names of other runs."""
    if name not in taken:
        return name
    number = 2
    while f"{name}-{number}" in taken | wanted:
        number += 1
    return f"{name}-{number}"
