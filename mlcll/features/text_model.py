"""The interface of a text model under any runtime, and a reader that encodes texts of any length with one."""

import math
from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Protocol

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.tables import unit_rows

_SPECIAL_TOKENS = 2
_LONGEST_WORD = 20
_MOST_CHARACTERS = 50_000  # that are read of one text: about 8,000 words
_PROMPT_NAMES = ("classification", "query")  # the names under which a model may bring one, best first
# A model file holds this text's vector as its encoder's fingerprint, so the text must never change.
PROBE_TEXT = "My parcel never came, and I was charged 12.50 twice. ¿Dónde está? Где посылка? 包裹在哪里"


class TextModel(Protocol):
    """A model that encodes short texts. `prompt` is the one that it comes with, and `most_tokens` is 0 for no limit."""

    prompt: str
    most_tokens: int
    n_pieces: int  # in its vocabulary; 0 if it has no tokeniser
    unknown: str | None  # the piece for what it cannot spell

    def pieces(self, text: str) -> list[str]:
        """Return the text's tokens, without the special ones."""

    def encode(self, texts: list[str], prompt: str | None) -> np.ndarray:
        """Return (n, width) unit vectors of the texts' first `most_tokens`. With no prompt, the default is used."""


def built_in_prompt(prompts: Mapping[str, str], default: str | None) -> str:
    """Return the best of the prompts that a model comes with, or an empty string if none suits."""
    by_name = {name.lower(): text for name, text in prompts.items() if text}
    for name in ((default or "").lower(), *_PROMPT_NAMES):
        if name in by_name:
            return by_name[name]
    return ""


def _windows(text: str, model: TextModel, room: int) -> list[str]:
    """Cut a text into parts of about equal length, each of at most `room` tokens."""
    if len(text.encode()) <= room or (n_tokens := len(model.pieces(text))) <= room:
        return [text]
    evenly = np.linspace(0, len(text), math.ceil(n_tokens / room) + 1).astype(int).tolist()
    cuts = [space if (space := text.find(" ", at, at + _LONGEST_WORD)) > 0 else at for at in evenly[1:-1]]
    parts = (text[start:stop].strip() for start, stop in pairwise([0, *cuts, len(text)]))
    return [window for part in parts if part for window in _windows(part, model, room)]


class TextReader:
    """Encodes a text as the mean of its windows' vectors, so that the end of a long text counts too."""

    def __init__(self, model: TextModel, prompt: str | None) -> None:
        self.model = model
        self.prompt = model.prompt if prompt is None else prompt
        self._room = 0
        if limit := model.most_tokens:
            self._room = limit - _SPECIAL_TOKENS - len(model.pieces(self.prompt))
            if self._room < limit // 2:
                raise MlcllError(f"the prompt takes over half of the {limit} tokens that the encoder reads at once")

    def windows(self, text: str, most_tokens: int = 0) -> list[str]:
        """Cut a text into parts that the model can read at once, and that have at most `most_tokens`, if given."""
        room = min(filter(None, (self._room, most_tokens)), default=0)
        text = text[:_MOST_CHARACTERS]
        return _windows(text, self.model, room) if room else [text]

    def __call__(self, texts: list[str]) -> np.ndarray:
        windows = list(map(self.windows, texts))
        vectors = self.model.encode(list(chain(*windows)), self.prompt)
        return unit_rows(np.add.reduceat(vectors, np.cumsum([0, *map(len, windows[:-1])]), dtype=np.float32))
