"""Simulated annotation: from true labels to evidence."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logsumexp

from mlcll.core.errors import MlcllError, require_choice, require_integer, require_number
from mlcll.core.evidence import Evidence
from mlcll.core.seeds import generator
from mlcll.core.tables import MIN_LABELS, SupervisedTable, dense, row_blocks
from mlcll.datasets.transitions import read_transition
from mlcll.features.recipe import fit_recipe, needs_recipe
from mlcll.metrics.formulas import rankable_rows

PAPERS_LABELS = 15
_WEAK_TAGGER_ROWS = 100  # enough for guesses that are often right, and often near misses

# The kind of evidence that each kind of annotation gives.
EVIDENCE = dict.fromkeys(("marks", "suggestions", "candidates"), "marks") | {
    "questions": "answers",
    "rows": "answers",
    "named": "named",
}


def default_labels(name: object) -> int | str:
    """Return the `labels` of an annotation that the user asked for by this name, unless they set `labels` too.

    Asking for top15 keeps 15 labels of any dataset. Otherwise the dataset decides, in `Annotation.for_dataset`.
    """
    return PAPERS_LABELS if name == "top15" else "auto"


@dataclass(frozen=True)
class Annotation:
    """Keep the `labels` most frequent labels (all if None) and draw `count` marks a row.

    `count="half"` is K/2, rounded up. A positive `bias` prefers labels that rarely occur with the
    row's true ones; a negative one prefers near misses. The other kinds: "questions" asks `count` yes/no questions,
    "suggestions" marks a weak tagger's best wrong guesses, "named" names `count` true labels, "candidates" marks every
    irrelevant label but `count`, and "rows" asks about every label.

    Marks may instead follow a `transition` matrix, and any kind of evidence a `process` of the user's own.
    """

    name: str = "top15"
    labels: Any = PAPERS_LABELS  # or "auto", until `for_dataset` settles it
    count: int | str = 1
    bias: float = 0.0
    kind: str = "marks"
    audit: int = 0  # training rows whose whole set is known
    noise: float = 0.0  # marks hit a true label at this share of the blind rate; answers are flipped at this rate
    favour: float = 1.0  # the likeliest label is drawn this many times as often as the least likely
    budget: int | None = None  # the judgements in all, on random rows; by default every row gets its `count`
    transition: str | None = None  # a file with the probability of each mark, given each true label
    process: str | None = None  # the dotted path of a function from true labels to the cells that are chosen
    settings: Mapping[str, Any] | None = field(default=None, hash=False)  # further arguments for `process`

    def __post_init__(self) -> None:
        if self.labels not in (None, "auto"):
            require_integer("annotation.labels", self.labels, MIN_LABELS)
        if self.count != "half":
            require_integer("annotation.count, unless it is 'half',", self.count, 0 if self.audit else 1)
        require_choice("annotation.kind", self.kind, EVIDENCE)
        require_integer("annotation.audit", self.audit, 0)
        require_number("annotation.noise", self.noise, 0, 1)
        require_number("annotation.favour", self.favour, 1)
        if self.kind == "suggestions" and (self.bias or self.noise or self.favour != 1):
            raise MlcllError("suggestions are a tagger's guesses, so annotation.bias, .noise and .favour do not apply")
        if EVIDENCE[self.kind] != "marks" and self.bias:
            raise MlcllError("annotation.bias does not apply to questions or named labels, as it draws false labels")
        if self.kind == "candidates" and self.noise:
            raise MlcllError("annotation.noise does not apply to candidates, which always hold the true labels")
        if self.budget is not None:
            require_integer("annotation.budget", self.budget, 1)
        require_number("annotation.bias", self.bias)
        if (self.transition or self.process) and (self.bias or self.noise or self.favour != 1):
            raise MlcllError(
                "annotation.bias, .noise and .favour do not apply to a transition matrix or your own process"
            )
        if self.transition and (self.process or self.kind != "marks"):
            raise MlcllError("annotation.transition draws marks, so it goes with no other kind and no process")
        if self.process and self.kind not in ("marks", "named", "questions"):
            raise MlcllError("your own annotation process needs the kind marks, named or questions")

    def for_dataset(self, entry: Mapping[str, Any], n_labels: int) -> "Annotation":
        """Return the annotation with `labels="auto"` and `count="half"` settled by a dataset's config, `entry`.

        Keeping 15 labels is the paper's protocol, so other data keeps all of its labels.
        """
        settled = self
        if self.labels == "auto":
            follows_paper = "files" in entry or n_labels <= PAPERS_LABELS
            settled = dataclasses.replace(settled, labels=PAPERS_LABELS if follows_paper else None)
        if settled.count == "half" and settled.labels is None and "half_count" in entry:
            settled = dataclasses.replace(settled, count=entry["half_count"])
        return settled

    def require_possible(self, table: SupervisedTable) -> None:
        """Refuse, before any work, what cannot be drawn for this filtered table."""
        self._count(table.labels.shape[1])
        if self.transition:
            self._by_transition(table, 0)
        if self.process:
            self._import_process()

    def _import_process(self) -> Callable[..., Any]:
        try:
            process = pkgutil.resolve_name(str(self.process))
            arguments = inspect.signature(process).parameters
            inspect.signature(process).bind_partial(None, **self.settings or {})
        except (ImportError, AttributeError, ValueError, SyntaxError, TypeError) as error:
            raise MlcllError(f"annotation {self.name}: cannot use {self.process} ({error})") from error
        if self.count != 1 and "count" not in arguments:
            raise MlcllError(f"annotation.count has no effect, as {self.process} has no parameter count")
        return process

    def _by_process(self, table: SupervisedTable, seed: int) -> np.ndarray:
        """Return the cells that the user's process chooses. It gets the true labels, and any extras that it names."""
        process = self._import_process()
        truth = table.labels
        offered = {
            "rng": generator(seed, "annotation"),
            "count": self._count(truth.shape[1]),
            "names": table.label_names,
            "features": table.features,
        }
        wanted = {name: value for name, value in offered.items() if name in inspect.signature(process).parameters}
        chosen = np.asarray(process(truth.copy(), **wanted, **self.settings or {}))
        if chosen.shape != truth.shape or not np.isin(chosen, (0, 1)).all():
            raise MlcllError(f"{self.process} must give a mask of 0 and 1 of shape {truth.shape}; got {chosen.shape}")
        return chosen.astype(bool)

    def _by_transition(self, table: SupervisedTable, seed: int) -> np.ndarray:
        """Return marks drawn from the transition matrix.

        A row's probabilities are the mean of its true labels' rows. Only the diagonal puts a mark on a true label.
        """
        truth = table.labels
        matrix = read_transition(Path(str(self.transition)).expanduser(), table.label_names)
        weights = np.where(truth, matrix.diagonal(), truth @ matrix)
        with np.errstate(divide="ignore"):
            keys = np.log(weights) + generator(seed, "annotation").gumbel(size=truth.shape)
        return _largest(keys, self._count(truth.shape[1]))

    def filter(self, table: SupervisedTable) -> SupervisedTable:
        """Return the table with only the kept labels, and the rows that have some of them but not all."""
        n_labels = table.labels.shape[1]
        if n_labels < MIN_LABELS:
            raise MlcllError(f"the data has {n_labels} labels; at least {MIN_LABELS} are needed")
        kept = np.sort(np.argsort(-table.labels.sum(0), kind="stable")[: self.labels])
        labels = table.labels[:, kept]
        rows = np.flatnonzero(rankable_rows(labels))
        if not len(rows):
            raise MlcllError("no row has both a relevant and an irrelevant label")
        label_names = tuple(table.label_names[j] for j in kept)
        return dataclasses.replace(table, labels=labels, label_names=label_names).take(rows)

    def _count(self, n_labels: int) -> int:
        if self.kind == "rows":
            return n_labels
        count = (n_labels + 1) // 2 if self.count == "half" else int(self.count)
        most = n_labels if self.kind == "questions" else n_labels - 1
        if count > most:
            raise MlcllError(f"annotation.count must be from 1 to {most} here, got {count}")
        return count

    def draw(self, labels: np.ndarray, seed: int) -> np.ndarray:
        """Return an (n, K) mask of the cells that are marked, named, asked about or false candidates.

        A row with too few eligible cells gets them all.
        """
        n_rows, n_labels = labels.shape
        rng = generator(seed, "annotation")
        overlap = _overlap(labels) if self.bias else None
        favoured = generator(seed, "favour").permutation(np.linspace(0, np.log(self.favour), n_labels))
        chosen = np.zeros(labels.shape, dtype=bool)
        for block in row_blocks(n_rows, n_labels):
            barred = ~labels[block] if self.kind == "named" else labels[block]
            sizes = barred.sum(1, keepdims=True)
            # The largest Gumbel-perturbed log weights are a weighted draw without replacement.
            keys = rng.gumbel(size=barred.shape) + favoured
            if overlap is not None:
                distances = np.where(barred, -np.inf, -self.bias * (barred @ overlap) / np.maximum(sizes, 1))
                # The bias moves marks among the irrelevant labels, and leaves the share of wrong ones as it is.
                mean = logsumexp(distances, 1, keepdims=True) - np.log(np.maximum(n_labels - sizes, 1))
                keys += np.where(barred, 0, distances - np.nan_to_num(mean, neginf=0))
            if EVIDENCE[self.kind] != "answers":
                # With this weight on each barred label, one is hit with probability noise * size / K.
                weight = self.noise * (n_labels - sizes) / np.maximum(n_labels - self.noise * sizes, 1e-9)
                with np.errstate(divide="ignore"):
                    keys = np.where(barred, keys + np.log(weight), keys)
            chosen[block] = _largest(keys, self._count(n_labels))
        return chosen

    def _within_budget(self, chosen: np.ndarray, is_test: np.ndarray | None, seed: int) -> np.ndarray:
        """Keep the chosen cells of rows in random order, until the budget is spent.

        None of it is spent on the test rows of a given split.
        """
        if self.budget is None:
            return chosen
        rows = generator(seed, "budget").permutation(
            np.arange(len(chosen)) if is_test is None else np.flatnonzero(~is_test)
        )
        spent = chosen.sum(1)[rows].cumsum()
        is_kept = np.zeros(len(chosen), dtype=bool)
        if not spent[0] <= self.budget <= spent[-1]:
            raise MlcllError(f"annotation.budget must be from {spent[0]} to {spent[-1]} here, got {self.budget}")
        is_kept[rows[spent <= self.budget]] = True
        return chosen & is_kept[:, None]

    def simulate(self, table: SupervisedTable, seed: int) -> Evidence:
        """Return every row's simulated evidence. The audit depends on the fold, so `with_audit` adds it."""
        truth = table.labels
        if self.kind == "suggestions":
            chosen = _largest(np.where(truth, -np.inf, suggester_scores(table, seed)), self._count(truth.shape[1]))
        elif self.process:
            chosen = self._by_process(table, seed)
        elif self.transition:
            chosen = self._by_transition(table, seed)
        else:
            chosen = self.draw(truth, seed)
        if self.kind == "candidates":  # every label that is neither true nor a false candidate is marked
            chosen = ~(truth | chosen)
        chosen = self._within_budget(chosen, table.is_test, seed)
        if EVIDENCE[self.kind] != "answers":
            return Evidence.of(**{EVIDENCE[self.kind]: chosen})  # type: ignore[arg-type]
        said_yes = truth & chosen
        said_yes[chosen] ^= generator(seed, "flips").random(chosen.sum()) < self.noise
        return Evidence.of(yes=said_yes, no=chosen & ~said_yes)

    def with_audit(self, evidence: Evidence, labels: np.ndarray, training_rows: np.ndarray, seed: int) -> Evidence:
        """Return `evidence` with the whole label sets of `self.audit` random training rows added."""
        if self.audit > len(training_rows):
            raise MlcllError(f"annotation.audit={self.audit} is more than the {len(training_rows)} training rows")
        audited = np.zeros(len(labels), dtype=bool)
        audited[generator(seed, "audit").permutation(training_rows)[: self.audit]] = True
        audit = Evidence.of(audit=labels & audited[:, None]).audit
        return dataclasses.replace(evidence, audited=audited, audit=audit)


