"""What Hydra's launchers need to serve a sweep well."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

_GPUS = "CUDA_VISIBLE_DEVICES"
_SECONDS_BETWEEN_LOOKS = 60  # at most, at Slurm's queue
_MINUTES_IN_A_YEAR = 525_600


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    usual = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, usual)


def _unless_set(value: Any, *others: Any) -> Any:
    return value if all(other is None for other in others) else None


OmegaConf.register_new_resolver("unless_set", _unless_set, replace=True)


def threads_per_job(launcher: Mapping[str, Any], n_jobs: int, cores: int) -> int | None:
    """Each job's share of the cores, or None where a job has the machine to itself."""
    target = launcher["_target_"]
    if "Slurm" in target:
        return launcher.get("cpus_per_task") or 1
    if "Joblib" in target:
        workers = launcher["n_jobs"] if launcher["n_jobs"] > 0 else cores + 1 + launcher["n_jobs"]
        return max(1, cores // max(1, min(workers, n_jobs)))
    # submitit_local starts every job at once.
    return max(1, cores // n_jobs) if "submitit" in target else None


def without_time_limit(arguments: Sequence[str]) -> list[str]:
    """submitit_local ends a job after an hour. This setting comes first, so a user's own still counts."""
    is_local = "hydra/launcher=submitit_local" in arguments
    return [*[f"hydra.launcher.timeout_min={_MINUTES_IN_A_YEAR}"] * is_local, *arguments]


def with_our_gpus(task: Callable[[DictConfig], Any]) -> Callable[[DictConfig], Any]:
    """submitit_local hides every GPU from a job that asks for none. This shows it the ones that we see."""
    visible = os.environ.get(_GPUS)

    def run(config: DictConfig) -> Any:
        if os.environ.get("SUBMITIT_EXECUTOR") == "local" and HydraConfig.get().launcher.get("gpus_per_node") is None:
            os.environ.pop(_GPUS, None)
            os.environ.update({} if visible is None else {_GPUS: visible})
        return task(config)

    run.__module__ = task.__module__  # Hydra names the job after it
    return run


def _queue_watcher() -> Any:
    """submitit asks sacct, and so waits for ever for a cancelled job where a cluster keeps no accounts."""
    from submitit.slurm.slurm import SlurmInfoWatcher

    class QueueWatcher(SlurmInfoWatcher):
        def _make_command(self) -> list[str]:
            return ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]

        def read_info(self, string: bytes | str) -> dict[str, dict[str, str]]:
            ended = {job: {"State": "ENDED"} for job in self._info_dict}
            return ended | {job: {"State": "RUNNING"} for job in os.fsdecode(string).split()}

    return QueueWatcher(delay_s=_SECONDS_BETWEEN_LOOKS)


@contextmanager
def waiting_for_all(is_multirun: bool) -> Iterator[None]:
    """Hydra's submitit launcher gives up at the first job that was killed. This waits for the others too."""
    if not is_multirun or not find_spec("submitit"):
        yield
        return
    import submitit

    submitted = []
    submit = submitit.Executor.map_array

    def noting(*arguments: Any) -> Any:
        jobs = submit(*arguments)
        submitted.extend(jobs)
        return jobs

    with replaced(submitit.Executor, "map_array", noting), replaced(submitit.SlurmJob, "watcher", _queue_watcher()):
        try:
            yield
        except Exception:
            for job in submitted:
                job.wait()
            raise
