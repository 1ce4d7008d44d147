"""A sweep from start to end: check every row, then train the runs that are not finished."""

import statistics
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from gpt_cli.config.choices import present
from gpt_cli.config.loading import InSweep, Request, read_request, refuse
from gpt_cli.device import present_devices, usable_cores
from gpt_cli.errors import Diverged, GptError, Interrupted
from gpt_cli.reporting.progress_bar import live_bar, say
from gpt_cli.runs import checkpoint, stdin
from gpt_cli.runs.record import CONFIG
from gpt_cli.runs.status import is_finished, share_done
from gpt_cli.runs.sweep_folder import RECORD, SweepFolder
from gpt_cli.sweeping import worker
from gpt_cli.sweeping.grid import SEED, Row
from gpt_cli.sweeping.worker import Worker
from gpt_cli.terminal import command, notify, shown
from gpt_cli.training.run import rehearse
from gpt_cli.training.signals import StopRequest

FORMAT = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}, {remaining} left]"


@dataclass(frozen=True)
class Speeds:
    """The speeds from which a run with a time budget chooses its size."""

    device: float | None = None
    cpu: float | None = None  # for a run whose accelerator fails its trial


@dataclass(frozen=True)
class Job:
    """One run of a sweep, which is one row with one seed."""

    folder: Path
    row: Row
    seed: int
    budget: float | None  # seconds
    # With a time budget, this is the folder of the row's first run, whose settings this run reuses.
    follows: Path | None

    def request(self, speed: float | None) -> Request:
        asked = self.row.request
        flags = {SEED: self.seed, "train.out_dir": str(self.folder)}
        # The text may have moved since the first run, so its paths are given again.
        if self.follows:
            texts = present({key: asked.asked(key) for key in ("data.path", "data.val_path")})
            return read_request(self.follows / CONFIG, flags | texts)
        # A default time budget is set explicitly too, or it would not apply when the run resumes.
        flags |= present({"train.time": self.budget})
        return replace(asked.with_flags(flags), sweep=InSweep(speed))


def sweep(rows: list[Row], out: Path, at_once: int) -> list[Path]:
    """Trains the unfinished runs, and returns the folders of all runs that have a checkpoint."""
    with ExitStack() as stack:
        folder = stack.enter_context(SweepFolder(out))
        placed = [replace(row, request=stdin.placed(row.request, out)) for row in rows]
        if placed != rows:
            stack.enter_context(stdin.keeping_stdin(out, begun=out / RECORD))
        jobs = _checked_jobs(placed, folder)
        waiting = [j for j in jobs if not is_finished(j.folder) and not folder.diverged(j.folder)]
        done = f", of which {len(jobs) - len(waiting)} are done" if len(waiting) < len(jobs) else ""
        notify(f"{len(jobs)} runs in {shown(out)}{done}.")
        failed = _Schedule(folder, len(jobs), waiting).run(at_once) if waiting else []
        if diverged := [job.folder.name for job in jobs if folder.diverged(job.folder)]:
            notify(f"Diverged, and so in no mean over finished seeds: {', '.join(diverged)}.")
    if failed:
        raise GptError(
            f"{len(failed)} of {len(jobs)} runs failed. The same command tries those again, and "
            f"`{command('gpt', 'compare', out)}` shows the others."
        )
    return [job.folder for job in jobs if (job.folder / checkpoint.BEST).exists()]


def _checked_jobs(rows: list[Row], folder: SweepFolder) -> list[Job]:
    """Checks each row with a dry run, and returns a job for each row and seed.

    Every row's first seed comes first, so that a sweep that is cut short still has all its rows.
    """
    jobs: list[Job] = []
    problems: dict[str, list[str]] = {}
    for row in rows:
        try:
            config, hashes = rehearse(row.request)
            places = [row.folder(folder.path, seed) for seed in row.seeds]
            first = folder.enter(row.name, row.request, hashes, places)
        except GptError as error:
            problems.setdefault(str(error), []).append(row.name)
            continue
        for seed, place in zip(row.seeds, places, strict=True):
            follows = first if config.train.time and place != first else None
            jobs.append(Job(place, row, seed, config.train.time, follows))
    refuse(
        [
            text if len(names) == len(rows) else f"{', '.join(names):.300}: {text}"
            for text, names in problems.items()
        ]
    )
    folder.save()
    return sorted(jobs, key=lambda job: (bool(job.follows), job.row.seeds.index(job.seed)))


