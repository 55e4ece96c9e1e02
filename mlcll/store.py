"""Job records on disk: the only thing that reports read.

jobs/<job_id>.json       one finished job: a configuration and a seed
jobs/<job_id>.failed     why it did not finish
current/<settings_id>    the config_id that these settings mean since their code or data last changed
missing/<dataset>        a dataset that a sweep could not get
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from mlcll.errors import MlcllError, file_error, warn
from mlcll.files import write_csv, write_text
from mlcll.metrics.formulas import METRICS

FORMAT = "mlcll-job"
VERSION = 1


@dataclass(frozen=True)
class Record:
    job_id: str
    config_id: str  # settings, data and source, without the seed
    settings_id: str  # settings alone
    task_id: str  # equal for records that share rows, marks and folds at each seed
    dataset: str
    annotation: str
    method: str
    model: str
    selection: str
    seed: int
    settings: dict[str, Any]
    shape: list[int]  # rows, features, labels
    folds: list[dict[str, Any]]  # fold, lr, epoch and the metrics
    curves: dict[str, Any] = field(default_factory=dict)  # name -> [rate][fold][epoch]
    check: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0


class DamagedRecordError(MlcllError):
    """The file is cut short or is no record; running its job again replaces it."""


def _read(path: Path) -> Record:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        if content.pop("format") != FORMAT:
            raise ValueError("it is not a job record")
        version = content.pop("version")
        if version <= VERSION:
            record = Record(**content)
            if not record.folds or any(set(METRICS) - set(fold) for fold in record.folds):
                raise ValueError("it lacks results")
            return record
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRecordError(f"{path}: is damaged or cut short ({error})") from error
    raise file_error(path, f"has format version {version}, and this mlcll reads up to {VERSION}; upgrade mlcll")


@dataclass(frozen=True)
class Store:
    folder: Path

    def _path(self, job_id: str, ending: str = "json") -> Path:
        return self.folder / "jobs" / f"{job_id}.{ending}"

    def load(self, job_id: str) -> Record | None:
        try:
            return _read(self._path(job_id))
        except DamagedRecordError:
            return None

    def save(self, record: Record) -> None:
        content = {"format": FORMAT, "version": VERSION} | vars(record)
        write_text(self._path(record.job_id), json.dumps(content, separators=(",", ":"), allow_nan=False))
        self.clear_failure(record.job_id)

    def save_failure(self, job_id: str, cause: str, details: str = "") -> None:
        write_text(self._path(job_id, "failed"), f"{' '.join(cause.split())}\n{details}")

    def clear_failure(self, job_id: str) -> None:
        self._path(job_id, "failed").unlink(missing_ok=True)

    def failure(self, job_id: str) -> str | None:
        try:
            return self._path(job_id, "failed").read_text(encoding="utf-8").partition("\n")[0]
        except FileNotFoundError:
            return None

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Held by one process at a time, and released when that process dies."""
        (self.folder / ".locks").mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".locks" / name):
            yield

    def make_current(self, settings_id: str, config_id: str) -> None:
        write_text(self.folder / "current" / settings_id, config_id)

    def note_missing(self, dataset: str, is_missing: bool) -> None:
        path = self.folder / "missing" / quote(dataset, safe="")[:200]
        if is_missing:
            write_text(path, dataset)
        else:
            path.unlink(missing_ok=True)

    def missing_datasets(self) -> list[str]:
        return sorted(path.read_text(encoding="utf-8") for path in self.folder.glob("missing/[!.]*"))

    def records(self) -> list[Record]:
        """Every current record in this folder and below it, once, in a fixed order."""
        found = {}
        for path in sorted(self.folder.rglob("jobs/*.json")):
            try:
                record = _read(path)
            except DamagedRecordError as error:
                warn(f"{error}; it is left out until its job is run again")
                continue
            pointer = path.parent.parent / "current" / record.settings_id
            if not pointer.is_file() or pointer.read_text(encoding="utf-8") == record.config_id:
                found[record.job_id] = record
        return sorted(found.values(), key=lambda r: (r.dataset, r.annotation, r.method, r.config_id, r.seed))

    def write_results(self) -> None:
        own = ("config_id", "dataset", "annotation", "method", "model", "seed")
        with self.lock("results"):
            rows: list[list[object]] = [[*own, "fold", "lr", "selection", *METRICS, "epoch", "format_version"]]
            for record in self.records():
                head = [getattr(record, name) for name in own]
                for fold in record.folds:
                    metrics = [fold[name] for name in METRICS]
                    rows.append([*head, fold["fold"], fold["lr"], record.selection, *metrics, fold["epoch"], VERSION])
            write_csv(self.folder / "results.csv", rows)
