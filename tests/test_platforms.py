"""The code that is special to Windows works, as far as any system can test it."""

import errno
from types import SimpleNamespace

import pytest

from gpt_cli import terminal
from gpt_cli.config import encodings
from gpt_cli.runs.legacy import format_1

WINDOWS = SimpleNamespace(name="nt")


def test_a_closed_pipe_is_no_error_but_a_bad_name_is(monkeypatch):
    monkeypatch.setattr(terminal, "os", WINDOWS)
    with terminal.ignore_closed_pipe():
        raise OSError(errno.EINVAL, "Invalid argument")
    with pytest.raises(OSError), terminal.ignore_closed_pipe():
        raise OSError(errno.EINVAL, "Invalid argument", "a?.txt")


def test_commands_are_quoted_for_the_shells_of_windows(monkeypatch):
    monkeypatch.setattr(terminal, "os", WINDOWS)
    words = [r"runs\my", "my run", "(a|b)", "it's $5"]
    assert terminal.quoted(words) == """runs\\my "my run" "(a|b)" 'it''s $5'"""


def test_the_ansi_encoding_is_saved_by_a_portable_name(monkeypatch):
    monkeypatch.setattr(encodings, "os", WINDOWS)
    monkeypatch.setattr(encodings, "locale", SimpleNamespace(getencoding=lambda: "cp1251"))
    assert encodings.portable_name("ANSI") == "cp1251"
    monkeypatch.setattr(format_1, "os", SimpleNamespace(name="posix"))
    assert format_1.migrate_settings({"data.encoding": "mbcs"})["data.encoding"] == "cp1252"
