"""An output folder.

jobs/<job_id>.json       one finished job: a configuration and a seed
jobs/<job_id>.failed     why it did not finish
current/<settings_id>    the config_id that these settings mean since their code or data last changed
weights/<job_id>/        each fold's final model
checkpoints/<job_id>/    a folder for each fit of the Lightning engine
missing/<dataset>        a dataset that a sweep could not get
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from mlcll.core.errors import file_error, warn
from mlcll.core.files import write_csv, write_text
from mlcll.metrics.formulas import METRICS
from mlcll.store.claims import is_our_config, signed
from mlcll.store.identity import Identity
from mlcll.store.record import FORMAT, LABEL_MEAN, VERSION, DamagedRecordError, Record, read_record

_RESULTS_VERSION = 1
_COLUMNS = (
    *("config_id", "dataset", "annotation", "method", "model", "seed", "fold", "lr", "selection"),
    *(*METRICS, "epoch", "format_version"),
)
_ALL_COLUMNS = (*_COLUMNS, "settings", LABEL_MEAN)
_LONGEST_HEADER = 1000
_NOT_OURS = "was not written by mlcll, or has been edited, and would be replaced; move it, or choose another output_dir"


@dataclass(frozen=True)
class Store:
    folder: Path

    def _path(self, job_id: str, ending: str = "json") -> Path:
        return self.folder / "jobs" / f"{job_id}.{ending}"

    def weights(self, job_id: str) -> Path:
        return self.folder / "weights" / job_id

    def checkpoints(self, job_id: str) -> Path:
        return self.folder.resolve() / "checkpoints" / job_id

    def require_writable(self, inputs: Iterable[Path] = ()) -> None:
        """Refuse a folder in which a run would replace one of its inputs, or a file that it did not write."""
        results = self.folder / "results.csv"
        config = self.folder / "config.yaml"
        written = [path for path in (results, config, *self.folder.glob("report/*")) if path.exists()]
        for path in inputs:
            if path.exists() and any(map(path.samefile, written)):
                raise file_error(path, "is the dataset, and the results would replace it; choose another output_dir")
        self._require_our_results()
        if config.exists() and not is_our_config(config):
            raise file_error(config, _NOT_OURS)

    def _require_our_results(self) -> None:
        path = self.folder / "results.csv"
        if path.exists():
            with open(path, encoding="utf-8", errors="replace") as file:
                header = tuple(file.readline(_LONGEST_HEADER).rstrip("\n").split(","))
            if header not in (_COLUMNS, _ALL_COLUMNS):
                raise file_error(path, _NOT_OURS)

    def write_config(self, text: str) -> None:
        write_text(self.folder / "config.yaml", signed(text))

    def load(self, job_id: str) -> Record | None:
        try:
            return read_record(self._path(job_id))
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
        """Return why the job failed, or None if no failure is stored."""
        try:
            return self._path(job_id, "failed").read_text(encoding="utf-8").partition("\n")[0]
        except FileNotFoundError:
            return None

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Hold a lock that only one process can have at a time. It is released if that process dies."""
        (self.folder / ".locks").mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".locks" / name):
            yield

    def make_current(self, identities: Iterable[Identity]) -> None:
        """Note which configuration each identity's settings now stand for, so that outdated records are left out."""
        stored = [record for path in self.folder.glob("jobs/*.json") if (record := self.load(path.stem))]
        distinct = {identity.settings_id: identity for identity in identities}
        for identity in distinct.values():
            ids_in_version_1 = {record.settings_id for record in stored if identity.replaces(record)}
            for settings_id in {identity.settings_id, *ids_in_version_1}:
                write_text(self.folder / "current" / settings_id, identity.config_id)

    def note_missing(self, dataset: str, is_missing: bool) -> None:
        path = self.folder / "missing" / quote(dataset, safe="")[:200]
        if is_missing:
            write_text(path, dataset)
        else:
            path.unlink(missing_ok=True)

    def missing_datasets(self) -> list[str]:
        return sorted(path.read_text(encoding="utf-8") for path in self.folder.glob("missing/[!.]*"))

    def records(self) -> list[Record]:
        """Return every current record in this folder and below it, once each, in a fixed order."""
        by_job = {}
        for path in sorted(self.folder.rglob("jobs/*.json")):
            try:
                record = read_record(path)
            except DamagedRecordError as error:
                warn(f"{error}; it is left out until its job is run again")
                continue
            pointer = path.parent.parent / "current" / record.settings_id
            if not pointer.is_file() or pointer.read_text(encoding="utf-8") == record.config_id:
                by_job[record.job_id] = record
        return sorted(by_job.values(), key=attrgetter("dataset", "annotation", "method", "config_id", "seed"))

    def write_results(self) -> None:
        """Write results.csv, with a row for each fold of each current record."""
        with self.lock("results"):
            self._require_our_results()
            records = self.records()
            rows = [_result_row(record, fold) for record in records for fold in record.folds]
            # A folder of version 1 records keeps the columns that it was written with.
            is_old = not any(LABEL_MEAN in fold for record in records for fold in record.folds)
            columns = _COLUMNS if is_old else _ALL_COLUMNS
            write_csv(self.folder / "results.csv", [columns, *([row.get(name) for name in columns] for row in rows)])


def _result_row(record: Record, fold: dict[str, Any]) -> dict[str, Any]:
    chosen = " ".join(f"{key}={value}" for key, value in record.chosen.items() if not key.endswith(".name"))
    return vars(record) | fold | {"format_version": _RESULTS_VERSION, "settings": chosen}
