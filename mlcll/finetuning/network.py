"""The network that is fine-tuned: a text encoder, and a linear head on its vectors and the table's other columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from mlcll.core.errors import MlcllError
from mlcll.features.encoder import SAME_VECTOR
from mlcll.features.onnx_folder import POOLED
from mlcll.features.text_model import TextReader
from mlcll.finetuning.schedule import MOST_TOKENS_A_WINDOW, MOST_WINDOWS, TUNED_LAYERS

_MOST_CACHED_BYTES = 1 << 30
_CACHE_DTYPE = torch.bfloat16
_WINDOWS_A_PASS = 32
_HEAD_RIDGE = 0.1


class _Reached(Exception):
    """Ends a forward pass early. It holds the output of the last layer that was wanted."""


def _transformer_layers(model: Any, name: str) -> nn.ModuleList:
    transformer = getattr(model[0], "auto_model", None)
    count = getattr(getattr(transformer, "config", None), "num_hidden_layers", None)
    for part in transformer.modules() if transformer else ():
        if isinstance(part, nn.ModuleList) and len(part) == count:
            return part
    raise MlcllError(f"the encoder {name!r} has no stack of transformer layers, so --tune has nothing to train")


class Encoder(nn.Module):
    """A SentenceTransformer whose top layers are trained. The others' outputs can be computed once and replayed.

    It has no dropout, which costs a CPU a sixth of its time and gains nothing here.
    """

    def __init__(self, model: Any, name: str) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        layers = _transformer_layers(model, name)
        layers[-TUNED_LAYERS:].requires_grad_(True)
        self.width: int = model[0].auto_model.config.hidden_size
        self.frozen_layers = list(layers[:-TUNED_LAYERS])
        self._gives_tuples = False

    def train(self, mode: bool = True) -> "Encoder":
        return super().train(False)

    def padded(self, windows: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return the model's input for these sequences of token ids."""
        ids = pad_sequence(list(windows), batch_first=True, padding_value=self.model.tokenizer.pad_token_id or 0)
        lengths = torch.tensor(list(map(len, windows)))
        return {"input_ids": ids, "attention_mask": (torch.arange(ids.shape[1]) < lengths[:, None]).long()}

    @torch.no_grad()
    def frozen_states(self, tokens: dict[str, Tensor]) -> Tensor:
        """Return (windows, tokens, width): the output of the last frozen layer."""

        def stop(layer: nn.Module, inputs: Any, output: Any) -> None:
            raise _Reached(output)

        try:
            with self.frozen_layers[-1].register_forward_hook(stop):
                self.model(dict(tokens))
        except _Reached as reached:
            (output,) = reached.args
        self._gives_tuples = isinstance(output, tuple)
        return torch.as_tensor(output[0] if self._gives_tuples else output)

    @contextmanager
    def _replaying(self, states: Tensor | None) -> Iterator[None]:
        """Have every frozen layer return these states in place of computing anything."""
        replaced = [] if states is None else self.frozen_layers
        for layer in replaced:
            vars(layer)["forward"] = lambda *_, **__: (states,) if self._gives_tuples else states
        try:
            yield
        finally:
            for layer in replaced:
                del vars(layer)["forward"]

    @torch.no_grad()
    def can_replay(self, tokens: dict[str, Tensor]) -> bool:
        """Return whether replaying gives the same vectors. It does not where layers pass on more than their states."""
        if self.frozen_layers:
            states = self.frozen_states(tokens)
            with suppress(IndexError, ValueError):  # the next layer misses a further output
                return bool((self(tokens, states) - self(tokens)).norm(dim=1).max() < SAME_VECTOR)
        return False

    def forward(self, tokens: dict[str, Tensor], states: Tensor | None = None) -> Tensor:
        """Return a unit vector for each window. `states` are its `frozen_states`, if they are at hand."""
        with self._replaying(states):
            return functional.normalize(self.model(dict(tokens))[POOLED].float(), dim=1)


