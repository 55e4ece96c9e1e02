"""A text model's own ONNX files, from the hub or from a folder."""

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any

from mlcll.core.errors import MlcllError
from mlcll.features.onnx_folder import GRAPH, TOKENISER, Layout, weight_files
from mlcll.features.text_model import built_in_prompt

# Of the files in 8 bits, those that are right on any processor.
_PUBLISHED = {
    "float32": ("onnx/model.onnx", "model.onnx"),
    "int8": ("onnx/model_quint8_avx2.onnx", "onnx/model_quantized.onnx"),
}
_PLAIN_MODULES = {"Transformer", "Pooling", "Normalize"}
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls"}
_COUNT_FROM_PADDING = (
    "roberta",
    "xlm-roberta",
    "xlm-roberta-xl",
    "camembert",
    "mpnet",
)  # models whose positions start there
_NO_LIMIT = 1_000_000  # a tokeniser with none names a huge one

Fetch = Callable[[str], Path | None]


def fetcher(name: str, commit: str | None) -> Fetch:
    """Return a function that gives the local path of one of the model's files, or None if it has no such file."""
    if os.path.isdir(name):
        return lambda file: path if (path := Path(name, file)).is_file() else None
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    repository = name if "/" in name else f"sentence-transformers/{name}"
    home = os.environ.get("SENTENCE_TRANSFORMERS_HOME")
    # Every model has this file, so a wrong name or no network is reported as such. Later files are of the same commit.
    commit = Path(hf_hub_download(repository, "config.json", revision=commit, cache_dir=home)).parent.name

    def fetch(file: str) -> Path | None:
        """Return None only if the file is known not to exist: a missed setting would change the vectors."""
        try:
            return Path(hf_hub_download(repository, file, revision=commit, cache_dir=home))
        except LocalEntryNotFoundError as error:  # for any failure, and for a mirror's plain 404
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            is_known_absent = status == HTTPStatus.NOT_FOUND or try_to_load_from_cache(repository, file, home, commit)
            if is_known_absent or (constants.HF_HUB_OFFLINE and file.endswith(".onnx")):  # torch can make a graph
                return None
            raise MlcllError(f"the encoder {name!r} cannot be loaded: the hub did not send {file}; try again") from None
        except EntryNotFoundError:
            return None

    return fetch


def _read_json(fetch: Fetch, file: str) -> Any:
    path = fetch(file)
    return json.loads(path.read_bytes()) if path else {}


def _plain_pooling(fetch: Fetch) -> str | None:
    """Return the model's pooling, or None if it does more than a transformer and a pooling that `OnnxTexts` has."""
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in _read_json(fetch, "modules.json")}
    pooling = (
        _read_json(fetch, f"{modules['Pooling']}/config.json") if "Pooling" in modules else {"pooling_mode": "mean"}
    )
    if not modules.keys() <= _PLAIN_MODULES or modules.get("Transformer") or not pooling.get("include_prompt", True):
        return None
    modes = [key.removeprefix("pooling_mode_") for key, is_on in pooling.items() if is_on is True and "mode" in key]
    return _POOLINGS.get(str(pooling.get("pooling_mode") or "+".join(modes)))


def _published_layout(fetch: Fetch) -> Layout | None:
    """Return the layout that the model's settings describe, or None if `OnnxTexts` cannot run such a model."""
    pooling = _plain_pooling(fetch)
    if not pooling or not fetch(TOKENISER):
        return None
    settings = _read_json(fetch, "sentence_bert_config.json")
    tokeniser = _read_json(fetch, "tokenizer_config.json")
    config = _read_json(fetch, "config.json")
    prompt_settings = _read_json(fetch, "config_sentence_transformers.json")
    limits = tokeniser.get("model_max_length") or _NO_LIMIT, config.get("max_position_embeddings") or _NO_LIMIT
    most_tokens = settings.get("max_seq_length") or min(limits)
    unknown = tokeniser.get("unk_token")
    prompts = prompt_settings.get("prompts") or {}
    default = prompt_settings.get("default_prompt_name")
    return Layout(
        pooling=pooling,
        most_tokens=int(most_tokens) if most_tokens < _NO_LIMIT else 0,
        prompt=built_in_prompt(prompts, default),
        default_prompt=prompts.get(default, ""),
        unknown=unknown["content"] if isinstance(unknown, dict) else unknown,
        is_lower_case=bool(settings.get("do_lower_case")),
        first_position=config.get("pad_token_id", 1) + 1 if config.get("model_type") in _COUNT_FROM_PADDING else 0,
    )


def _copy_graph(fetch: Fetch, name: str, folder: Path) -> None:
    """Copy the graph `name`, with any files of weights that lie beside it."""
    shutil.copyfile(str(fetch(name)), folder / GRAPH)
    for part in weight_files(folder / GRAPH):
        beside = str(PurePosixPath(name).parent / part)
        if not (weights := fetch(beside)):
            raise MlcllError(f"the encoder's {name} keeps its weights in {beside}, which is missing")
        shutil.copyfile(weights, folder / part)


def copy_published(fetch: Fetch, precision: str, folder: Path) -> bool:
    """Copy the model's published ONNX files into the folder, and return whether it has any that can be used."""
    layout = _published_layout(fetch)
    if not layout:
        return False
    # `quantise` makes faster graphs than the published ones in 8 bits, so 32 bits come first wherever it can run.
    order = ["float32", precision] if find_spec("onnx") else [precision, "float32"]
    for published in dict.fromkeys(order):
        if name := next(filter(fetch, _PUBLISHED[published]), None):
            _copy_graph(fetch, name, folder)
            shutil.copyfile(str(fetch(TOKENISER)), folder / TOKENISER)
            replace(layout, precision=published, shares_scale=published == "int8").write(folder)
            return True
    return False
