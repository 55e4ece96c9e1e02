"""A text model as sentence-transformers runs it (the `encoder` extra)."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from mlcll.core.errors import warn
from mlcll.features.encoder import SAME_VECTOR, loading
from mlcll.features.text_model import PROBE_TEXT, built_in_prompt
from mlcll.features.tuned_weights import TunedWeights


def load(name: str, commit: str | None, precision: str, on_cpu: bool = False, tuned: TunedWeights | None = None) -> Any:
    """Load a SentenceTransformer. `precision` is the name of a torch dtype, or "auto" for the stored one."""
    with loading(name, "encoder"):
        from sentence_transformers import SentenceTransformer

        # Weights in a .bin file are read as plain tensors, so they bring no code either.
        safely: Any = {"revision": commit, "trust_remote_code": False, "model_kwargs": {"dtype": precision}}
        model = SentenceTransformer(name, device="cpu", **safely)
    if tuned:
        tuned.put_into(model)
    return model if on_cpu else _on_best_device(model)


def use_plain_attention(model: Any) -> None:
    """Have a SentenceTransformer compute attention from plain matrix products, in place of torch's fused kernel."""
    for part in model.modules():
        if hasattr(part, "set_attn_implementation"):
            part.set_attn_implementation("eager")


def _on_best_device(model: Any) -> Any:
    """Move the model to a GPU, if there is one and it gives the vector that the CPU gives."""
    from sentence_transformers.util import get_device_name

    if (device := get_device_name()) == "cpu":
        return model
    expected = model.encode(PROBE_TEXT, normalize_embeddings=True)
    with suppress(RuntimeError, AssertionError):  # torch raises either for a device that it cannot use
        difference = model.to(device).encode(PROBE_TEXT, normalize_embeddings=True) - expected
        if np.linalg.norm(difference) < SAME_VECTOR / 10:
            return model
    warn(f"the encoder fails on {device}, or gives other vectors there, so it runs on the CPU")
    return model.to("cpu")


class TorchTexts:
    """A `TextModel` that wraps a SentenceTransformer."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._tokeniser = getattr(model, "tokenizer", None)
        self.prompt = built_in_prompt(getattr(model, "prompts", {}), getattr(model, "default_prompt_name", None))
        limit = getattr(model, "max_seq_length", None) or math.inf
        self.most_tokens = int(limit) if math.isfinite(limit) else 0
        self.n_pieces = len(model.tokenizer) if hasattr(self._tokeniser, "__len__") else 0
        self.unknown = getattr(self._tokeniser, "unk_token", None)

    def pieces(self, text: str) -> list[str]:
        return list(self.model.tokenizer.tokenize(text, verbose=False))

    def encode(self, texts: list[str], prompt: str | None) -> np.ndarray:
        return np.asarray(self.model.encode(texts, prompt=prompt, normalize_embeddings=True, show_progress_bar=False))
