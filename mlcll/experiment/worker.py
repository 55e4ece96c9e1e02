"""One job of a sweep, in whichever process a launcher gives it."""

import dataclasses
import os
import traceback
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits

from mlcll.core.errors import MlcllError, MlcllWarning
from mlcll.datasets.catalogue import content_hash, load_dataset
from mlcll.experiment.job import Job
from mlcll.experiment.plan import import_from
from mlcll.experiment.runner import run_job
from mlcll.experiment.source_hash import source_hash
from mlcll.store import Store


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def assign_gpu(turn: int, gpus: Sequence[int] | None, visible: int) -> int:
    """Jobs take the listed GPUs, or all visible ones, in turn. Slurm shows a job only its own."""
    choices = gpus or range(max(visible, 1))
    return choices[turn % len(choices)]


@dataclass(frozen=True)
class Worker:
    store: Store
    jobs: Sequence[Job]
    force: bool = False
    threads: int | None = None
    gpus: Sequence[int] | None = None
    import_paths: Sequence[Path] = ()

    def placed(self, number: int) -> Job:
        """The job, on its GPU if it trains on one. Only such jobs use up a turn."""
        job, hardware = self.jobs[number], self.jobs[number].training.hardware
        if not job.method.is_trained or hardware.accelerator == "cpu":
            return job
        import torch

        turn = sum(earlier.method.is_trained for earlier in self.jobs[:number])
        device = assign_gpu(turn, self.gpus, torch.cuda.device_count())
        training = dataclasses.replace(job.training, hardware=dataclasses.replace(hardware, device=device))
        return dataclasses.replace(job, training=training)

    def __call__(self, number: int) -> None:
        job = self.jobs[number]
        import_from(self.import_paths)
        with self.store.lock(job.job_id):
            if not self.force and self.store.load(job.job_id):
                return  # another sweep in this folder got there first
            try:
                self._run(self.placed(number))
            except (Exception, SystemExit) as error:
                cause = str(error) if isinstance(error, MlcllError) else f"{type(error).__name__}: {error}"
                self.store.save_failure(job.job_id, cause, traceback.format_exc())
                print(f"[{number + 1}/{len(self.jobs)}] {job}: failed", flush=True)
            else:
                print(f"[{number + 1}/{len(self.jobs)}] {job}: done", flush=True)

    def _run(self, job: Job) -> None:
        with warnings.catch_warnings(action="ignore", category=MlcllWarning):  # shown when the sweep was planned
            table = load_dataset(job.dataset, job.data_dir)
        # Imported first: a thread limit reaches only the libraries that are loaded.
        job.method.build(job.training)
        if (content_hash(table), source_hash(job.method.target)) != (job.data_hash, job.source_hash):
            raise MlcllError("its data or code changed after the sweep began; run the sweep again")
        with threadpool_limits(self.threads) if self.threads else nullcontext():
            if self.threads and job.method.is_trained:
                import torch

                torch.set_num_threads(self.threads)
            self.store.save(run_job(job, table, self.store.folder))
