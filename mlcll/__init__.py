"""Multi-label learning from complementary labels."""

from typing import TYPE_CHECKING, Any

from mlcll.errors import MlcllError, MlcllWarning

if TYPE_CHECKING:
    from mlcll.estimator import ComplementaryClassifier

__version__ = "0.1.0"
__all__ = ["ComplementaryClassifier", "MlcllError", "MlcllWarning"]


def __getattr__(name: str) -> Any:
    # Late, so that `mlcll --help` does not wait for scikit-learn.
    if name == "ComplementaryClassifier":
        from mlcll.estimator import ComplementaryClassifier

        return ComplementaryClassifier
    raise AttributeError(f"module 'mlcll' has no attribute {name!r}")
