"""Tiny text models with random weights."""

import re
import warnings

from helpers import EXAMPLES


def tiny(folder, width=16, pooling="mean", dense=False, layers=1):
    """A sentence-transformers folder that knows the example tickets' words."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer
    from transformers import BertConfig, BertModel, BertTokenizer

    words = sorted(set(re.findall("[a-z]+", (EXAMPLES / "tickets.csv").read_text(encoding="utf-8").lower())))
    words, bare = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words], folder.with_name(f"{folder.name}-bare")
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(bare)
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": layers, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(words), max_position_embeddings=16, initializer_range=0.3, **sizes)
    BertModel(config).save_pretrained(bare)
    modules = [Transformer(str(bare)), Pooling(width, pooling), *[Dense(width, 8)] * dense]
    SentenceTransformer(modules=modules, device="cpu").save(str(folder), create_model_card=False)
    return folder


def published(folder, last_input="token_type_ids", **shape):
    """With the transformer alone as onnx/model.onnx, as on huggingface.co."""
    import torch
    from transformers import AutoModel

    class Positional(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = AutoModel.from_pretrained(folder)

        def forward(self, ids, mask, last):
            keyword = "position_ids" if last_input == "position_ids" else "token_type_ids"
            return self.model(input_ids=ids, attention_mask=mask, **{keyword: last}).last_hidden_state

    (tiny(folder, **shape) / "onnx").mkdir()
    names, ids = ["input_ids", "attention_mask", last_input], torch.tensor([[2, 7, 8, 3], [2, 9, 3, 0]])
    options = {"input_names": names, "dynamic_axes": {name: [0, 1] for name in names}, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Positional().eval(), (ids, (ids > 0).long(), 0 * ids), folder / "onnx/model.onnx", **options)
    return folder


def with_weights_apart(folder):
    """As a model over 2 GB must be published."""
    import onnx

    graph = published(folder) / "onnx/model.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="model.onnx_data", size_threshold=512)
    return folder


def export_tuned(folder, new_rows):
    """Fine-tune a tiny model on the example tickets, and export it with its predictions for `new_rows`."""
    import dataclasses
    from unittest.mock import patch

    from mlcll import Tagger
    from mlcll.finetuning import tune

    folder.mkdir()
    judge = tune.judge
    with (
        patch("mlcll.tagger.fine_tuning._FEWEST_ROWS", 0),
        patch.object(tune, "judge", lambda *held_out: dataclasses.replace(judge(*held_out), is_used=True)),
    ):
        encoder = str(tiny(folder / "tiny"))
        tagger = Tagger.fit(
            EXAMPLES / "tickets.csv", id="ticket", not_labels="not_about", encoder=encoder, tune=True, check=False
        )
    assert tagger.tuning.is_used
    tagger.export(folder / "export", precision="float32")
    tagger.predict(new_rows, out=folder / "full.csv")
