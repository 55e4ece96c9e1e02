"""The scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import roc_auc_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from mlcll.core.errors import MlcllError, require_integer
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.tables import MIN_LABELS, Matrix, as_matrix, check_size
from mlcll.evidence.answer_arrays import read_answer_array
from mlcll.evidence.label_arrays import read_marks
from mlcll.methods.registry import configured_method
from mlcll.metrics.formulas import mark_exposure
from mlcll.validation.pipeline import fit_and_check


class _EvidenceClassifier(ClassifierMixin, BaseEstimator):
    def __init__(
        self,
        method: Any = "auto",
        *,
        labels: Sequence[Any] | None = None,
        cardinality: float | None = None,
        threshold: float | None = None,
        sets: str | None = None,
        settings: Mapping[str, Any] | None = None,
        config_dir: str | Path | None = None,
        check: bool = True,
        random_state: Any = None,
        trust_marks: bool = False,
    ) -> None:
        self.method = method
        self.labels = labels
        self.cardinality = cardinality
        self.threshold = threshold
        self.sets = sets
        self.settings = settings
        self.config_dir = config_dir
        self.check = check
        self.random_state = random_state
        self.trust_marks = trust_marks

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        # A search would take a classifier's y for true classes to stratify by, and refuse lists of labels and NaN.
        tags.estimator_type = None
        tags.classifier_tags.multi_label = tags.classifier_tags.poor_score = True
        return tags

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, np.random.Generator | np.random.RandomState):
            return int.from_bytes((self.random_state or np.random.default_rng()).bytes(4))
        require_integer("random_state", self.random_state, 0)
        return int(self.random_state)

    def _features(self, X: Any, reset: bool) -> Matrix:
        return as_matrix(validate_data(self, X, reset=reset, accept_sparse="csr", dtype=np.float32))

    def _learn(self, features: Matrix, evidence: Evidence, labels: np.ndarray) -> Self:
        given = {"cardinality": self.cardinality, "threshold": self.threshold, "sets": self.sets}
        settings = {key: value for key, value in given.items() if value is not None} | dict(self.settings or {})
        method = configured_method(self.method, settings, [Path(self.config_dir)] if self.config_dir else [])
        check_size("X", features.shape[0], features.shape[1], len(labels))
        table = EvidenceTable(features, evidence)
        seed = self._seed()
        fit = fit_and_check(method, table, labels.tolist(), seed, check=self.check, trust_marks=self.trust_marks)
        self.classes_ = labels
        self.check_ = fit.check
        self.findings_ = fit.findings
        self._scorer = fit.scorer
        self.cardinality_ = getattr(fit.scorer, "cardinality", None)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return (n, K) scores, higher for a likelier label. They are not probabilities."""
        check_is_fitted(self, "classes_")
        return self._scorer.scores(self._features(X, reset=False))

    def _has_probabilities(self) -> bool:
        return self._scorer.gives_probabilities if hasattr(self, "_scorer") else self.method == "auto"

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the (n, K) probabilities that each label is relevant. Only "auto" has them."""
        scores = self.decision_function(X)
        return self._scorer.confidences(scores)

    def predict(self, X: Any) -> np.ndarray:
        """Return (n, K) of 0 and 1, where 1 means that the row HAS the label."""
        scores = self.decision_function(X)
        return self._scorer.sets(scores).astype(int)


class ComplementaryClassifier(_EvidenceClassifier):
    """Learns the labels that rows have from labels that they are known NOT to have.

    Args:
        method: "auto", any other method that needs no true labels, or your own loss: a function, a module, or its
            dotted path.
        labels: Every label, in output order. By default a mask's columns, or the sorted labels that C names.
        cardinality: The mean number of labels a row, for "auto". Estimated if None.
        threshold: Replaces the method's own threshold for `predict`.
        sets: What the sets of "auto" aim at: "micro_f1" (the default), "hamming", or "f1" for each row's own F1.
        settings: The method's own settings. One that is trained by gradient also takes `lr` (a learning rate, or a
            list to choose from), `epochs`, `batch_size`, `weight_decay`, `hidden` and `accelerator`.
        config_dir: A folder of your own losses and methods, as for a sweep.
        check: Whether `fit` also cross-fits the method to test it against the floor, at up to five more fits.
        random_state: A seed, a NumPy generator, or None for a fresh seed.
        trust_marks: Take the marks as they stand. Otherwise `fit` stops if they look like rejected suggestions, and
            allows for a label that was not always on offer.

    Attributes:
        classes_: The K labels, in the order of the output columns.
        cardinality_: For "auto", the given or estimated cardinality; otherwise None.
        check_: The check's `gain`, `low`, `high`, `rows` and `beats_floor`, or None.
        findings_: Sentences on what the method found out about the evidence, or had to assume.

    Example:
        ```python
        model = ComplementaryClassifier().fit(X, C)  # C[i, j] = 1: row i does NOT have label j
        model.predict_proba(X)
        ```
    """

    def fit(self, X: Any, y: Any, offered: Any = None) -> Self:
        """Learn from features `X` of shape (n, D).

        Args:
            X: A numeric array, sparse matrix or DataFrame.
            y: What each row does NOT have: an (n, K) mask, one label a row, or a list of labels a row.
            offered: An (n, K) mask of the labels that each row's marks were chosen from, if not all.
        """
        features = self._features(X, reset=True)
        mask, labels = read_marks(y, features.shape[0], self.labels)
        if len(labels) < MIN_LABELS:
            raise MlcllError(
                f"at least {MIN_LABELS} labels are needed, got {len(labels)} class(es); list all in `labels`"
            )
        if offered is None:
            return self._learn(features, Evidence.of(mask), labels)
        on_offer = np.asarray(offered.toarray() if sparse.issparse(offered) else offered, dtype=bool)
        if on_offer.shape != mask.shape or (mask & ~on_offer).any():
            raise MlcllError(f"offered must be a mask of shape {mask.shape} that includes every mark")
        offers, offer_of_row = np.unique(on_offer, axis=0, return_inverse=True)
        return self._learn(features, Evidence.of(mask, offers=offers, offer_of_row=offer_of_row.ravel()), labels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return one minus the mean reciprocal rank of the marks in `y`. Higher is better; it needs no true label."""
        scores = self.decision_function(X)
        mask, _ = read_marks(y, len(scores), self.classes_)
        weights = None if sample_weight is None else np.asarray(sample_weight)[mask.any(1)]
        return 1 - float(np.average(mark_exposure(scores, mask), weights=weights))


class AnswerClassifier(_EvidenceClassifier):
    """Learns the labels that rows have from yes/no answers about some of them.

    Its parameters and attributes are those of `ComplementaryClassifier`. The methods that take answers are "auto",
    "pbce" and "floor".

    Example:
        ```python
        model = AnswerClassifier().fit(X, A)  # A[i, j]: 1 yes, 0 no, NaN not asked
        model.predict_proba(X)
        ```
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from features `X` of shape (n, D).

        Args:
            X: A numeric array, sparse matrix or DataFrame.
            y: The answers, (n, K): 1 for yes, 0 for no and NaN where nobody asked. A sparse matrix holds 1 for yes
                and -1 for no.
        """
        features = self._features(X, reset=True)
        return self._learn(features, *read_answer_array(y, features.shape[0], self.labels))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the AUC on the answers in `y`: the probability that a yes scores above a no."""
        scores = self.decision_function(X)
        known, _ = read_answer_array(y, len(scores), self.classes_)
        rows, labels = np.hstack([known.yes.nonzero(), known.no.nonzero()])
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(roc_auc_score(np.arange(len(rows)) < known.yes.nnz, scores[rows, labels], sample_weight=weights))
