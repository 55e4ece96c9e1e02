"""Multi-label learning from quick judgements."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mlcll.core.errors import MlcllError, MlcllWarning
from mlcll.core.installs import needed_by

if TYPE_CHECKING:
    from mlcll.asking.asker import Asker
    from mlcll.asking.drafting import draft_labels
    from mlcll.estimator import AnswerClassifier, ComplementaryClassifier
    from mlcll.experiment.weights import FoldModel
    from mlcll.tagger.tagger import Tagger

__version__ = "0.1.0"
__all__ = [
    "AnswerClassifier",
    "Asker",
    "ComplementaryClassifier",
    "FoldModel",
    "MlcllError",
    "MlcllWarning",
    "Tagger",
    "draft_labels",
]
_HOMES = {
    "Asker": "mlcll.asking.asker",
    "FoldModel": "mlcll.experiment.weights",
    "Tagger": "mlcll.tagger.tagger",
    "draft_labels": "mlcll.asking.drafting",
}


def __getattr__(name: str) -> Any:
    # Late, so that `mlcll --help` does not wait for scikit-learn.
    if name in __all__:
        with needed_by(f"mlcll.{name}"):
            return getattr(import_module(_HOMES.get(name, "mlcll.estimator")), name)
    raise AttributeError(f"module 'mlcll' has no attribute {name!r}")
