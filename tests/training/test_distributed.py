"""Several processes train as one does, and stop together. They use gloo on loopback."""

import os
import signal
import socket
import sys
from functools import partial
from pathlib import Path

import pytest

import gpt_cli
from tests.samples import (
    assert_same_weights,
    flags,
    limit_file_size,
    metrics,
    start,
    wait_for_step,
)

pytestmark = pytest.mark.posix

PLAIN = {"model.dropout": 0, "train.batch_size": 7}
LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "MASTER_ADDR": "127.0.0.1",
}
# This is the `gpt` command, and a check of the threads that it leaves, where Linux lists them.
CHECKED_COMMAND = """
from pathlib import Path
from gpt_cli.__main__ import main
try:
    main()
finally:
    names = [task.read_text() for task in Path("/proc/self/task").glob("*/comm")]
    assert not [name for name in names if "gloo" in name], names
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def two_ranks(*arguments, **options):
    """Starts two processes as torchrun does, but does not kill one when the other fails."""
    shared = (
        os.environ
        | LOOPBACK
        | {"MASTER_PORT": free_port(), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    )
    return [
        start("train", *arguments, env=shared | {"RANK": rank, "LOCAL_RANK": rank}, **options)
        for rank in "01"
    ]


def torchrun(*arguments):
    """Starts the real torchrun, whose two processes are fresh ones."""
    options = ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", free_port()]
    program = ["-m", "torch.distributed.run"]
    return start(*options, *arguments, program=program, env=os.environ | LOOPBACK)


def finish(processes):
    said = [process.communicate(timeout=90)[1] for process in processes]
    assert "Traceback" not in "".join(said)
    assert all(process.returncode >= 0 for process in processes), said
    return [process.returncode for process in processes], said


def assert_matches_one_process():
    (run,) = Path("runs").iterdir()
    alone = gpt_cli.train(run / "config.yaml", {"train.out_dir": "alone"})
    assert_same_weights(run, alone, tolerance=2e-3)
    for key in ("train_loss", "val_loss"):
        assert metrics(run)[-1][key] == pytest.approx(metrics(alone)[-1][key], abs=1e-4)


def test_torchrun_matches_one_process_and_leaves_no_thread_of_gloo(text_file):
    Path("checked.py").write_text(CHECKED_COMMAND)
    settings = flags(PLAIN | {"train.micro_batch_size": 2})
    process = torchrun("checked.py", "train", text_file, *settings)
    printed, said = process.communicate(timeout=90)
    assert process.returncode == 0, said
    assert said.count("x 2 processes") == 1 and printed.count("Best validation loss") == 1
    assert_matches_one_process()


def test_two_processes_match_one_on_a_list(text_file):
    settings = {"model.preset": "classic", "optim.name": "adamw", "data.format": "lines"}
    assert finish(two_ranks(text_file, *flags(PLAIN | settings)))[0] == [0, 0]
    assert_matches_one_process()


def test_a_signal_to_one_rank_stops_both_and_one_process_resumes(text_file):
    ranks = two_ranks(text_file, "--out", "run", *flags({"train.steps": 10**6, "train.time": 600}))
    wait_for_step(ranks[0], "run", 10)
    ranks[1].send_signal(signal.SIGTERM)
    codes, said = finish(ranks)
    assert codes == [143, 143] and "--resume" in said[0]
    step = gpt_cli.load("run/last.safetensors").progress.step
    gpt_cli.train("run/config.yaml", {"train.steps": step + 3}, resume=True)
    assert finish(two_ranks("run/config.yaml", "--resume", f"--set=train.steps={step + 6}"))[0] == [
        0,
        0,
    ]
    assert [row["step"] for row in metrics("run")][-1] == step + 6


def test_a_missing_text_stops_both():
    codes, said = finish(two_ranks("absent.txt"))
    assert codes == [1, 1] and all("There is no file" in each for each in said)


def test_divergence_stops_both(text_file):
    codes, said = finish(two_ranks(text_file, *flags({"optim.lr": 1e30})))
    assert codes == [1, 1] and all("diverged" in each for each in said)


def test_a_failed_save_stops_both(text_file):
    small_disk = partial(limit_file_size, 20_000)
    codes, said = finish(two_ranks(text_file, *flags(), preexec_fn=small_disk))
    assert codes == [1, 1] and all("Could not write" in each for each in said)


def test_torchrun_prints_an_error_once():
    process = torchrun("-m", "gpt_cli", "train", "a.txt", "--time=soon")
    assert process.communicate(timeout=90)[1].count("such as 90s") == 1
