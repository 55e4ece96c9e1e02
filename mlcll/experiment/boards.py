"""TensorBoard runs: one per dataset, method, rate and seed, all with the same tags, so they overlay."""

import re
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.experiment.job import Job


class Boards(ExitStack):
    """Writes an epoch as one event: a call per scalar would cost more than the training."""

    def __init__(self, folder: Path, job: Job, names: Sequence[str]) -> None:
        super().__init__()
        self._folder, self._job, self._names = folder, job, names
        self._writers: dict[int, Any] = {}

    def _open(self, rate: int) -> Any:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        job = self._job
        oracle = "-oracle" if job.method.is_oracle or job.protocol.selection == "oracle" else ""
        lr = f"-lr{job.training.rates[rate]:g}" if job.method.is_trained else ""
        name = f"{job.dataset['name']}-{job.method.name}{oracle}{lr}-seed{job.seed}"
        run = self._folder / "tensorboard" / (re.sub(r"[^\w.-]", "_", name)[-150:] + "-" + job.config_id[:6])
        run.mkdir(parents=True, exist_ok=True)
        # A fixed file name: a job that is run again replaces its curves.
        writer = RecordWriter(self.enter_context(open(run / "events.out.tfevents.mlcll", "wb")))  # noqa: SIM115
        writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        return writer

    def write(self, rate: int, epoch: int, values: np.ndarray) -> None:
        """`values` is (name, fold)."""
        from tensorboard.compat.proto.event_pb2 import Event

        if rate not in self._writers:
            self._writers[rate] = self._open(rate)
        event = Event(wall_time=time.time(), step=epoch + 1)
        for name, folds in zip(self._names, values, strict=True):
            event.summary.value.add(tag=f"mean/{name}", simple_value=folds.mean())
            event.summary.value.add(tag=f"std_over_folds/{name}", simple_value=folds.std(ddof=min(1, len(folds) - 1)))
        self._writers[rate].write(event.SerializeToString())
        self._writers[rate].flush()
