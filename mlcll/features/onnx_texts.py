"""A text model as ONNX Runtime runs it, on the CPU (the `onnx` extra)."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from mlcll.core.errors import MlcllError, listed
from mlcll.core.tables import unit_rows
from mlcll.core.threads import usable_cores
from mlcll.features.onnx_folder import GRAPH, POOLED, TOKENISER, Layout, import_onnx_runtime

_BATCH_TOKENS = 256
_ERRORS_ONLY = 3
_INPUTS = "input_ids", "attention_mask", "token_type_ids", "position_ids"


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keep the threads, as starting them takes as long as a short text. A forked process needs new ones."""
    return ThreadPoolExecutor(threads)


class OnnxTexts:
    """A `TextModel`, from a folder that `onnx_folder` gave. A text's vector does not depend on the others."""

    def __init__(self, folder: Path) -> None:
        onnxruntime = import_onnx_runtime()
        from tokenizers import Tokenizer

        self._layout = layout = Layout.read(folder)
        self._tokeniser = Tokenizer.from_file(str(folder / TOKENISER))
        self._tokeniser.no_padding()
        self._tokeniser.no_truncation()
        self.prompt = layout.prompt
        self.most_tokens = layout.most_tokens
        self.unknown = layout.unknown
        self.n_pieces = self._tokeniser.get_vocab_size()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # `encode` gives each thread a batch of its own instead
        options.log_severity_level = _ERRORS_ONLY
        options.enable_mem_pattern = False  # it would keep a plan for every length of text
        self._session = onnxruntime.InferenceSession(str(folder / GRAPH), options, ["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        if unknown := [name for name in self._inputs if name not in _INPUTS]:
            raise MlcllError(f"the encoder's ONNX graph needs the inputs {listed(unknown, 3)}; use the runtime torch")
        outputs = [node.name for node in self._session.get_outputs()]
        self._output = POOLED if layout.pooling == POOLED else outputs[0]

    def pieces(self, text: str) -> list[str]:
        return list(self._tokeniser.encode(text, add_special_tokens=False).tokens)

    def _ids(self, text: str) -> list[int]:
        encoding = self._tokeniser.encode(
            text.lower() if self._layout.is_lower_case else text, add_special_tokens=False
        )
        if self.most_tokens:
            encoding.truncate(self.most_tokens - self._tokeniser.num_special_tokens_to_add(False))
        return list(self._tokeniser.post_process(encoding).ids)

    def _run(self, batch: list[list[int]]) -> np.ndarray:
        ids = np.array(batch, np.int64)
        positions = np.tile(np.arange(ids.shape[1], dtype=np.int64) + self._layout.first_position, (len(ids), 1))
        given = dict(zip(_INPUTS, (ids, np.ones_like(ids), np.zeros_like(ids), positions), strict=True))
        (states,) = self._session.run([self._output], {name: given[name] for name in self._inputs})
        if self._layout.pooling == POOLED:
            return np.asarray(states)
        return np.asarray(states[:, 0] if self._layout.pooling == "cls" else states.mean(1))

    def encode(self, texts: list[str], prompt: str | None) -> np.ndarray:
        prefix = self._layout.default_prompt if prompt is None else prompt
        ids = [self._ids((prefix + text).strip()) for text in texts]
        # Only texts of equal length share a batch, so there is no padding.
        by_length = defaultdict[int, list[int]](list)
        for row, ids_of_text in enumerate(ids):
            by_length[len(ids_of_text)].append(row)
        batches = []
        for length, rows in by_length.items():
            size = 1 if self._layout.shares_scale else max(1, _BATCH_TOKENS // max(length, 1))
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        inputs = [[ids[row] for row in rows] for rows in batches]
        if len(batches) > 1 and (threads := usable_cores()) > 1:
            vectors = list(_pool(threads, os.getpid()).map(self._run, inputs))
        else:
            vectors = list(map(self._run, inputs))
        return unit_rows(np.vstack(vectors, dtype=np.float32)[np.argsort(np.concatenate(batches))])