class TokenisedColumn:
    """One column's texts as windows of token ids, with the frozen layers' outputs where those are kept."""

    def __init__(self, texts: np.ndarray, reader: TextReader, encoder: Encoder) -> None:
        self._encoder = encoder
        by_text = [
            _evenly_spaced(reader.windows(text, MOST_TOKENS_A_WINDOW), MOST_WINDOWS) if text else [] for text in texts
        ]
        self._starts = np.cumsum([0, *map(len, by_text)])
        prompted = [reader.prompt + window for windows in by_text for window in windows]
        limit = min(reader.model.most_tokens or MOST_TOKENS_A_WINDOW, MOST_TOKENS_A_WINDOW)
        ids = encoder.model.tokenizer(prompted, truncation=True, max_length=limit)["input_ids"] if prompted else []
        self._windows = list(map(torch.tensor, ids))
        self._states: dict[int, Tensor] = {}
        self.lengths = np.diff(np.cumsum([0, *map(len, ids)])[self._starts])  # in tokens, by row

    def keep_frozen_states(self) -> None:
        """Run the frozen layers on every window, which spares doing so in each epoch."""
        order = np.argsort(list(map(len, self._windows))).tolist()
        for start in range(0, len(order), _WINDOWS_A_PASS):
            numbers = order[start : start + _WINDOWS_A_PASS]
            tokens = self._encoder.padded([self._windows[number] for number in numbers])
            if not start and not self._encoder.can_replay(tokens):
                return
            for number, states in zip(numbers, self._encoder.frozen_states(tokens), strict=True):
                self._states[number] = states[: len(self._windows[number])].to(_CACHE_DTYPE)

    def batch(self, rows: np.ndarray) -> dict[str, Any] | None:
        """Return the windows of these rows, each with its row's place among them. None if all texts are empty."""
        numbers = [number for row in rows for number in range(self._starts[row], self._starts[row + 1])]
        if not numbers:
            return None
        states = pad_sequence([self._states[number] for number in numbers], True).float() if self._states else None
        places = np.repeat(np.arange(len(rows)), np.diff(self._starts)[rows])
        tokens = self._encoder.padded([self._windows[number] for number in numbers])
        return {"tokens": tokens, "states": states, "places": torch.as_tensor(places)}


def _evenly_spaced(windows: list[str], most: int) -> list[str]:
    return [windows[place] for place in np.linspace(0, len(windows) - 1, min(most, len(windows))).astype(int)]


def keep_frozen_states(columns: Sequence[TokenisedColumn], encoder: Encoder) -> None:
    """Keep the frozen layers' outputs for these columns, unless they would take too much memory."""
    n_tokens = sum(column.lengths.sum() for column in columns)
    if n_tokens * encoder.width * _CACHE_DTYPE.itemsize <= _MOST_CACHED_BYTES:
        for column in columns:
            column.keep_frozen_states()


class TextNetwork(nn.Module):
    """Maps a batch of rows to logits. Its head starts as the ridge regression of `auto`'s logits on the head's inputs.

    Args:
        encoder: Is shared by all text columns.
        vector_width: Of the encoder's vectors.
        inputs: (n, head inputs), with the frozen encoder's vectors.
        logits: (n, K), which `auto` gives those rows.
    """

    centre: Tensor

    def __init__(self, encoder: Encoder, vector_width: int, inputs: np.ndarray, logits: np.ndarray) -> None:
        super().__init__()
        self.encoder = encoder
        self._vector_width = vector_width
        self.register_buffer("centre", torch.tensor(inputs.mean(0)))
        centred = (inputs - inputs.mean(0)).astype(float)
        weights = np.linalg.solve(centred.T @ centred + _HEAD_RIDGE * np.eye(centred.shape[1]), centred.T @ logits)
        self.head_weights = nn.Parameter(torch.tensor(weights, dtype=torch.float32))
        self.head_intercept = nn.Parameter(torch.tensor(logits.mean(0), dtype=torch.float32))

    def _text_vectors(self, column: dict[str, Any] | None, n_rows: int) -> Tensor:
        """Return the mean of each text's windows as a unit vector, as `TextReader` does."""
        vectors = self.centre.new_zeros(n_rows, self._vector_width)
        if column is not None:
            vectors = vectors.index_add(0, column["places"], self.encoder(column["tokens"], column["states"]))
        return functional.normalize(vectors, dim=1)

    def forward(self, columns: Sequence[dict[str, Any] | None], others: Tensor) -> Tensor:
        inputs = torch.cat([*(self._text_vectors(column, len(others)) for column in columns), others], dim=1)
        with torch.autocast(inputs.device.type, enabled=False):  # the head's weights are large beside its inputs
            return (inputs - self.centre) @ self.head_weights + self.head_intercept

    def head(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (inputs, K) weights and the (K,) intercept, for inputs that are not centred."""
        weights = self.head_weights.detach().cpu().numpy()
        return weights.copy(), self.head_intercept.detach().cpu().numpy() - self.centre.cpu().numpy() @ weights
