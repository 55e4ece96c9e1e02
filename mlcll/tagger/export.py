"""One folder that holds all that a tagger needs: the model file, and a folder for each encoder."""

import dataclasses
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np

from mlcll.core.errors import MlcllError, file_error, warn
from mlcll.core.files import MODEL_IN_FOLDER
from mlcll.features.recipe import EmbeddingStep
from mlcll.features.text_encoder import runtime_for
from mlcll.tagger.model_file import Model, save_model

# Names alone prove nothing: a user's own model and encoder may be called the same.
_MARKER, _MARKER_TEXT = "export.json", '{"format": "mlcll-export", "version": 1}\n'
_OWN_FILE = re.compile(rf"{re.escape(MODEL_IN_FOLDER)}|{re.escape(_MARKER)}|encoder\d*")
_LEFT_OVER = re.compile(r"\.\w+\.partial|\.DS_Store")


def _require_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise file_error(folder, "is a file; give --out a folder")
    names = [name for name in (os.listdir(folder) if folder.exists() else []) if not _LEFT_OVER.fullmatch(name)]
    if names and not (_MARKER in names and all(map(_OWN_FILE.fullmatch, names))):
        raise file_error(folder, "holds files that are no part of an exported tagger; give --out a new folder")


def _bundled(step: EmbeddingStep, folder: Path, runtime: str, precision: str) -> EmbeddingStep | None:
    """The step with its encoder saved in `folder`. None if that gives other vectors than the model learned from."""
    if step.revision and step.source.revision != step.revision:
        _ = step.source.fingerprint  # its own test is finer than the one below
    changed = dataclasses.replace(step, runtime=runtime, precision=precision)
    changed.source.save(folder)
    saved = dataclasses.replace(changed, encoder=str(folder), revision="", fingerprint=None, is_cached=False).source
    expected = step.source.fingerprint if step.fingerprint is None else step.fingerprint
    tolerance = max(saved.tolerance, step.source.tolerance)
    if saved.fingerprint.shape != expected.shape or not np.linalg.norm(saved.fingerprint - expected) < tolerance:
        shutil.rmtree(folder)
        return None
    fitted_with = step.fitted_with or (step.encoder, step.revision, step.runtime, step.precision)
    return dataclasses.replace(
        changed, encoder=folder.name, revision=saved.revision, fingerprint=saved.fingerprint, fitted_with=fitted_with
    )


def _with_encoders(model: Model, home: Path, runtime: str, precision: str | None) -> Model:
    done: dict[tuple[str, str], EmbeddingStep] = {}

    def bundle(step: EmbeddingStep) -> EmbeddingStep:
        if (key := (step.kind, step.encoder)) not in done:
            options = [("torch", "float32")] if step.kind == "image" else [runtime_for("", runtime, precision)]
            if step.kind != "image" and runtime == "onnx" and not precision:
                options.insert(0, ("onnx", "int8"))
            folder = home / f"encoder{len(done) + 1 if done else ''}"
            if not (first := next(filter(None, (_bundled(step, folder, *own) for own in options)), None)):
                advice = "restore the encoder" if options[-1][1] == "float32" else "try --precision float32"
                raise MlcllError(f"the encoder {step.encoder!r} gives other vectors than at the fit; {advice}")
            if first.precision != options[0][1]:
                warn(f"the encoder {step.encoder!r} loses too much in int8, so it stays in float32")
            done[key] = first
        names = "encoder", "revision", "fingerprint", "runtime", "precision", "fitted_with"
        return dataclasses.replace(step, **{name: getattr(done[key], name) for name in names})

    return dataclasses.replace(model, recipe=model.recipe.with_encoders(bundle))


def export_model(model: Model, folder: Path, runtime: str, precision: str | None) -> str:
    """An earlier export is replaced only once the new one is whole. Returns a sentence on what was written."""
    runtime_for("", runtime, precision)
    _require_replaceable(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # Inside the folder, which may be a mounted volume.
        with tempfile.TemporaryDirectory(".partial", ".", folder) as scratch:
            (new := Path(scratch).resolve() / "new").mkdir()
            save_model(model := _with_encoders(model, new, runtime, precision), new / MODEL_IN_FOLDER)
            (new / _MARKER).write_text(_MARKER_TEXT, encoding="utf-8")
            size = sum(path.stat().st_size for path in new.rglob("*") if path.is_file())
            for path in [path for path in folder.iterdir() if path.name != new.parent.name]:
                path.rename(new.parent / f"old {path.name}")
            for path in sorted(new.iterdir()):  # the model file comes last
                path.rename(folder / path.name)
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
    runners = {(own.kind, own.runtime, own.precision) for own in model.recipe.steps if isinstance(own, EmbeddingStep)}
    needs = [
        f" Its {'picture' if kind == 'image' else 'text'} encoder runs in {precision}, and needs the "
        f"{'images' if kind == 'image' else 'onnx' if runtime == 'onnx' else 'encoder'} extra."
        for kind, runtime, precision in sorted(runners)
    ]
    return f"Exported to {folder} ({size / 1e6:.1f} MB).{''.join(needs)}"
