"""TensorBoard output. Each job has a run named after its settings, and all use the same tags, so curves overlay."""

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
# A run's name gives these in short form, and every other setting as key=value.
_SHOWN_WITHOUT_KEY = ("dataset.name", "method.name", "method.training.rates", "method.selection", "annotation.kind")


def _short_key(key: str) -> str:
    return re.sub(r"^method\.(training\.)?|\.name$", "", key)


def run_name(job: Job) -> str:
    """Return a name made of the dataset, the method, the seed, and each setting that is not at its default."""
    parts = [job.dataset["name"], job.method.name]
    if job.method.is_oracle or (job.method.is_trained and job.protocol.selection == "oracle"):
        parts.append("oracle")
    if "method.training.rates" in job.chosen:
        parts.append("_".join(f"lr{rate:g}" for rate in job.training.rates))
    parts.append(f"seed{job.seed}")
    others = {key: value for key, value in job.without_tuned(job.chosen).items() if key not in _SHOWN_WITHOUT_KEY}
    if job.annotation.kind not in ("marks", job.annotation.name):
        others["annotation.kind"] = job.annotation.kind
    parts += [f"{_short_key(key)}={value}" for key, value in others.items()]
    name = re.sub(r"[^\w.=-]+", "_", "-".join(filter(None, parts))).strip("._")
    encoded = name.encode()
    if len(encoded) <= _LONGEST_NAME:
        return name
    return f"{encoded[:_LONGEST_NAME].decode(errors='ignore')}-{digest(name)[:6]}"


def hyper_parameters(job: Job, folds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the job's settings as flat values for a logger. One that the folds tuned shows its commonest value."""
    settings = job.without_tuned(dotted({key: value for key, value in job.settings.items() if key != "dataset"}))
    settings |= {name: mode(fold["tuned"][name] for fold in folds) for name in folds[0].get("tuned", ())}
    shown = {"dataset": job.dataset["name"], "method": job.method.name, "seed": job.seed}
    shown |= {
        _short_key(key): value for key, value in settings.items() if key not in ("method._target_", "method.name")
    }
    if rates := shown.pop("rates", None):
        shown["lr"] = rates[0] if len(rates) == 1 else rates
    return {key: value if isinstance(value, int | float | str) else json.dumps(value) for key, value in shown.items()}


class Boards(ExitStack):
    """Writes one job's TensorBoard files.

    All the scalars of an epoch go into one event, because an event for each would take longer than the training.
    """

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
        """Write the mean and the standard deviation over folds of `values`, which is (name, fold, epoch).

        `rate` is the index of a learning rate. If the job has several, each gets a run inside the job's run.
        With `None`, the values go to the job's run itself.
        """
        rates = self._job.training.rates
        run = self._run if rate is None or len(rates) == 1 else self._run / f"lr{rates[rate]:g}"
        points = np.concatenate([values.mean(1), values.std(1, ddof=min(1, values.shape[1] - 1))])
        tags = [f"{kind}/{name}" for kind in ("mean", "std_over_folds") for name in names or self._names]
        # LABEL_MEAN is not measured in every epoch, so its NaN is a gap and not a sign of divergence.
        is_shown = ~(np.isnan(points) & np.char.endswith(tags, LABEL_MEAN)[:, None])
        for epoch, point, flags in zip(epochs.tolist(), points.T.tolist(), is_shown.T.tolist(), strict=True):
            self._add(run, epoch + 1, list(compress(tags, flags)), list(compress(point, flags)))
        self._writers[run].flush()

    def finish(self, folds: Sequence[dict[str, Any]]) -> None:
        """Write the job's row in the HPARAMS tab: its settings, and its results under `final/`."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        self._add(self._run, 0, summary=hparams_pb(hyper_parameters(self._job, folds), trial_id=self._run.name))
        results = {
            name: [fold[name] for fold in folds if fold.get(name) is not None] for name in (*METRICS, LABEL_MEAN)
        }
        means = {f"final/{name}": float(np.mean(values)) for name, values in results.items() if values}
        self._add(self._run, self._job.training.epochs, list(means), list(means.values()))
