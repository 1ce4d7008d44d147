import compileall
import gc
import os
import random

import pytest
import torch

import gpt_cli
from gpt_cli.clock import Clock
from gpt_cli.training.step import Trainer
from tests.accelerator import Accelerator
from tests.samples import ROOT, TINY, invented_names, prose


def pytest_configure():
    if "PYTEST_XDIST_WORKER" in os.environ:  # each worker, with its commands, has one core
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
    else:  # the tests start hundreds of commands, which should not each compile the package
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # an idle thread must not hold a worker's core
        compileall.compile_dir(ROOT / "gpt_cli", quiet=1)


def pytest_collection_finish():
    gc.freeze()  # What has been imported stays, so no collection needs to look at it again.


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    if item.get_closest_marker("posix") and os.name == "nt":
        pytest.skip("needs signals, a shell or files that Windows lacks")


@pytest.fixture(autouse=True)
def _keep_the_number_of_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def known_speed(monkeypatch):
    """Gives a time budget the speed of about two cores, without the trial that measures it."""
    monkeypatch.setattr("gpt_cli.planning.plan.measure_speed", lambda *_: 2.5e10)


@pytest.fixture
def step_clock(known_speed, monkeypatch):
    """Replaces a run's clock by one on which a step takes 0.1 s, and nothing else takes time."""
    step, steps = Trainer.step, []

    def counted_step(*arguments):
        steps.append(1)
        return step(*arguments)

    def start_at_zero(clock):
        steps.clear()
        return clock

    monkeypatch.setattr(Trainer, "step", counted_step)
    monkeypatch.setattr(Clock, "__enter__", start_at_zero)
    monkeypatch.setattr(Clock, "__exit__", lambda *_: None)
    monkeypatch.setattr(Clock, "now", lambda _: 0.1 * len(steps))


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "prose.txt"
    path.write_text(prose(), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def names_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("names") / "names.txt"
    path.write_text("\n".join(invented_names()), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def train(text_file, tmp_path_factory):
    """Trains a tiny model. Keys are dotted, with `__` for the dot."""

    def train(source=text_file, resume=False, **changes):
        settings = {key.replace("__", "."): value for key, value in changes.items()}
        settings.setdefault("train.out_dir", tmp_path_factory.mktemp("run"))
        return gpt_cli.train(source, TINY | settings, resume=resume)

    return train


@pytest.fixture(scope="session")
def run(train):
    return train(train__steps=120, train__eval_interval=40, train__sample_length=20)


@pytest.fixture(scope="session")
def classic_run(train):
    return train(train__steps=120, model__preset="classic")


@pytest.fixture(scope="session")
def names_run(train, names_file):
    return train(
        names_file,
        data__format="lines",
        train__steps=150,
        train__batch_size=32,
        optim__weight_decay=0,
    )


@pytest.fixture(scope="session")
def recurring_names_run(train, tmp_path_factory):
    """Returns a run that was trained on sentences whose made-up subject comes twice."""
    rng, names = random.Random(0), invented_names(20_000)
    text = "".join(f"{n} met {rng.choice(names)}, said {n}.\n\n" for n in names)
    (path := tmp_path_factory.mktemp("text") / "t.txt").write_text(text)
    shape = {"model__block_size": 64, "model__n_embd": 32, "model__ngram_entries": 2**16}
    return train(path, train__steps=150, train__batch_size=16, **shape)


@pytest.fixture
def accelerator(monkeypatch):
    """Makes every device but `cpu` an imitated accelerator, and returns it."""
    return Accelerator().install(monkeypatch)
