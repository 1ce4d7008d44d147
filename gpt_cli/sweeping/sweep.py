"""A sweep checks every row, and then trains the runs that are not finished.

A sweep compares settings. A row is one combination of them, such as n_layer=2 with lr=0.01, and is
trained once for each seed. A worker is a process that trains one run at a time.
"""

import statistics
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from gpt_cli.clock import Clock
from gpt_cli.config.choices import without_unset
from gpt_cli.config.loading import refuse
from gpt_cli.device import present_devices, usable_cores
from gpt_cli.errors import Diverged, GptError, Interrupted, as_flag
from gpt_cli.planning.dry_run import dry_run
from gpt_cli.planning.request import STDIN_COPY, InSweep, Request, read_request
from gpt_cli.reporting.progress_bar import live_bar, notify_above_bar
from gpt_cli.runs import checkpoint, stdin
from gpt_cli.runs.metadata import CONFIG
from gpt_cli.runs.status import SWEEP_FILE, is_finished, share_done
from gpt_cli.sweeping.folder import SweepFolder
from gpt_cli.sweeping.grid import SEED, Row
from gpt_cli.sweeping.worker import Worker, speed, start_workers, train
from gpt_cli.terminal import command, notify, show_path
from gpt_cli.training.signals import StopRequest

# Checking a row does not measure the device. It assumes roughly the speed of two CPU cores.
ROUGH_SPEED = 5e10
BAR_FORMAT = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}, {remaining} left]"


@dataclass(frozen=True)
class Job:
    """A job is one run of a sweep: it trains one row with one seed."""

    folder: Path
    row: Row
    seed: int
    time_budget: float | None  # seconds
    # A time budget chooses some settings by the clock, and all seeds must get the same ones. So
    # this run then waits for the row's first run, in this folder, and reuses its settings.
    depends_on: Path | None

    def request(self, speeds: InSweep) -> Request:
        asked = self.row.request
        flags = {SEED: self.seed, "train.out_dir": str(self.folder)}
        if self.depends_on:
            # The text may have moved since the first run, so its paths are given again.
            texts = without_unset({key: asked.asked(key) for key in ("data.path", "data.val_path")})
            repeat = read_request(self.depends_on / CONFIG, flags | texts, resume=True)
            return replace(repeat, sweep=InSweep())
        # A default time budget is set explicitly too, or it would not apply when the run resumes.
        flags |= without_unset({"train.time": self.time_budget})
        return replace(asked.with_flags(flags), resume=True, sweep=speeds)


def sweep(rows: list[Row], out: Path, num_workers: int) -> list[Path]:
    """Trains the unfinished runs, and returns the folders of all runs that have a checkpoint."""
    with ExitStack() as stack:
        folder = stack.enter_context(SweepFolder(out))
        if any(row.request.reads_stdin for row in rows):
            stack.enter_context(
                stdin.keeping_stdin(out / STDIN_COPY, keep_if_exists=out / SWEEP_FILE)
            )
        rows = [replace(row, request=row.request.with_stdin_in(out)) for row in rows]
        jobs = _checked_jobs(rows, folder)
        waiting = [j for j in jobs if not is_finished(j.folder) and not folder.diverged(j.folder)]
        done = f", of which {len(jobs) - len(waiting)} are done" if len(waiting) < len(jobs) else ""
        notify(f"The sweep has {len(jobs)} runs in {show_path(out)}{done}.")
        failed = _train_jobs(waiting, len(jobs), folder, num_workers) if waiting else set()
        if diverged := [job.folder.name for job in jobs if folder.diverged(job.folder)]:
            notify(f"These runs diverged before they finished: {', '.join(diverged)}.")
    if failed:
        raise GptError(
            f"{len(failed)} of {len(jobs)} runs failed. The same command tries those again, and "
            f"`{command('gpt', 'compare', out)}` shows the others."
        )
    return [job.folder for job in jobs if (job.folder / checkpoint.BEST).exists()]


def _checked_jobs(rows: list[Row], folder: SweepFolder) -> list[Job]:
    """Checks each row with a dry run, and returns a job for each row and seed.

    The jobs are in order of seed, so that a sweep that is cut short has a run of every row.
    """
    jobs: list[Job] = []
    rows_by_problem: dict[str, list[str]] = {}
    for row in rows:
        try:
            plan, _ = dry_run(replace(row.request, sweep=InSweep(ROUGH_SPEED)), Clock())
            if not plan.validation:
                raise GptError("A sweep compares losses, so data.val_fraction cannot be 0.")
            hashes = plan.text.corpus.hashes | {"base": plan.start.provenance.base or ""}
            runs = [row.folder(folder.path, seed) for seed in row.seeds]
            first_run = folder.add_row(row.name, row.request.file | row.request.flags, hashes, runs)
        except GptError as error:
            rows_by_problem.setdefault(error.marked, []).append(row.name)
            continue
        budget = plan.config.train.time
        del plan  # It holds the whole text.
        for seed, run in zip(row.seeds, runs, strict=True):
            depends_on = first_run if budget and run != first_run else None
            jobs.append(Job(run, row, seed, budget, depends_on))
    problems = [
        problem if len(names) == len(rows) else f"{', '.join(names):.300}: {problem}"
        for problem, names in rows_by_problem.items()
    ]
    refuse(problems)
    folder.save()
    return sorted(jobs, key=lambda job: (bool(job.depends_on), job.row.seeds.index(job.seed)))


