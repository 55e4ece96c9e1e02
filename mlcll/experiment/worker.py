"""Running a sweep's jobs, a batch at a time, in whichever process is given one."""

import dataclasses
import signal
import traceback
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from mlcll.core.errors import MlcllError, MlcllWarning
from mlcll.core.threads import thread_limit
from mlcll.datasets.catalogue import content_hash, load_dataset
from mlcll.experiment.gpus import free_gpu
from mlcll.experiment.job import Job
from mlcll.experiment.plan import code_hash, import_from
from mlcll.experiment.runner import run_jobs, sharing_key
from mlcll.store import Store

# Exit codes that stop the whole process and are no fault of the job: after SIGTERM, and after submitit requeues it.
_STOP_CODES = (128 + signal.SIGTERM, -1)


def batched(jobs: Sequence[Job]) -> list[list[Job]]:
    """Group the jobs into batches whose jobs can share their work."""
    batches: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        batches[sharing_key(job)].append(job)
    return list(batches.values())


@dataclass(frozen=True)
class Worker:
    """Called with a batch's number, it runs that batch. It can be pickled, to be called in another process."""

    store: Store
    batches: Sequence[Sequence[Job]]
    force: bool = False
    threads: int | None = None
    gpus: Sequence[int] | None = None
    import_paths: Sequence[Path] = ()

    @contextmanager
    def placed(self, jobs: Sequence[Job]) -> Iterator[Sequence[Job]]:
        """Yield the jobs, set to train on a GPU that is locked for them if they use one."""
        if not jobs[0].method.is_trained or jobs[0].training.hardware.accelerator in ("cpu", "mps"):
            yield jobs
            return
        import torch

        count = torch.cuda.device_count()
        with free_gpu(self.store.folder, self.gpus or range(count)) if count else nullcontext(0) as device:
            hardware = dataclasses.replace(jobs[0].training.hardware, device=device)
            yield [
                dataclasses.replace(job, training=dataclasses.replace(job.training, hardware=hardware)) for job in jobs
            ]

    def __call__(self, number: int) -> None:
        import_from(self.import_paths)
        with ExitStack() as locks:
            for job_id in sorted(job.job_id for job in self.batches[number]):  # one order, so no two sweeps deadlock
                locks.enter_context(self.store.lock(job_id))
            # Another sweep in this folder may have got there first.
            if jobs := [job for job in self.batches[number] if self.force or not self.store.load(job.job_id)]:
                self._attempt(locks.enter_context(self.placed(jobs)))

    def _attempt(self, jobs: Sequence[Job]) -> None:
        """Run the jobs and print each one's outcome. A failure is recorded, and does not stop the sweep."""
        try:
            self._run(jobs)
            outcome = "done"
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and error.code in _STOP_CODES:
                raise
            if len(jobs) > 1:  # run them singly, so that only the faulty job fails
                for job in jobs:
                    self._attempt([job])
                return
            cause = str(error) if isinstance(error, MlcllError) else f"{type(error).__name__}: {error}"
            self.store.save_failure(jobs[0].job_id, cause, traceback.format_exc())
            outcome = "failed"
        job_ids = [job.job_id for batch in self.batches for job in batch]
        for job in jobs:
            print(f"[{job_ids.index(job.job_id) + 1}/{len(job_ids)}] {job}: {outcome}", flush=True)

    def _run(self, jobs: Sequence[Job]) -> None:
        with warnings.catch_warnings(action="ignore", category=MlcllWarning):  # shown when the sweep was planned
            table = load_dataset(jobs[0].dataset, jobs[0].data_dir, jobs[0].protocol.split)
        data_hash = content_hash(table)
        for job in jobs:
            job.method.build(job.training)  # imported first: a thread limit reaches only the libraries that are loaded
            if (data_hash, code_hash(job.method, job.engine, job.annotation)) != (job.data_hash, job.source_hash):
                raise MlcllError("its data or code changed after the sweep began; run the sweep again")
        with thread_limit(self.threads) if self.threads else nullcontext():
            if self.threads and jobs[0].method.is_trained:
                import torch

                torch.set_num_threads(self.threads)
            for record in run_jobs(jobs, table, self.store.folder):
                self.store.save(record)