def _largest(keys: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of each row's `count` largest keys, leaving out any that are minus infinity."""
    chosen = np.zeros(keys.shape, dtype=bool)
    np.put_along_axis(chosen, np.argpartition(-keys, max(count - 1, 0))[:, :count], True, axis=1)
    return chosen & (keys > -np.inf)


def suggester_scores(table: SupervisedTable, seed: int, n_rows: int = _WEAK_TAGGER_ROWS) -> np.ndarray:
    """Return the (n, K) scores of a ridge regression on a few rows' true labels.

    It simulates the suggestions of an annotation tool, and no learner sees it.
    """
    features = fit_recipe(table.features).transform(table.features) if needs_recipe(table.features) else table.features
    rng = generator(seed, "weak tagger")
    rows = rng.permutation(len(table.labels))[:n_rows]
    known = dense(features[rows]).astype(float)
    truth = table.labels[rows]
    # Measurements come in any units; sparse counts are left as they are.
    scale = 1 / np.maximum(features.std(0), 1e-12) if isinstance(features, np.ndarray) else np.ones(known.shape[1])
    centred = (known - known.mean(0)) * scale
    kernel = centred @ centred.T
    ridge = max(np.trace(kernel) / len(rows), 1e-12) * np.eye(len(rows))
    weights = scale[:, None] * (centred.T @ np.linalg.solve(kernel + ridge, truth - truth.mean(0)))
    tie_breaks = 1e-9 * rng.random(table.labels.shape)
    return features @ weights - known.mean(0) @ weights + truth.mean(0) + tie_breaks


def _overlap(labels: np.ndarray) -> np.ndarray:
    """Return a (K, K) matrix whose [j, k] is the share of the rows with label j that also have label k."""
    truth = labels.astype(np.float32)
    return (truth.T @ truth).astype(float) / np.maximum(labels.sum(0), 1)[:, None]
