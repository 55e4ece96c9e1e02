"""Telling the user what to install when an import fails.

The advice names third-party packages and never `mlcll[extra]`, because no package called mlcll on PyPI is ours.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from mlcll.core.errors import MlcllError

# For each extra, the modules that it brings, with the names that pip knows them by.
_EXTRAS = {
    "ask": {"starlette": "starlette", "uvicorn": "uvicorn"},
    "serve": {"jsonschema": "jsonschema", "starlette": "starlette", "uvicorn": "uvicorn"},
    "encoder": {"sentence_transformers": "sentence-transformers"},
    "images": {"PIL": "pillow", "transformers": "transformers"},
    "llm": {"openai": "openai"},
    "onnx": {"onnxruntime": "onnxruntime", "tokenizers": '"tokenizers<1"', "huggingface_hub": "huggingface-hub"},
}
# Modules that are best installed on their own, with the names that pip knows them by.
_SINGLE_PACKAGES = {"onnx": "onnx", "pyarrow": "pyarrow", "sklearn": "scikit-learn"}
# Modules that the full install has and the small one lacks.
_FULL_INSTALL_ONLY = (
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
    """An optional package is missing. The message says what to install."""


def _advice(module: str, extra: str | None) -> str | None:
    """Return the words that follow "needs" for a missing module, or None if it is none that mlcll depends on."""
    if module in _SINGLE_PACKAGES:
        return f"a package that is not installed: pip install {_SINGLE_PACKAGES[module]}"
    extras_with_module = [name for name, modules in _EXTRAS.items() if module in modules]
    if extras_with_module or (extra and module == "torch"):
        extra = extra or extras_with_module[0]
        return f"the {extra} extra: pip install {' '.join(_EXTRAS[extra].values())}"
    if module in _FULL_INSTALL_ONLY:
        return f"the full install, as {module} is missing: pip uninstall mlcll-small, then pip install . in a checkout"
    return None


@contextmanager
def needed_by(purpose: str, extra: str | None = None) -> Iterator[None]:
    """Turn a failed import in the block into advice. `extra` is the extra to name, if several bring the module."""
    try:
        yield
    except ModuleNotFoundError as error:
        if advice := _advice((error.name or "").partition(".")[0], extra):
            raise MissingPackageError(f"{purpose} needs {advice}") from None
        raise
