"""The fit-and-score interface."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.evidence import EvidenceTable
from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix
from mlcll.datasets.folds import TrainingRows
from mlcll.training.watcher import Watcher


class LeftOut(NamedTuple):
    """How a model scores some of its training rows without their own evidence: as it would score new rows."""

    rows: np.ndarray  # (m,), in rising order
    logits: np.ndarray  # (m, K)
    is_sampled: np.ndarray  # (m,): the row is one of a random sample. The others are there for their answers
    # Set if `logits` come from a weaker model. It returns the full model's, which takes several training runs.
    cross_fit: Callable[[], np.ndarray] | None = None

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "LeftOut":
        """Return a copy with `change` applied to the logits, and to whatever `cross_fit` returns."""
        cross_fit = self.cross_fit
        return self._replace(logits=change(self.logits), cross_fit=(lambda: change(cross_fit())) if cross_fit else None)

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of each of these rows in `self.rows`, or -1 for a row that is not there."""
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[places] == rows, places, -1)


class Scorer(Storable):
    """A fitted model: plain arrays that score rows without torch."""

    gives_probabilities: ClassVar[bool] = False

    def findings(self, labels: Sequence[object]) -> list[str]:
        """Return sentences on what training found out about the evidence, or had to assume."""
        return []

    def scores(self, features: Matrix) -> np.ndarray:
        """Return (n, K) scores, which are higher for a likelier label."""
        raise NotImplementedError

    def sets(self, scores: np.ndarray) -> np.ndarray:
        """Return the predicted label sets for these scores, as (n, K) booleans."""
        return scores > 0.5

    def sets_for(self, aim: str, scores: np.ndarray) -> np.ndarray:
        """Return the sets with the highest expected F1 in each row (aim "f1"), or a low Hamming loss ("hamming")."""
        raise MlcllError(f"the sets for {aim!r} need probabilities, which only method auto gives")

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        """Return what to show a user: probabilities where the method has them, else the scores."""
        return scores


class WrappingScorer(Scorer):
    """Changes the scores of an `inner` scorer, and keeps its rules."""

    inner: Scorer

    @property
    def gives_probabilities(self) -> bool:  # type: ignore[override]
        return self.inner.gives_probabilities

    def sets(self, scores: np.ndarray) -> np.ndarray:
        return self.inner.sets(scores)

    def sets_for(self, aim: str, scores: np.ndarray) -> np.ndarray:
        return self.inner.sets_for(aim, scores)

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return self.inner.confidences(scores)

    def findings(self, labels: Sequence[object]) -> list[str]:
        return self.inner.findings(labels)


class Method:
    """A way to learn from evidence. A subclass implements `learn`, or `fit_folds` to train several folds at once."""

    selection = "none"
    reads_descriptions = False

    @property
    def uses(self) -> frozenset[str]:
        """The kinds of evidence that it learns from or respects. The pipeline refuses any other."""
        return frozenset({"marks"})

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        """Fit on rows that all have evidence."""
        raise NotImplementedError

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        """Yield one model for each fold. By default it is trained on those rows of the fold that have evidence."""
        for fold in folds:
            yield self.learn(table.take(fold.informed(table.evidence).rows), fold.seed)

    @property
    def has_hamming_sets(self) -> bool:
        """Whether an experiment measures the Hamming loss on the sets for "hamming", in place of the usual ones."""
        return False

    def fit(self, table: EvidenceTable, seed: int) -> Scorer:
        """Return one model, trained on the whole table."""
        (scorer,) = self.fit_folds(table, [TrainingRows(np.arange(table.evidence.shape[0]), seed)])
        return scorer
