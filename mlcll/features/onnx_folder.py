"""A text model as a folder: its ONNX graph, with any files of weights beside it, its tokeniser and its layout."""

import json
import mmap
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError, newer_format_error

GRAPH = "encoder.onnx"
TOKENISER = "tokenizer.json"
_LAYOUT = "encoder.json"
POOLED = "sentence_embedding"  # the output of a graph that pools by itself
_FORMAT = "mlcll-encoder"
_VERSION = 2
# How protobuf writes a tensor's `location` with its length. The small install has no onnx package to parse a graph.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")


@dataclass(frozen=True)
class Layout:
    """How to get from a text to the graph's input, and from its output to a vector."""

    pooling: str  # mean, cls or POOLED
    most_tokens: int
    prompt: str
    default_prompt: str  # the one that sentence-transformers would use if it were given none
    unknown: str | None
    is_lower_case: bool = False
    precision: str = "float32"
    shares_scale: bool = False  # the graph quantises a batch with one scale, so its texts affect each other's vectors
    first_position: int = 0  # for a graph that takes `position_ids`

    @classmethod
    def read(cls, folder: Path) -> "Layout":
        try:
            document = json.loads((folder / _LAYOUT).read_bytes())
            if document["version"] > _VERSION:
                raise newer_format_error(folder / _LAYOUT, document["version"], _VERSION)
            return cls(**document["layout"])
        except (json.JSONDecodeError, UnicodeError, LookupError, TypeError) as error:
            raise MlcllError(f"{folder / _LAYOUT}: is damaged ({error})") from error

    def write(self, folder: Path) -> None:
        document = {"format": _FORMAT, "version": _VERSION, "layout": asdict(self)}
        (folder / _LAYOUT).write_text(json.dumps(document, indent=2), encoding="utf-8")


def import_onnx_runtime() -> Any:
    """Import ONNX Runtime without its telemetry, which would store a device id and call its maker."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def weight_files(graph: Path) -> list[str]:
    """Return the files beside a graph that hold its weights, as they must for a model over 2 GB."""
    with open(graph, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        spans = [(match.end(), match.end() + match[1][0]) for match in _LOCATION.finditer(content)]
        names = sorted({content[start:stop].decode() for start, stop in spans})
    for name in names:
        if not re.fullmatch(r"\w[\w.-]*", name.removeprefix("./")):
            raise MlcllError(f"{graph} keeps weights in {name!r}, which is no file beside it")
    return names


def is_onnx_folder(folder: Path) -> bool:
    return os.path.isfile(folder / _LAYOUT) and os.path.isfile(folder / GRAPH)
