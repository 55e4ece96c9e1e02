"""One finished job, as a JSON file."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError, newer_format_error
from mlcll.metrics.formulas import METRICS
from mlcll.store.identity import chosen_in_version_1

FORMAT = "mlcll-job"
VERSION = 2
LABEL_MEAN = "label_average_precision"  # a fold's key; version 1 records lack it


@dataclass(frozen=True)
class Record:
    job_id: str
    config_id: str  # settings, data and source, without the seed
    settings_id: str  # the chosen settings alone
    task_id: str  # shared by the records that have the same rows, marks and folds at each seed
    dataset: str
    annotation: str
    method: str
    model: str
    selection: str
    seed: int
    settings: dict[str, Any]
    shape: list[int]  # rows, features, labels
    folds: list[dict[str, Any]]  # fold, lr, epoch, the metrics, label_average_precision and the scorer's findings
    chosen: dict[str, Any] = field(default_factory=dict)  # the settings that differ from their defaults
    curves: dict[str, Any] = field(default_factory=dict)  # name -> [rate][fold][epoch]
    check: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    dropped_rows: int = 0  # how many rows had none of the kept labels, or all of them


class DamagedRecordError(MlcllError):
    """The file is cut short or is no record; running its job again replaces it."""


def read_record(path: Path) -> Record:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        if content.pop("format") != FORMAT:
            raise ValueError("it is not a job record")
        version = content.pop("version")
        if version <= VERSION:
            if version == 1:
                content["chosen"] = chosen_in_version_1(content["settings"])
            names = [known.name for known in fields(Record)]
            record = Record(**{name: content[name] for name in names if name in content})
            if not record.folds or any(set(METRICS) - set(fold) for fold in record.folds):
                raise ValueError("it lacks results")
            return record
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRecordError(f"{path}: is damaged or cut short ({error})") from error
    raise newer_format_error(path, version, VERSION)
