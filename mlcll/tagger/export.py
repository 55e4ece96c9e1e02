"""One folder that holds all that a tagger needs: the model file, and a folder for each encoder."""

import dataclasses
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Set
from pathlib import Path

import numpy as np

from mlcll.core.errors import MlcllError, file_error, listed, newer_format_error, warn
from mlcll.core.files import MODEL_IN_FOLDER
from mlcll.features.steps import EmbeddingStep
from mlcll.features.text_encoder import runtime_for
from mlcll.tagger.migrations import upgrade_export_marker
from mlcll.tagger.model_file import Model, require_replaceable, save_model
from mlcll.tagger.provenance import Step, input_name

# This file marks a folder as an export. Names alone would not do, as a user's model and encoder may have the same.
_MARKER = "export.json"
_FORMAT = "mlcll-export"
_VERSION = 2
_LEFT_OVER = re.compile(r"\.\w+\.partial|\.DS_Store")


def _files_in(folder: Path) -> set[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.as_posix() for path in paths if not any(map(_LEFT_OVER.fullmatch, path.parts))}


def _exported_files(folder: Path, present: Set[str]) -> Set[str]:
    """Return the files in the folder that an earlier export wrote."""
    try:
        marker = json.loads((folder / _MARKER).read_bytes())
        if marker["format"] != _FORMAT:
            return set()
        if marker["version"] > _VERSION:
            raise newer_format_error(folder / _MARKER, marker["version"], _VERSION)
        upgrade_export_marker(marker, present)
        return {_MARKER, *marker["files"]}
    except (OSError, json.JSONDecodeError, UnicodeError, LookupError, TypeError):
        return set()


def _require_earlier_export(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise file_error(folder, "is a file; give --out a folder")
    present = _files_in(folder)
    if others := sorted(present - _exported_files(folder, present)):
        cause = f"holds files that are no part of an exported tagger ({listed(others, 3)})"
        raise file_error(folder, f"{cause}; move them, or give --out a new folder")


def _bundled(step: EmbeddingStep, folder: Path, runtime: str, precision: str) -> EmbeddingStep | None:
    """Save the step's encoder in `folder`, and return the step that reads it from there.

    Return None if the saved encoder gives other vectors than the model learned from.
    """
    if step.revision and step.source.revision != step.revision:
        _ = step.source.fingerprint  # its own test is finer than the one below
    changed = dataclasses.replace(step, runtime=runtime, precision=precision)
    changed.source.save(folder)
    changed = dataclasses.replace(changed, tuned=None)  # they are in the saved encoder now
    saved = dataclasses.replace(changed, encoder=str(folder), revision="", fingerprint=None, is_cached=False).source
    expected = step.source.fingerprint if step.fingerprint is None else step.fingerprint
    tolerance = max(saved.tolerance, step.source.tolerance)
    if saved.fingerprint.shape != expected.shape or not np.linalg.norm(saved.fingerprint - expected) < tolerance:
        shutil.rmtree(folder)
        return None
    name = input_name(step.encoder) if os.path.isdir(step.encoder) else step.encoder
    fitted_with = step.fitted_with or (name, step.revision, step.runtime, step.precision)
    return dataclasses.replace(
        changed, encoder=folder.name, revision=saved.revision, fingerprint=saved.fingerprint, fitted_with=fitted_with
    )


def _bundled_at_best_precision(step: EmbeddingStep, folder: Path, runtime: str, precision: str | None) -> EmbeddingStep:
    """Bundle the encoder. Under ONNX Runtime with no precision given, try int8 first and then float32."""
    if step.kind == "image":
        attempts = [("torch", "float32")]
    else:
        attempts = [runtime_for("", runtime, precision)]
        if runtime == "onnx" and not precision:
            attempts.insert(0, ("onnx", "int8"))
    for attempt in attempts:
        if bundled := _bundled(step, folder, *attempt):
            if attempt != attempts[0]:
                warn(f"the encoder {step.encoder!r} loses too much in int8, so it stays in float32")
            return bundled
    _, last_precision = attempts[-1]
    advice = "restore the encoder" if last_precision == "float32" else "try --precision float32"
    raise MlcllError(f"the encoder {step.encoder!r} gives other vectors than at the fit; {advice}")


def _with_encoders(model: Model, home: Path, runtime: str, precision: str | None) -> Model:
    """Save each of the model's encoders once in `home`, and return the model that reads them from there."""
    done: dict[tuple[str, str], EmbeddingStep] = {}

    def bundle(step: EmbeddingStep) -> EmbeddingStep:
        key = (step.kind, step.encoder)
        if key not in done:
            folder = home / (f"encoder{len(done) + 1}" if done else "encoder")
            done[key] = _bundled_at_best_precision(step, folder, runtime, precision)
        names = "encoder", "revision", "fingerprint", "runtime", "precision", "fitted_with", "tuned"
        return dataclasses.replace(step, **{name: getattr(done[key], name) for name in names})

    return dataclasses.replace(model, recipe=model.recipe.with_encoders(bundle))


def _describe_encoders(model: Model) -> Iterator[str]:
    """Yield a sentence on what each kind of encoder needs in order to run."""
    steps = [step for step in model.recipe.steps if isinstance(step, EmbeddingStep)]
    for kind, runtime, precision in sorted({(step.kind, step.runtime, step.precision) for step in steps}):
        if kind == "image":
            yield f"Its picture encoder runs in {precision}, and needs the images extra."
        else:
            extra = "onnx" if runtime == "onnx" else "encoder"
            yield f"Its text encoder runs in {precision}, and needs the {extra} extra."


def export_model(model: Model, folder: Path, runtime: str, precision: str | None) -> str:
    """Write the folder, and return a sentence on it. An earlier export is replaced only once the new one is whole."""
    runtime_for("", runtime, precision)  # refuses a wrong choice before anything is written
    _require_earlier_export(folder)
    require_replaceable(folder / MODEL_IN_FOLDER, model.thresholds is not None, model.certainty is not None)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # Inside the folder, which may be a mounted volume.
        with tempfile.TemporaryDirectory(".partial", ".", folder) as scratch:
            new = Path(scratch).resolve() / "new"
            new.mkdir()
            model = _with_encoders(model, new, runtime, precision)
            words = ["export", "--runtime", runtime, *(["--precision", precision] if precision else [])]
            model = model.after(Step.now(words, uses_networks=True, based_on=model.id))
            save_model(model, new / MODEL_IN_FOLDER)
            marker = {"format": _FORMAT, "version": _VERSION, "files": sorted(_files_in(new))}
            (new / _MARKER).write_text(json.dumps(marker, indent=2), encoding="utf-8")
            size = sum(path.stat().st_size for path in new.rglob("*") if path.is_file())
            for path in [path for path in folder.iterdir() if path.name != new.parent.name]:
                path.rename(new.parent / f"old {path.name}")
            for path in sorted(new.iterdir()):  # the model file comes last
                path.rename(folder / path.name)
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
    return " ".join([f"Exported to {folder} ({size / 1e6:.1f} MB).", *_describe_encoders(model)])
