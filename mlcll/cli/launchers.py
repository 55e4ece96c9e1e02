"""Adjustments to Hydra's launchers: each job's threads, time limit and GPUs, and waiting for every job."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

_GPUS = "CUDA_VISIBLE_DEVICES"
_SECONDS_BETWEEN_POLLS = 60  # the longest wait between two looks at Slurm's queue
_MINUTES_IN_A_YEAR = 525_600


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Replace an attribute for the length of the block."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _unless_set(value: Any, *others: Any) -> Any:
    """Return `value`, or None if any of the others is set. conf/hydra/launcher/slurm.yaml uses this resolver."""
    return value if all(other is None for other in others) else None


OmegaConf.register_new_resolver("unless_set", _unless_set, replace=True)


def threads_per_job(launcher: Mapping[str, Any], n_jobs: int, cores: int) -> int | None:
    """Return each job's share of the cores, or None if a job has the machine to itself."""
    target = launcher["_target_"]
    if "Slurm" in target:
        return launcher.get("cpus_per_task") or 1
    if "Joblib" in target:
        workers = launcher["n_jobs"] if launcher["n_jobs"] > 0 else cores + 1 + launcher["n_jobs"]
        return max(1, cores // max(1, min(workers, n_jobs)))
    # submitit_local starts every job at once.
    return max(1, cores // n_jobs) if "submitit" in target else None


def without_time_limit(arguments: Sequence[str]) -> list[str]:
    """Lift submitit_local's limit of an hour a job. The setting comes first, so that the user's overrules it."""
    if "hydra/launcher=submitit_local" in arguments:
        return [f"hydra.launcher.timeout_min={_MINUTES_IN_A_YEAR}", *arguments]
    return list(arguments)


def with_our_gpus(task: Callable[[DictConfig], Any]) -> Callable[[DictConfig], Any]:
    """Wrap a task so that it sees this process's GPUs. submitit_local hides them all from a job that asks for none."""
    visible = os.environ.get(_GPUS)

    def run(config: DictConfig) -> Any:
        if os.environ.get("SUBMITIT_EXECUTOR") == "local" and HydraConfig.get().launcher.get("gpus_per_node") is None:
            if visible is None:
                os.environ.pop(_GPUS, None)
            else:
                os.environ[_GPUS] = visible
        return task(config)

    run.__module__ = task.__module__  # Hydra names the job after it
    return run


def _queue_watcher() -> Any:
    """Return a watcher that asks squeue which jobs are still there.

    submitit's asks sacct, and so waits for ever for a cancelled job on a cluster that keeps no accounts.
    """
    from submitit.slurm.slurm import SlurmInfoWatcher

    class QueueWatcher(SlurmInfoWatcher):
        def _make_command(self) -> list[str]:
            return ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]

        def read_info(self, string: bytes | str) -> dict[str, dict[str, str]]:
            ended = {job: {"State": "ENDED"} for job in self._info_dict}
            return ended | {job: {"State": "RUNNING"} for job in os.fsdecode(string).split()}

    return QueueWatcher(delay_s=_SECONDS_BETWEEN_POLLS)


@contextmanager
def waiting_for_all(is_multirun: bool) -> Iterator[None]:
    """Hydra's submitit launcher gives up at the first job that was killed. This waits for the others too."""
    if not is_multirun or not find_spec("submitit"):
        yield
        return
    import submitit

    submitted = []
    submit = submitit.Executor.map_array

    def submit_and_remember(*arguments: Any) -> Any:
        jobs = submit(*arguments)
        submitted.extend(jobs)
        return jobs

    with (
        replaced(submitit.Executor, "map_array", submit_and_remember),
        replaced(submitit.SlurmJob, "watcher", _queue_watcher()),
    ):
        try:
            yield
        except Exception:
            for job in submitted:
                job.wait()
            raise
