import re
import sys
from importlib.metadata import version

from tests.samples import gpt


def test_the_version_is_printed_without_importing_torch():
    done = gpt("--version", command=[sys.executable, "-X", "importtime", "-m", "gpt_cli"])
    assert done.stdout == f"gpt {version('gpt-cli')}\n"
    imported = re.findall(r"(?m)\| +(\S+)$", done.stderr)
    assert "typer" in imported and "torch" not in imported
