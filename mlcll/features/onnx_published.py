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
_COUNT_FROM_PADDING = "roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet"  # their tokens' positions
_NO_LIMIT = 1_000_000  # a tokeniser with none names a huge one

Fetch = Callable[[str], Path | None]


def fetcher(name: str, commit: str | None) -> Fetch:
    if os.path.isdir(name):
        return lambda file: path if (path := Path(name, file)).is_file() else None
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    repository = name if "/" in name else f"sentence-transformers/{name}"
    home = os.environ.get("SENTENCE_TRANSFORMERS_HOME")
    # Every model has this file, so a wrong name or no network is told as such. Later files are of the same commit.
    commit = Path(hf_hub_download(repository, "config.json", revision=commit, cache_dir=home)).parent.name

    def fetch(file: str) -> Path | None:
        """None only if the repository is known to lack it: a missing setting would change the vectors unnoticed."""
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


def _published_layout(fetch: Fetch) -> Layout | None:
    """None if the model does more than a transformer and the pooling that `OnnxTexts` has."""

    def read(file: str) -> Any:
        return json.loads(path.read_bytes()) if (path := fetch(file)) else {}

    modules = {own["type"].rpartition(".")[2]: own["path"] for own in read("modules.json")}
    pooling = read(f"{modules['Pooling']}/config.json") if "Pooling" in modules else {"pooling_mode": "mean"}
    modes = [own.removeprefix("pooling_mode_") for own, is_on in pooling.items() if is_on is True and "mode" in own]
    mode = str(pooling.get("pooling_mode") or "+".join(modes))
    is_plain = (
        modules.keys() <= _PLAIN_MODULES and not modules.get("Transformer") and pooling.get("include_prompt", True)
    )
    if not is_plain or mode not in _POOLINGS or not fetch(TOKENISER):
        return None
    own, tokeniser, config = map(read, ("sentence_bert_config.json", "tokenizer_config.json", "config.json"))
    limits = tokeniser.get("model_max_length") or _NO_LIMIT, config.get("max_position_embeddings") or _NO_LIMIT
    most = own.get("max_seq_length") or min(limits)
    prompted = read("config_sentence_transformers.json")
    unknown = tokeniser.get("unk_token")
    prompts = prompted.get("prompts") or {}
    default = prompted.get("default_prompt_name")
    return Layout(
        _POOLINGS[mode],
        int(most) * (most < _NO_LIMIT),
        built_in_prompt(prompts, default),
        prompts.get(default, ""),
        unknown["content"] if isinstance(unknown, dict) else unknown,
        bool(own.get("do_lower_case")),
        first_position=config.get("pad_token_id", 1) + 1 if config.get("model_type") in _COUNT_FROM_PADDING else 0,
    )


def copy_published(fetch: Fetch, precision: str, folder: Path) -> bool:
    """Returns whether there are such files. 32 bits come first where `quantise`, whose graphs are faster, can run."""
    layout = _published_layout(fetch)
    order = ["float32", precision][:: 1 if find_spec("onnx") else -1]
    for own in dict.fromkeys(order):
        if layout and (name := next(filter(fetch, _PUBLISHED[own]), None)):
            shutil.copyfile(str(fetch(name)), folder / GRAPH)
            for part in weight_files(folder / GRAPH):
                if not (weights := fetch(beside := str(PurePosixPath(name).parent / part))):
                    raise MlcllError(f"the encoder's {name} keeps its weights in {beside}, which is missing")
                shutil.copyfile(weights, folder / part)
            shutil.copyfile(str(fetch(TOKENISER)), folder / TOKENISER)
            replace(layout, precision=own, shares_scale=own == "int8").write(folder)
            return True
    return False
