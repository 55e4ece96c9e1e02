"""Saying what to install. It names others' packages only: none called mlcll on PyPI is ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlcll.core.errors import MlcllError

# By extra: the modules that it brings, with their packages.
_EXTRAS = {
    "ask": {"starlette": "starlette", "uvicorn": "uvicorn"},
    "serve": {"starlette": "starlette", "uvicorn": "uvicorn"},
    "encoder": {"sentence_transformers": "sentence-transformers"},
    "images": {"PIL": "pillow", "transformers": "transformers"},
    "llm": {"openai": "openai"},
    "onnx": {"onnxruntime": "onnxruntime", "tokenizers": '"tokenizers<1"', "huggingface_hub": "huggingface-hub"},
}
_ALONE = {"onnx": "onnx", "pyarrow": "pyarrow", "sklearn": "scikit-learn"}
_FULL = (
    "arff",
    "hydra",
    "joblib",
    "lightning",
    "matplotlib",
    "numba",
    "omegaconf",
    "pooch",
    "tensorboard",
    "torch",
    "torchmetrics",
)


class MissingPackageError(MlcllError, ImportError):
    """The message says what to install."""


def _advice(module: str, extra: str | None) -> str | None:
    if module in _ALONE:
        return f"a package that is not installed: pip install {_ALONE[module]}"
    owners = [name for name, modules in _EXTRAS.items() if module in modules]
    if extra and (owners or module == "torch"):
        owners = [extra]
    if owners:
        return f"the {owners[0]} extra: pip install {' '.join(_EXTRAS[owners[0]].values())}"
    if module in _FULL:
        return f"the full install, as {module} is missing: pip uninstall mlcll-small, then pip install . in a checkout"
    return None


@contextmanager
def needed_by(purpose: str, extra: str | None = None) -> Iterator[None]:
    """Around imports that an install may lack. `extra` is the one to name, if several would do."""
    try:
        yield
    except ModuleNotFoundError as error:
        if advice := _advice((error.name or "").partition(".")[0], extra):
            raise MissingPackageError(f"{purpose} needs {advice}") from None
        raise