class _Schedule:
    """A scheduler that hands the waiting jobs to idle workers."""

    def __init__(self, folder: SweepFolder, total: int, waiting: list[Job]) -> None:
        self.folder, self.total, self.waiting = folder, total, waiting
        self.running: dict[Future[None], tuple[Job, Worker]] = {}
        self.failed: list[Job] = []

    @property
    def done(self) -> int:
        return self.total - len(self.waiting) - len(self.running)

    def run(self, at_once: int) -> list[Job]:
        """Trains the waiting jobs, and returns those that failed other than by diverging."""
        most = max(usable_cores(), torch.cuda.device_count())
        if at_once > most:
            notify(f"There are {most} cores here, so {most} runs go at once.")
            at_once = most
        with (
            StopRequest() as stop,
            _workers(self.waiting, at_once, self._threads(at_once)) as (idle, threads),
            live_bar(total=self.total, initial=self.done, bar_format=FORMAT, smoothing=0) as bar,
        ):
            speeds = {job.folder: self._speeds(job, idle, threads) for job in self.waiting}
            while (self.waiting or self.running) and not stop.signal_number:
                while idle and (job := self._next()):
                    orphaned = any(job.follows == other.folder for other in self.failed)
                    future = threads.submit(_train, job, idle[-1], speeds[job.folder], orphaned)
                    self.running[future] = job, idle.pop()
                for future in wait(self.running, 0.25, FIRST_COMPLETED).done:
                    if not stop.signal_number:
                        idle.append(self._finish(future))
                under_way = sum(share_done(job.folder) for job, _ in self.running.values())
                bar.n = self.done + under_way
                bar.set_description_str(f"{self.done} of {self.total} runs")
        if stop.signal_number:
            message = "Stopped and saved. The same command goes on from here."
            raise Interrupted(message, stop.signal_number)
        return self.failed

    def _threads(self, at_once: int) -> int:
        """Returns the number of CPU threads for each run.

        With a time budget, the number must stay as it was when the sweep began, or later rows would
        not be comparable with earlier ones.
        """
        record = self.folder.record
        share = max(min(torch.get_num_threads(), usable_cores()) // at_once, 1)
        if record.speeds and (share, at_once) != (record.threads, record.at_once):
            raise GptError(
                f"This sweep's time budgets began with --jobs {record.at_once} on "
                f"{record.threads * record.at_once} threads. Go on with those, or rows differ."
            )
        record.threads, record.at_once = share, at_once
        return share

    def _next(self) -> Job | None:
        """Removes and returns the first waiting job that need not wait for another, if any."""
        unsettled = {job.folder for job in (*self.waiting, *(j for j, _ in self.running.values()))}
        job = next((job for job in self.waiting if job.follows not in unsettled), None)
        if job:
            self.waiting.remove(job)
        return job

    def _finish(self, future: Future[None]) -> Worker:
        """Records and prints the outcome of a job, and returns its worker, which is now idle."""
        job, free = self.running.pop(future)
        try:
            future.result()
            best = checkpoint.read_header(job.folder / checkpoint.BEST).progress
            outcome = f"{best.val_loss:.4f}"
        except Diverged as error:
            self.folder.note_divergence(job.folder)
            outcome = str(error).partition(":")[0] + "."
        except GptError as error:
            self.failed.append(job)
            outcome = f"Failed. {error}"
        say(f"[{self.done}/{self.total}] {job.folder.name}: {outcome}")
        return free

    def _speeds(self, job: Job, workers: list[Worker], threads: ThreadPoolExecutor) -> Speeds:
        if not job.budget:
            return Speeds()
        device = job.row.request.asked("train.device") or "auto"
        precision = job.row.request.asked("train.precision") or "auto"
        speed = self._speed(device, precision, workers, threads)
        if device == "auto" and present_devices() != ["cpu"]:
            return Speeds(speed, cpu=self._speed("cpu", precision, workers, threads))
        return Speeds(speed)

    def _speed(
        self, device: str, precision: str, workers: list[Worker], threads: ThreadPoolExecutor
    ) -> float:
        """Returns the device's speed, which is measured once, on all workers at the same time.

        All rows share the measurement, so that timing noise gives no row a larger model.
        """
        key = f"{device} {precision}"
        if key not in self.folder.record.speeds:
            measured = threads.map(lambda each: each.call(worker.speed, device, precision), workers)
            self.folder.record.speeds[key] = statistics.median(measured)
            self.folder.save()
        return self.folder.record.speeds[key]


def _train(job: Job, process: Worker, speeds: Speeds, orphaned: bool) -> None:
    if orphaned:
        raise GptError("The run that was to settle its recipe has failed.")
    process.call(worker.train, job.request(speeds.device), job.folder, speeds.cpu)


@contextmanager
def _workers(
    jobs: list[Job], at_once: int, cores: int
) -> Iterator[tuple[list[Worker], ThreadPoolExecutor]]:
    """Starts the workers, and yields them with a pool that has a thread to wait for each."""
    any_gpu = all(job.row.request.asked("train.device") in (None, "auto", "cuda") for job in jobs)
    numbers = range(min(at_once, len(jobs)))
    workers = [Worker(cores, gpu=n if any_gpu and at_once > 1 else None) for n in numbers]
    with ThreadPoolExecutor(len(workers)) as threads:
        try:
            yield list(workers), threads
        finally:
            for each in workers:
                each.stop()
    for each in workers:
        each.wait()
