"""The record of how a model was made. It holds no row, no key, and of a path only the file's name."""

import dataclasses
import hashlib
import os
import platform
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from mlcll import __version__
from mlcll.core.evidence import Evidence
from mlcll.core.storable import Storable
from mlcll.tagger.options import FitOptions
from mlcll.validation.check import Check
from mlcll.validation.estimate import Estimate

_LIBRARIES = "numpy", "scipy"
_NETWORK_LIBRARIES = "torch", "transformers", "sentence_transformers", "onnxruntime"
_FILE_OPTIONS = "answers", "feedback", "guesses", "label_file"
_FOLDER_OPTIONS = "encoder", "image_encoder"
_DATA_FRAME = "(DataFrame)"


@dataclass(frozen=True)
class Input(Storable, tag="input"):
    role: str  # "table", or the flag that named it
    name: str
    sha256: str  # of a file's bytes, of a folder's files' hashes, or of a DataFrame as CSV. It is empty for a pipe


@dataclass(frozen=True)
class Step(Storable, tag="step"):
    """One command that made or changed a model."""

    command: str
    date: str  # in UTC
    versions: tuple[tuple[str, str], ...]
    inputs: tuple[Input, ...] = ()
    based_on: str = ""  # the id of the model that it started from, if that was read from a file
    findings: tuple[str, ...] = ()  # sentences on how good the model is

    @classmethod
    def now(cls, words: Sequence[str], uses_networks: bool = False, **details: Any) -> "Step":
        names = (*_LIBRARIES, *_NETWORK_LIBRARIES) if uses_networks else _LIBRARIES
        libraries = [(name, str(sys.modules[name].__version__)) for name in names if sys.modules.get(name)]
        versions = ("mlcll", __version__), ("python", platform.python_version()), *libraries
        return cls(shlex.join(["mlcll", *words]), datetime.now(UTC).date().isoformat(), versions, **details)


@dataclass(frozen=True)
class Provenance(Storable, tag="provenance"):
    """How a model was fitted, and what was done to it afterwards."""

    fit: Step
    seed: int
    settings: tuple[tuple[str, str], ...]  # of the method, as given in Python
    evidence: tuple[tuple[str, int], ...]  # counts, by kind
    check: tuple[tuple[str, Any], ...]  # the fields of a `Check`, if there was one
    estimate: tuple[tuple[str, tuple[float, float, float]], ...]  # precision, recall and F1, with their intervals
    later_steps: tuple[Step, ...] = ()

    @classmethod
    def of(
        cls,
        fit: Step,
        seed: int,
        settings: Mapping[str, Any],
        evidence: Evidence,
        check: Check | None,
        estimate: Estimate | None,
        tuning_lines: Sequence[str],
    ) -> "Provenance":
        findings = [check.describe()] if check else []
        intervals = {}
        if estimate:
            findings.append(estimate.figures)
            intervals = {"precision": estimate.precision, "recall": estimate.recall, "f1": estimate.f1}
        return cls(
            dataclasses.replace(fit, findings=(*findings, *tuning_lines)),
            int(seed),
            _recorded_settings(settings),
            _evidence_counts(evidence),
            tuple((dataclasses.asdict(check) | {"beats_floor": check.beats_floor}).items()) if check else (),
            tuple(intervals.items()),
        )

    def followed_by(self, step: Step) -> "Provenance":
        return dataclasses.replace(self, later_steps=(*self.later_steps, step))


def _is_table(value: Any) -> bool:
    return hasattr(value, "itertuples")


def input_name(value: Any) -> str:
    return _DATA_FRAME if _is_table(value) else Path(value).name or str(value)


def _file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hashed_input(role: str, value: Any) -> Input:
    if _is_table(value):
        digest = hashlib.sha256(value.to_csv().encode(errors="replace")).hexdigest()
    elif os.path.isfile(value):
        digest = _file_digest(value)
    elif os.path.isdir(value):  # of Parquet files
        parts = (_file_digest(path) for path in sorted(Path(value).rglob("*")) if path.is_file())
        digest = hashlib.sha256("".join(parts).encode()).hexdigest()
    else:
        digest = ""
    return Input(role, input_name(value), digest)


def _without_folder(value: Any) -> str:
    """Return the name alone if the value is a local path. A column or a model on a hub may have a slash too."""
    return input_name(value) if _is_table(value) or os.path.exists(value) or os.path.isabs(value) else str(value)


def _given_options(options: FitOptions) -> Iterator[tuple[str, list[Any]]]:
    """Yield each option that differs from its default, with its values. A switch has none."""
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        values = value if isinstance(value, list) else [value]
        if value is True:
            yield field.name, []
        elif values and (_is_table(values[0]) or values[0] not in (field.default, None, "")):
            yield field.name, values


def learning_flags(method: str, seed: int, check: bool, cardinality: float | None, tune: bool) -> list[str]:
    """Return those of the flags of `fit` for learning that differ from their defaults."""
    values = {"--method": "" if method == "auto" else method, "--cardinality": cardinality, "--seed": seed}
    switches = {"--tune": tune, "--no-check": not check}
    words = [word for flag, value in values.items() if value for word in (flag, str(value))]
    return words + [flag for flag, is_on in switches.items() if is_on]


def fit_step(tables: Sequence[Any], options: FitOptions, flags: Sequence[str]) -> Step:
    """Return the `mlcll fit` that these arguments amount to, whether they came from flags, a project or Python."""
    words = ["fit", *map(input_name, tables)]
    inputs = [hashed_input("table", table) for table in tables]
    for name, values in _given_options(options):
        may_be_paths = name in (*_FILE_OPTIONS, *_FOLDER_OPTIONS)
        words += [f"--{name.replace('_', '-')}", *map(_without_folder if may_be_paths else str, values)]
        if name in _FILE_OPTIONS:
            files = [value for value in values if name != "guesses" or _is_table(value) or os.path.exists(value)]
            inputs += [hashed_input(name, file) for file in files]
    return Step.now([*words, *flags], bool(options.encoder or options.image), inputs=tuple(inputs))


def _recorded_settings(settings: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """Return a method's settings as text. Of anything but plain values, only the type is kept."""

    def text(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(text, value))}]"
        if isinstance(value, str | Path):
            return _without_folder(value)
        return str(value) if value is None or np.isscalar(value) else f"({type(value).__name__})"

    return tuple((name, text(value)) for name, value in settings.items())


def _evidence_counts(evidence: Evidence) -> tuple[tuple[str, int], ...]:
    counts = {
        "rows": evidence.shape[0],
        "marks": evidence.marks.nnz,
        "named_labels": evidence.named.nnz,
        "audited_rows": evidence.audited.sum(),
        "yes_answers": evidence.yes.sum(),
        "no_answers": evidence.no.sum(),
        "feedback_rows": sum(len(edits.rows) for edits in evidence.edits if edits.is_feedback),
        "guessed_rows": sum(len(guesses.rows) for guesses in evidence.guesses),
    }
    return tuple((name, int(count)) for name, count in counts.items())
