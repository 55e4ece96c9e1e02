"""Getting a text model as an ONNX folder. It is made once, in the cache."""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mlcll.core.cache import cache_dir
from mlcll.core.errors import MlcllError
from mlcll.features.encoder import downloaded_revision, folder_revision
from mlcll.features.onnx_export import export_from_torch
from mlcll.features.onnx_folder import GRAPH, Layout, import_onnx_runtime, is_onnx_folder
from mlcll.features.onnx_int8 import quantise
from mlcll.features.onnx_published import copy_published, fetcher
from mlcll.features.onnx_texts import OnnxTexts
from mlcll.features.text_model import PROBE_TEXT
from mlcll.features.tuned_weights import TunedWeights
from mlcll.features.vector_cache import content_key

_CACHE_FOLDER = "onnx-v2"  # folders in onnx-v1 may have the wrong pooling


def onnx_folder(name: str, commit: str | None, precision: str, tuned: TunedWeights | None = None) -> Path:
    """Return the model as an ONNX folder of this precision.

    Unless the model is such a folder already, one is made in the cache from its published ONNX files or from torch.
    With `tuned` weights it always comes from torch.
    """
    if is_onnx_folder(Path(name)):
        if (stored := Layout.read(Path(name)).precision) == precision:
            return Path(name)
        if stored == "int8":
            raise MlcllError(f"the encoder {name!r} holds its weights in int8 alone; start from the original model")
    import_onnx_runtime()  # so that a missing package is reported before any download
    is_folder = os.path.isdir(name)
    fetch = None
    if not (is_folder or commit):
        fetch = fetcher(name, None)
        commit = downloaded_revision(name, os.environ.get("SENTENCE_TRANSFORMERS_HOME"))
    identity = folder_revision(Path(name)) if is_folder else f"{name} {commit}"
    if tuned:
        identity += f" {tuned.digest}"
    kept = cache_dir() / _CACHE_FOLDER / content_key(f"{identity} {precision}".encode()).hex()
    if is_onnx_folder(kept):
        return kept
    kept.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        if is_onnx_folder(Path(name)):
            shutil.copytree(name, new, dirs_exist_ok=True)
        elif tuned or not copy_published(fetch or fetcher(name, commit or None), precision, new):
            export_from_torch(name, commit or None, new, tuned)
        if Layout.read(new).precision != precision:
            quantise(new / GRAPH)
            replace(Layout.read(new), precision=precision).write(new)
        OnnxTexts(new).encode([PROBE_TEXT], None)  # so that no folder is kept which cannot be run
        if not is_onnx_folder(kept):  # another process may have made it meanwhile
            shutil.rmtree(kept, ignore_errors=True)
            with suppress(OSError):
                new.rename(kept)
    return kept
