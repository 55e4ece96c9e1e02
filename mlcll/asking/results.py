"""What is made of a session's answers: the tagger, the labelled table and the new topics."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from mlcll.asking.backlog import Backlog
from mlcll.asking.fitting import Fitting
from mlcll.asking.history import History
from mlcll.core.errors import MlcllError
from mlcll.features.frame import Frame
from mlcll.methods.auto.method import Auto
from mlcll.tagger.labelled_table import labelled_rows
from mlcll.tagger.new_topics import Topic, find_topics
from mlcll.tagger.tagger import Tagger, fit_tagger
from mlcll.tagger.training_data import TrainingData


class Results:
    """Each result covers the whole table, so it first encodes any rows that are left."""

    def __init__(self, data: TrainingData, history: History, fitting: Fitting, backlog: Backlog, seed: int) -> None:
        self._data = data
        self._history = history
        self._fitting = fitting
        self._backlog = backlog
        self._seed = seed

    def _data_with_replies(self) -> TrainingData:
        return self._data.with_replies(self._history.replies)

    def tagger(self) -> Tagger:
        """Fit the tagger that `mlcll fit` would make of the same files."""
        data = self._data_with_replies()
        table = data.table
        if not table.evidence.informed.any() and table.descriptions is None and not table.evidence.guesses:
            raise MlcllError("there is nothing to learn from yet: answer some questions first")
        self._backlog.encode()
        return fit_tagger(Auto(), "auto", data, self._seed, check=False)

    def labelled_rows(self) -> Iterator[list[str]]:
        """Return a header, then each row's id and labels: as answered where there are answers, else as predicted."""
        return labelled_rows(self.tagger()._model, self._data_with_replies())

    @cached_property
    def new_topics(self) -> list[Topic]:
        """The groups of rows in the last table that are unlike the tables before it."""
        cells = self._data.cells
        fit = self._fitting.snapshot
        if len(cells.sheets) < 2:
            return []
        self._backlog.encode()
        is_new = cells.file_of_row == len(cells.sheets) - 1

        def predicted_sets(frame: Frame) -> np.ndarray:
            return fit.scorer.sets(fit.scores(frame))

        return find_topics(self._data.frame, is_new, predicted_sets, self._seed)
