"""A fold's final weights, kept as one JSON document and plain arrays in an .npz file that holds no code."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from mlcll.core.errors import MlcllError, file_error, newer_format_error
from mlcll.core.files import atomic_file
from mlcll.core.storable import Storable, flatten
from mlcll.core.tables import Matrix, as_matrix, dense, row_blocks
from mlcll.features.picture_rows import Pictures, Pixels
from mlcll.features.recipe import Recipe
from mlcll.methods.base import Scorer
from mlcll.methods.with_scaling import ScaledScorer
from mlcll.tagger.migrations import restore_fold
from mlcll.tagger.reading import InputTable
from mlcll.training.set_rule import SetRule

FORMAT = "mlcll-fold"
VERSION = 2
_DOCUMENT = "document"
PICTURES_A_BATCH = 32


def _batches(features: Any) -> Iterator[np.ndarray]:
    if isinstance(features, Pixels):
        return (features[start : start + PICTURES_A_BATCH] for start in range(0, features.shape[0], PICTURES_A_BATCH))
    return (dense(features[rows]) for rows in row_blocks(*features.shape))


def torch_scores(network: Any, features: Matrix | Pixels) -> np.ndarray:
    """Return the network's (n, K) logits, with dropout off. The network is left as it was."""
    import torch

    first_weight = next(network.parameters())
    modes = [(part, part.training) for part in network.modules()]
    network.eval()
    with torch.no_grad():
        outputs = (network(torch.tensor(batch).to(first_weight)) for batch in _batches(features))
        logits = torch.cat([getattr(output, "logits", output).cpu() for output in outputs])
    for part, mode in modes:
        part.training = mode
    return logits.to(torch.promote_types(logits.dtype, torch.float32)).numpy()


@dataclass(frozen=True)
class TorchScorer(Scorer, tag="torch"):
    """The state of a user's network. Its code is not stored, so it scores only once it is given a network."""

    names: tuple[str, ...]
    values: tuple[np.ndarray, ...]
    rule: str
    threshold: float
    rate: float
    tuned: tuple[tuple[str, Any], ...] = ()
    backbone: tuple[str, int] | None = None  # its name and its pictures' size, if the network is a Backbone

    @classmethod
    def of(
        cls, network: Any, rule: str, threshold: float, rate: float, tuned: Any = (), backbone: Any = None
    ) -> "TorchScorer":
        state = network.state_dict()
        values = tuple(value.numpy() for value in state.values())
        return cls(tuple(state), values, rule, threshold, rate, tuned, backbone).into(network)

    def into(self, network: Any) -> "TorchScorer":
        """Load the stored weights into `network`, and score with it from now on."""
        import torch

        network.load_state_dict(dict(zip(self.names, map(torch.tensor, self.values), strict=True)))
        self.__dict__["network"] = network  # not a field, as fields are stored
        return self

    def scores(self, features: Any) -> np.ndarray:
        return torch_scores(self.__dict__["network"], Pixels(features, self.backbone[1]) if self.backbone else features)

    def sets(self, scores: np.ndarray) -> np.ndarray:
        return SetRule(self.rule, self.threshold)(scores)


@dataclass(frozen=True)
class FoldModel(Storable, tag="fold"):
    """The model that `train.py` or `sweep.py` trained on one fold, from `weights/` in its output folder.

    Attributes:
        labels: The K labels, in the order of the columns.
        num_features: D, the width of the network's input.
        test_rows: The fold's test rows, as row numbers of the dataset, from 0.
    """

    labels: tuple[str, ...]
    num_features: int
    test_rows: np.ndarray
    scorer: Scorer
    recipe: Recipe | None = None  # for a table's columns
    medians: np.ndarray | None = None  # for a matrix with missing values

    @classmethod
    def load(cls, path: str | os.PathLike[str], net: Any = None) -> "FoldModel":
        """Read a fold's file. After `model=custom`, pass a new network of that kind as `net`, to take the weights."""
        try:
            with np.load(path, allow_pickle=False) as arrays:
                document = json.loads(arrays[_DOCUMENT].tobytes())
                if document["format"] != FORMAT:
                    raise ValueError(f"its format is {document['format']!r}")
                if document["version"] > VERSION:
                    raise newer_format_error(path, document["version"], VERSION)
                model: FoldModel = restore_fold(document, arrays)
        except MlcllError:
            raise
        except Exception as error:  # zip, JSON and NumPy each raise their own
            raise file_error(path, f"is missing, damaged or not a fold's weights ({error})") from error
        scorer = model.scorer.inner if isinstance(model.scorer, ScaledScorer) else model.scorer
        if isinstance(scorer, TorchScorer):
            if net is None and scorer.backbone:
                from mlcll.models.backbone import Backbone

                net = Backbone(scorer.backbone[0], len(model.labels), scorer.backbone[1])
            if net is None:
                sizes = f"{model.num_features} features and {len(model.labels)} labels"
                raise file_error(path, f"holds the weights of your own network; pass net=..., made for {sizes}")
            scorer.into(net)
        return model

    def save(self, path: Path) -> None:
        """Write the file that `load` reads."""
        arrays: dict[str, Any] = {}
        document = json.dumps({"format": FORMAT, "version": VERSION, "model": flatten(self, arrays)})
        arrays[_DOCUMENT] = np.frombuffer(document.encode(), np.uint8)
        with atomic_file(path, "wb") as file:
            np.savez(file, **arrays)

    def scores(self, features: Any) -> np.ndarray:
        """Return the logits (n, K) for features (n, D).

        If the dataset was a table, pass a table: a path or a DataFrame. After `model=backbone`, pass a list of paths.
        """
        if getattr(self.scorer, "backbone", None):
            return self.scorer.scores(Pictures.of("", list(map(Path, features)), lambda row, cause: MlcllError(cause)))
        if self.recipe:
            source = InputTable(features)
            model = cast(Any, self)  # InputTable expects a tagger's model, but reads only its recipe and labels
            frames = source.frames(model, source.open(model))
            parts = [self.scorer.scores(self.recipe.transform(frame)) for _, frame in frames]
            return np.vstack([np.zeros((0, len(self.labels))), *parts])
        matrix = as_matrix(features)
        if matrix.ndim != 2 or matrix.shape[1] != self.num_features:
            raise MlcllError(f"expected features of shape (n, {self.num_features}), got {matrix.shape}")
        if self.medians is not None:
            matrix = dense(matrix)
            matrix = np.where(np.isnan(matrix), self.medians, matrix)
        return self.scorer.scores(matrix)

    def predict(self, features: Any) -> np.ndarray:
        """Return the predicted sets, as booleans (n, K)."""
        return self.scorer.sets(self.scores(features))
