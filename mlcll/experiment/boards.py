"""TensorBoard runs: one a job, named by its settings, with the same tags so that they overlay."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import compress
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from mlcll.experiment.job import Job
from mlcll.metrics.formulas import METRICS
from mlcll.store.identity import digest, dotted
from mlcll.store.record import LABEL_MEAN

_LONGEST_NAME = 150  # file systems allow 255 bytes
_NAMED_APART = ("dataset.name", "method.name", "method.training.rates", "method.selection", "annotation.kind")


def _short(key: str) -> str:
    return re.sub(r"^method\.(training\.)?|\.name$", "", key)


def run_name(job: Job) -> str:
    """The dataset, the method and the seed, and then each setting that is not at its default."""
    is_oracle = job.method.is_oracle or (job.method.is_trained and job.protocol.selection == "oracle")
    rates = job.training.rates if "method.training.rates" in job.chosen else ()
    parts = [job.dataset["name"], job.method.name, "oracle" * is_oracle, "_".join(f"lr{rate:g}" for rate in rates)]
    others = {key: value for key, value in job.without_tuned(job.chosen).items() if key not in _NAMED_APART}
    if job.annotation.kind not in ("marks", job.annotation.name):
        others["annotation.kind"] = job.annotation.kind
    parts += [f"seed{job.seed}", *(f"{_short(key)}={value}" for key, value in others.items())]
    name = re.sub(r"[^\w.=-]+", "_", "-".join(filter(None, parts))).strip("._")
    encoded = name.encode()
    return (
        name
        if len(encoded) <= _LONGEST_NAME
        else f"{encoded[:_LONGEST_NAME].decode(errors='ignore')}-{digest(name)[:6]}"
    )


def hyper_parameters(job: Job, folds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A setting that was chosen in each fold has its commonest value."""
    settings = job.without_tuned(dotted({key: value for key, value in job.settings.items() if key != "dataset"}))
    settings |= {name: mode(fold["tuned"][name] for fold in folds) for name in folds[0].get("tuned", ())}
    own = {_short(key): value for key, value in settings.items() if key not in ("method._target_", "method.name")}
    if rates := own.pop("rates", None):
        own["lr"] = rates[0] if len(rates) == 1 else rates
    given = {"dataset": job.dataset["name"], "method": job.method.name, "seed": job.seed} | own
    return {key: value if isinstance(value, int | float | str) else json.dumps(value) for key, value in given.items()}


class Boards(ExitStack):
    """Writes an epoch as one event: a call per scalar would cost more than the training."""

    def __init__(self, folder: Path, job: Job, names: Sequence[str]) -> None:
        super().__init__()
        self._job = job
        self._run = folder / "tensorboard" / run_name(job)
        self._names = names
        self._writers: dict[Path, Any] = {}

    def _add(self, run: Path, step: int, tags: Sequence[str] = (), values: Sequence[float] = (), **more: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        if run not in self._writers:
            run.mkdir(parents=True, exist_ok=True)
            # A fixed file name: a job that is run again replaces its curves.
            self._writers[run] = RecordWriter(self.enter_context(open(run / "events.out.tfevents.mlcll", "wb")))  # noqa: SIM115
            self._writers[run].write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        event = Event(wall_time=time.time(), step=step, **more)
        for tag, value in zip(tags, values, strict=True):
            event.summary.value.add(tag=tag, simple_value=value)
        self._writers[run].write(event.SerializeToString())

    def write(self, rate: int | None, epochs: np.ndarray, values: np.ndarray, names: Sequence[str] = ()) -> None:
        """`values` is (name, fold, epoch). Each of several rates has a run inside the job's own, which `None` names."""
        rates = self._job.training.rates
        run = self._run if rate is None or len(rates) == 1 else self._run / f"lr{rates[rate]:g}"
        points = np.concatenate([values.mean(1), values.std(1, ddof=min(1, values.shape[1] - 1))])
        tags = [f"{kind}/{name}" for kind in ("mean", "std_over_folds") for name in names or self._names]
        is_shown = ~(np.isnan(points) & np.char.endswith(tags, LABEL_MEAN)[:, None])  # which not every epoch has
        for epoch, point, flags in zip(epochs.tolist(), points.T.tolist(), is_shown.T.tolist(), strict=True):
            self._add(run, epoch + 1, list(compress(tags, flags)), list(compress(point, flags)))
        self._writers[run].flush()

    def finish(self, folds: Sequence[dict[str, Any]]) -> None:
        """The job's row in the HPARAMS tab: its settings, and its results under `final/`."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        self._add(self._run, 0, summary=hparams_pb(hyper_parameters(self._job, folds), trial_id=self._run.name))
        results = {
            name: [fold[name] for fold in folds if fold.get(name) is not None] for name in (*METRICS, LABEL_MEAN)
        }
        means = {f"final/{name}": float(np.mean(values)) for name, values in results.items() if values}
        self._add(self._run, self._job.training.epochs, list(means), list(means.values()))