def _train_jobs(waiting: list[Job], total: int, folder: SweepFolder, num_workers: int) -> set[Path]:
    """Hands the waiting jobs to idle workers, and returns the folders of those that failed."""
    num_workers, threads = _share_cores(num_workers)
    folder.set_workers(num_workers, threads)
    devices = {job.row.request.asked("train.device") for job in waiting}
    one_gpu_each = num_workers > 1 and devices <= {None, "auto", "cuda"}

    unfinished = {job.folder for job in waiting}
    running: dict[Future[None], tuple[Job, Worker]] = {}
    failed: set[Path] = set()
    done = total - len(waiting)
    with (
        StopRequest() as stop,
        start_workers(min(num_workers, len(waiting)), threads, one_gpu_each) as workers,
        live_bar(total=total, initial=done, bar_format=BAR_FORMAT, smoothing=0) as bar,
    ):
        speeds = {job.folder: _speeds(job, workers, folder) for job in waiting}
        idle = list(workers)
        while unfinished and not stop.signal_number:
            ready = [job for job in waiting if job.depends_on not in unfinished]
            for job in ready[: len(idle)]:
                waiting.remove(job)
                worker = idle.pop()
                future = worker.submit(_run_job, job, speeds[job.folder], job.depends_on in failed)
                running[future] = job, worker
            finished, _ = wait(running, timeout=0.25, return_when=FIRST_COMPLETED)
            if stop.signal_number:
                break
            for future in finished:
                job, worker = running.pop(future)
                idle.append(worker)
                unfinished.remove(job.folder)
                done += 1
                try:
                    future.result()
                    best = checkpoint.read_header(job.folder / checkpoint.BEST).progress
                    outcome = f"{best.val_loss:.4f}"
                except Diverged as error:
                    folder.record_divergence(job.folder)
                    outcome = str(error).partition(":")[0] + "."
                except GptError as error:
                    failed.add(job.folder)
                    outcome = f"The run failed. {error.message(as_flag)}"
                notify_above_bar(f"[{done}/{total}] {job.folder.name}: {outcome}")
            bar.n = done + sum(share_done(job.folder) for job, _ in running.values())
            bar.set_description_str(f"{done} of {total} runs")
    if stop.signal_number:
        message = "The sweep is stopped and saved. Run the same command to resume it."
        raise Interrupted(message, stop.signal_number)
    return failed


def _share_cores(num_workers: int) -> tuple[int, int]:
    """Returns how many of the workers this machine can run at once, and the threads of each."""
    cores = max(usable_cores(), torch.cuda.device_count())
    if num_workers > cores:
        notify(f"This machine has {cores} cores, so only {cores} runs train at once.")
        num_workers = cores
    return num_workers, max(min(torch.get_num_threads(), usable_cores()) // num_workers, 1)


def _run_job(job: Job, speeds: InSweep, first_run_failed: bool) -> None:
    """Trains one job. This function is called in a worker's process."""
    if first_run_failed:
        raise GptError("It reuses the settings of its row's first run, which failed.")
    train(job.request(speeds), job.folder)


def _speeds(job: Job, workers: list[Worker], folder: SweepFolder) -> InSweep:
    if not job.time_budget:
        return InSweep()
    device = job.row.request.asked("train.device") or "auto"
    precision = job.row.request.asked("train.precision") or "auto"
    device_speed = _shared_speed(device, precision, workers, folder)
    if device == "auto" and present_devices() != ["cpu"]:
        return InSweep(device_speed, cpu_speed=_shared_speed("cpu", precision, workers, folder))
    return InSweep(device_speed)


def _shared_speed(device: str, precision: str, workers: list[Worker], folder: SweepFolder) -> float:
    """Returns the device's speed, which is measured once, on all workers at the same time.

    The speed decides a model's size. All rows share one figure, so that chance favours none.
    """
    key = f"{device} {precision}"
    if key not in folder.metadata.speeds:
        futures = [worker.submit(speed, device, precision) for worker in workers]
        folder.metadata.speeds[key] = statistics.median(future.result() for future in futures)
        folder.save()
    return folder.metadata.speeds[key]
