"""What `evaluate` is asked to pick thresholds for: the best F1, a least precision, or a least accuracy."""

import dataclasses
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mlcll.core.errors import MlcllError, listed, require_number, warn
from mlcll.evidence.label_column import LabelIndex
from mlcll.tagger.model_file import Model
from mlcll.tagger.provenance import Step
from mlcll.tagger.sets import SetChoice
from mlcll.validation.audit import Evaluation
from mlcll.validation.thresholds import (
    JudgedCells,
    PrecisionAim,
    Thresholds,
    thresholds_for_f1,
    thresholds_for_precision,
)

OTHER_LABELS = ""  # as a key of `min_precision`


@dataclass(frozen=True)
class Aims:
    """The keywords of `Tagger.evaluate` that ask for thresholds."""

    best_f1: bool = False
    min_precision: float | Mapping[str, float] | None = None
    per_label: bool = False
    min_accuracy: float | None = None

    @property
    def _precisions(self) -> Mapping[Any, float]:
        if self.min_precision is None:
            return {}
        return self.min_precision if isinstance(self.min_precision, Mapping) else {OTHER_LABELS: self.min_precision}

    @property
    def wants_thresholds(self) -> bool:
        return self.best_f1 or bool(self._precisions)

    def check(self, model: Model, choice: SetChoice) -> None:
        """Raise an error, before any row is read, if the aims are invalid or do not go with this model and rule."""
        for precision in self._precisions.values():
            require_number("--min-precision", precision, 0, 1)
        if self.best_f1 and self._precisions:
            raise MlcllError("--best-f1 and --min-precision are two aims; give one")
        if self.per_label and OTHER_LABELS not in self._precisions:
            raise MlcllError("--per-label needs --min-precision P, which it then keeps for each label apart")
        self._precision_aims(model)
        if self.min_accuracy is None:
            return
        require_number("--min-accuracy", self.min_accuracy, 0, 1)
        if not model.scorer.gives_probabilities:
            raise MlcllError("--min-accuracy needs probabilities, which only method auto gives")
        if choice != SetChoice():
            raise MlcllError("--min-accuracy is about the model's own sets; leave out --threshold, --sets and --top-k")

    def _precision_aims(self, model: Model) -> list[PrecisionAim]:
        index = LabelIndex(model.labels)
        named = {}
        for name, precision in self._precisions.items():
            if name != OTHER_LABELS:
                if (label := index.find(str(name))) is None:
                    raise MlcllError(f"--min-precision: {index.unknown(str(name))}")
                named[label] = PrecisionAim(precision, (label,))
        others = tuple(label for label in range(len(model.labels)) if label not in named)
        if (precision := self._precisions.get(OTHER_LABELS, -1)) < 0 or not others:
            return list(named.values())
        if self.per_label:
            return [*named.values(), *(PrecisionAim(precision, (label,), is_optional=True) for label in others)]
        return [*named.values(), PrecisionAim(precision, others)]

    @property
    def _precision_wording(self) -> str:
        others = " for each label" if self.per_label else " for the other labels" if len(self._precisions) > 1 else ""
        parts = sorted(self._precisions.items(), key=lambda part: part[0] == OTHER_LABELS)
        return "a precision of " + listed(
            f"{precision:g}{others if name == OTHER_LABELS else f' for {name}'}" for name, precision in parts
        )

    def thresholds(self, cells: JudgedCells, model: Model) -> Thresholds:
        if self.best_f1:
            return thresholds_for_f1(cells, len(model.labels))
        picked = thresholds_for_precision(cells, model.labels, self._precision_aims(model), self._precision_wording)
        values = (
            f"{precision:g}" if name == OTHER_LABELS else shlex.quote(f"{name}={precision:g}")
            for name, precision in self._precisions.items()
        )
        return picked._replace(promise=" --min-precision ".join(values) + (" --per-label" if self.per_label else ""))


def with_aims_kept(model: Model, evaluation: Evaluation) -> Model:
    """Return the model with the thresholds that the evaluation picked, and with a record of that."""
    changed = model
    flags = []
    if picked := evaluation.thresholds:
        if model.certainty is not None and not evaluation.automation:
            warn("the new thresholds change the sets, so no accuracy is promised any more; give --min-accuracy too")
        changed = dataclasses.replace(
            changed,
            thresholds=picked.values,
            promised_precision=picked.promise,
            certainty=None,
            promised_accuracy="",
        )
        flags += ["--min-precision", *shlex.split(picked.promise)] if picked.promise else ["--best-f1"]
    if automation := evaluation.automation:
        accuracy = f"{automation.min_accuracy:g}"
        changed = dataclasses.replace(
            changed, certainty=automation.certainty, review_below=automation.threshold, promised_accuracy=accuracy
        )
        flags += ["--min-accuracy", accuracy]
    findings = tuple(str(outcome) for outcome in (picked, automation) if outcome)
    return changed.after(Step.now(["evaluate", *flags], inputs=evaluation.inputs, based_on=model.id, findings=findings))
