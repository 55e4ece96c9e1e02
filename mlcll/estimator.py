"""The scikit-learn face."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from mlcll.core.errors import MlcllError, require_integer
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import MIN_LABELS, Matrix, as_matrix, check_size
from mlcll.methods.registry import configured_method
from mlcll.metrics.formulas import mark_exposure
from mlcll.tabular.label_arrays import read_marks
from mlcll.validation.pipeline import fit_and_check


class ComplementaryClassifier(ClassifierMixin, BaseEstimator):
    """Learns the labels that rows have from labels that they are known NOT to have.

    Parameters
    ----------
    method : "auto", or any other method or loss that needs no true labels.
    labels : every label, in output order. By default a mask's columns, or the sorted labels that C names.
    cardinality : the mean number of labels a row, for "auto". Estimated if None.
    threshold : replaces the method's own threshold for `predict`.
    settings : the method's own settings, and `lr`, `epochs`, `batch_size`, `weight_decay`, `hidden` or
        `accelerator` for a method that is trained by gradient.
    check : whether `fit` also cross-fits the method to test it against the floor, at up to five more fits.
    random_state : a seed, a NumPy generator, or None for a fresh seed.

    Attributes
    ----------
    classes_ : the labels, in the order of the output columns.
    cardinality_ : for "auto", the given or estimated cardinality; otherwise None.
    check_ : the check's `gain`, `low`, `high`, `rows` and `beats_floor`, or None.
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        labels: Sequence[Any] | None = None,
        cardinality: float | None = None,
        threshold: float | None = None,
        settings: Mapping[str, Any] | None = None,
        check: bool = True,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.labels = labels
        self.cardinality = cardinality
        self.threshold = threshold
        self.settings = settings
        self.check = check
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        tags.classifier_tags.multi_label = tags.classifier_tags.poor_score = True
        return tags

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, np.random.Generator | np.random.RandomState):
            return int.from_bytes((self.random_state or np.random.default_rng()).bytes(4))
        require_integer("random_state", self.random_state, 0)
        return int(self.random_state)

    def _features(self, X: Any, reset: bool) -> Matrix:
        return as_matrix(validate_data(self, X, reset=reset, accept_sparse="csr", dtype=np.float32))

    def fit(self, X: Any, y: Any) -> "ComplementaryClassifier":
        """`y` holds what each row does NOT have: an (n, K) mask, one label a row, or a list of labels a row."""
        given = {"cardinality": self.cardinality, "threshold": self.threshold}
        own = {key: value for key, value in given.items() if value is not None}
        method = configured_method(self.method, own | dict(self.settings or {}))
        features = self._features(X, reset=True)
        mask, labels = read_marks(y, features.shape[0], self.labels)
        if len(labels) < MIN_LABELS:
            raise MlcllError(
                f"at least {MIN_LABELS} labels are needed, got {len(labels)} class(es); list all in `labels`"
            )
        check_size("X", len(mask), features.shape[1], len(labels))
        table = EvidenceTable.of_marks(features, mask)
        _, scorer, self.check_, *_ = fit_and_check(method, table, labels.tolist(), self._seed(), self.check)
        self.classes_, self.cardinality_, self._scorer = labels, getattr(scorer, "cardinality", None), scorer
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """(n, K) scores, higher for a likelier label. They are not probabilities."""
        check_is_fitted(self, "classes_")
        return self._scorer.scores(self._features(X, reset=False))

    def _has_probabilities(self) -> bool:
        return self._scorer.gives_probabilities if hasattr(self, "_scorer") else self.method == "auto"

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, K) probabilities that each label is relevant. Only "auto" has them."""
        scores = self.decision_function(X)
        return self._scorer.figures(scores)

    def predict(self, X: Any) -> np.ndarray:
        """(n, K) of 0 and 1, where 1 means that the row HAS the label."""
        scores = self.decision_function(X)
        return self._scorer.sets(scores).astype(int)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """One minus the mean reciprocal rank of the marks in `y`: higher is better, and no true label is needed."""
        scores = self.decision_function(X)
        mask, _ = read_marks(y, len(scores), self.classes_)
        weights = None if sample_weight is None else np.asarray(sample_weight)[mask.any(1)]
        return 1 - float(np.average(mark_exposure(scores, mask), weights=weights))
