from typer.testing import CliRunner

from gpt_cli.cli.app import app


def gpt_in_process(*arguments, input=None):
    """Runs a command in this process, which is quicker. It raises any `GptError` as it is."""
    result = CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result
