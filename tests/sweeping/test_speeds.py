"""A sweep with a time budget measures the speed of each device that its runs may use."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gpt_cli import GptError
from gpt_cli.device import CPU
from gpt_cli.planning import device_trial
from gpt_cli.planning.request import InSweep, read_request
from gpt_cli.sweeping import sweep, worker
from gpt_cli.sweeping.folder import SweepFolder


def test_a_sweep_measures_the_cpu_if_the_accelerator_fails(accelerator, monkeypatch):
    monkeypatch.setattr(device_trial, "_speed", lambda on, _: 5.0 if on == CPU else 1 / 0)
    assert worker.speed("auto", "fp32") == 5.0
    with pytest.raises(GptError, match="A trial on cpu:1 failed"):
        worker.speed("mps", "fp32")


@pytest.mark.parametrize(
    ("present", "expected"),
    [(["cpu"], InSweep(9.0)), (["mps", "cpu"], InSweep(9.0, 5.0))],
)
def test_a_sweep_measures_the_cpu_too_only_beside_an_accelerator(
    text_file, monkeypatch, present, expected
):
    monkeypatch.setattr(sweep, "present_devices", lambda: present)
    job = SimpleNamespace(time_budget=60, row=SimpleNamespace(request=read_request(text_file, {})))

    def submit(_, device, precision):
        return SimpleNamespace(result=lambda: 5.0 if device == "cpu" else 9.0)

    assert sweep._speeds(job, [SimpleNamespace(submit=submit)], SweepFolder(Path())) == expected
