"""Making an ONNX graph of a sentence-transformers model that has published none."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.installs import MissingPackageError
from mlcll.features import torch_texts
from mlcll.features.encoder import SAME_VECTOR
from mlcll.features.onnx_folder import GRAPH, POOLED, TOKENISER, Layout
from mlcll.features.onnx_texts import OnnxTexts
from mlcll.features.text_model import PROBE_TEXT
from mlcll.features.tuned_weights import TunedWeights

_OPSET = 17
# Texts that test the graph. They differ in length and in number from those that it is traced with.
_TRIALS = ["Hello", "hello", PROBE_TEXT, PROBE_TEXT * 40]


def _trace(model: Any, path: Path) -> None:
    import onnx  # noqa: F401 (so that a missing package is reported here)
    import torch

    class Whole(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> Any:
            return self.model({"input_ids": ids, "attention_mask": mask})[POOLED]

    torch_texts.use_plain_attention(model)  # the fused kind traces to twice as many operations
    sample = model.tokenizer(["a few words of text", "two", "and three more"], padding=True, return_tensors="pt")
    inputs = ["input_ids", "attention_mask"]
    axes = {name: {0: "texts", 1: "tokens"} for name in inputs} | {POOLED: {0: "texts"}}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # the trials show whether the trace holds
        given = tuple(sample[name] for name in inputs)
        torch.onnx.export(
            Whole().eval(),
            given,
            str(path),  # beside which a model over 2 GB gets its files of weights
            input_names=inputs,
            output_names=[POOLED],
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
        )


def export_from_torch(name: str, commit: str | None, folder: Path, tuned: TunedWeights | None = None) -> None:
    """Export the model into the folder, in 32 bits, and check that the graph gives the vectors that torch gives."""
    try:
        model = torch_texts.load(name, commit, "float32", on_cpu=True, tuned=tuned)
    except MissingPackageError as error:
        raise MissingPackageError(
            f"{error}, since it has no ONNX files of its own; or name a model that has, or one that was exported"
        ) from None
    original = torch_texts.TorchTexts(model)
    _trace(model, folder / GRAPH)
    model.tokenizer.backend_tokenizer.save(str(folder / TOKENISER))
    default = model.prompts.get(model.default_prompt_name, "")
    is_lower_case = getattr(model[0], "do_lower_case", False)
    Layout(POOLED, original.most_tokens, original.prompt, default, original.unknown, bool(is_lower_case)).write(folder)
    exported = OnnxTexts(folder).encode(_TRIALS, original.prompt)
    expected = original.encode(_TRIALS, original.prompt)
    if not np.linalg.norm(exported - expected, axis=1).max() < SAME_VECTOR:
        raise MlcllError(f"the encoder {name!r} gives other vectors as an ONNX graph; keep to the runtime torch")
