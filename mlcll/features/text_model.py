"""What a text model offers under any runtime, and reading a whole text with one."""

import math
from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Protocol

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.tables import unit_rows

_SPECIAL_TOKENS = 2
_LONGEST_WORD = 20
_MOST_CHARACTERS = 50_000  # of a text: about 8,000 words
_OWN_PROMPTS = ("classification", "query")  # the names under which a model may bring one, best first
# Part of the model format, as is what an encoder makes of it.
PROBE_TEXT = "My parcel never came, and I was charged 12.50 twice. ¿Dónde está? Где посылка? 包裹在哪里"


class TextModel(Protocol):
    """Its `prompt` is the model's own, and `most_tokens` is 0 if there is no limit."""

    prompt: str
    most_tokens: int
    n_pieces: int  # in its vocabulary; 0 if it has no tokeniser
    unknown: str | None  # the piece for what it cannot spell

    def pieces(self, text: str) -> list[str]:
        """Its tokens, without the special ones."""

    def encode(self, texts: list[str], prompt: str | None) -> np.ndarray:
        """(n, width): unit vectors of the texts' first `most_tokens`. With no prompt, the model's default is used."""


def own_prompt(prompts: Mapping[str, str], default: str | None) -> str:
    own = {name.lower(): text for name, text in prompts.items() if text}
    return next((own[name] for name in ((default or "").lower(), *_OWN_PROMPTS) if name in own), "")


def _windows(text: str, model: TextModel, room: int) -> list[str]:
    """Parts of about equal length, each of at most `room` tokens."""
    if len(text.encode()) <= room or (n_tokens := len(model.pieces(text))) <= room:
        return [text]
    evenly = np.linspace(0, len(text), math.ceil(n_tokens / room) + 1).astype(int).tolist()
    cuts = [space if (space := text.find(" ", at, at + _LONGEST_WORD)) > 0 else at for at in evenly[1:-1]]
    parts = (text[start:stop].strip() for start, stop in pairwise([0, *cuts, len(text)]))
    return [window for part in parts if part for window in _windows(part, model, room)]


class TextReader:
    """Encodes a text as the mean of its windows' vectors or, unless it `reads_whole`, by its first window."""

    def __init__(self, model: TextModel, prompt: str | None, reads_whole: bool) -> None:
        self.model = model
        self._reads_whole = reads_whole
        self._prompt = model.prompt if prompt is None else prompt
        self._room = 0
        if reads_whole and (limit := model.most_tokens):
            self._room = limit - _SPECIAL_TOKENS - len(model.pieces(self._prompt))
            if self._room < limit // 2:
                raise MlcllError(f"the prompt takes over half of the {limit} tokens that the encoder reads at once")

    def __call__(self, texts: list[str]) -> np.ndarray:
        if not self._reads_whole:
            return self.model.encode(texts, None)
        texts = [text[:_MOST_CHARACTERS] for text in texts]
        windows = [_windows(text, self.model, self._room) if self._room else [text] for text in texts]
        vectors = self.model.encode(list(chain(*windows)), self._prompt)
        return unit_rows(np.add.reduceat(vectors, np.cumsum([0, *map(len, windows[:-1])]), dtype=np.float32))
