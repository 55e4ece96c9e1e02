"""Finding a table's rows by their words or their meaning."""

from functools import cached_property

import numpy as np

from mlcll.features.words import split_words
from mlcll.tagger.training_data import TrainingData

_MOST_WORDS = 30


class Search:
    """Over the cells of the `columns`, the ids, and any encoder's vectors of the texts."""

    def __init__(self, data: TrainingData, columns: list[str]) -> None:
        self._data = data
        self._columns = columns

    @cached_property
    def _texts(self) -> list[str]:
        cells = zip(self._data.ids, *(self._data.cells[name] for name in self._columns), strict=True)
        return [" ".join(own).casefold() for own in cells]

    def rows(self, query: str) -> np.ndarray:
        """Those that hold all its words, then the others by meaning or, with no encoder, by the rarest words held."""
        words = list(dict.fromkeys(split_words(query)))[:_MOST_WORDS]
        n_rows = len(self._texts)
        if not words:
            return np.arange(0)
        holds = np.array([[word in text for text in self._texts] for word in words])
        rarity = np.log((1 + n_rows) / (0.5 + holds.sum(1)))
        nearness = rarity @ holds / np.log([2 + len(text) for text in self._texts])
        if encoded := [column for column in self._data.frame.columns if column.kind == "embedding"]:
            nearness = 1 + np.max([own.values @ own.with_texts([query]).values[0] for own in encoded], axis=0)
        return np.lexsort((-nearness, ~holds.all(0)))[: np.count_nonzero(nearness > 0)]
