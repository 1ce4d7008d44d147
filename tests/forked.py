"""Commands in processes of their own, forked from one that has already imported torch."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gpt_cli.__main__ import main

AVAILABLE = sys.platform == "linux"
PRELOADED = [__name__, "pytest", "gpt_cli.training.run", "gpt_cli.cli.app"]


def run(arguments, timeout):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = context.Process(target=_child, args=(arguments, dict(os.environ), outputs))
        process.start()
        process.join(timeout)
        process.kill()
        texts = (output.read_text("utf-8") for output in outputs)
        return subprocess.CompletedProcess(arguments, process.exitcode, *texts)


def _child(arguments, environment, outputs):
    os.environ.clear()
    os.environ.update(environment)
    for number, output in enumerate(outputs, 1):
        os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT), number)
    sys.argv = ["gpt", *arguments]
    main()
