"""A mistake that a user can fix raises `GptError`. An interrupted run raises `Interrupted`."""

import importlib.util
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Unicode reserves this code point for a program's own use, so a text is not expected to hold it.
OPTION_MARK = "\ufdd0"


def option(name: str) -> str:
    """Marks an option's name in an error message, so that each interface can show its own name.

    For example, `option("top_k")` shows as --top-k on the command line, and as top_k in Python.
    """
    return OPTION_MARK + name + OPTION_MARK


def as_flag(name: str) -> str:
    """Returns the command line's name for an argument, or for a setting such as `data.column`."""
    if name == "train.out_dir":  # This is the only flag that is not named after its setting.
        return "--out"
    last_part = name.rpartition(".")[2]
    return "--" + last_part.replace("_", "-")


class GptError(Exception):
    """Reports a mistake in the input. The message says what is wrong, where, and how to fix it."""

    @property
    def marked(self) -> str:
        """Returns the message with its marks, for another error's message to quote."""
        return super().__str__()

    @property
    def parts(self) -> list[str]:
        """Returns the message in parts, of which every second one is the name of an option."""
        return self.marked.split(OPTION_MARK)

    def message(self, name_of: Callable[[str], str]) -> str:
        """Returns the message, with each option under the name that `name_of` gives it."""
        parts = self.parts
        parts[1::2] = map(name_of, parts[1::2])
        return "".join(parts)

    def __str__(self) -> str:
        """Returns the message with the options named as the arguments of the Python API."""
        return "".join(self.parts)


class Diverged(GptError):
    """Training stopped at a loss that is not finite. The same settings would do so again."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training. The run is saved; the message says how to resume it."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number

    def _render_traceback_(self) -> list[str]:
        """Returns the lines that a notebook shows in place of a traceback."""
        return [str(self)]


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises `GptError`, naming the extra to install, if any of the `modules` is missing."""
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise GptError(
            f"{purpose} needs {' and '.join(missing)}. In the project's folder, run: "
            f'pip install -e ".[{extra}]"'
        )


@contextmanager
def explain_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GptError(f"{error.filename or 'output'}: {error.strerror or error}.") from error


@contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # These are the messages of CUDA and MPS, of the CPU on Unix, and of the CPU on Windows.
        if isinstance(error, MemoryError) or re.search(
            "out of memory|can't allocate memory|not enough memory", str(error)
        ):
            raise GptError(f"Out of memory. {advice}") from error
        raise
