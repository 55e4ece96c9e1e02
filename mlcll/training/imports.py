"""Importing Lightning, which is most of a small run's time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any

_PACKAGE = "torchmetrics"
_WANTED_BY_LIGHTNING = {"__version__": "__about__", "Metric": "metric", "MetricCollection": "collections"}


@contextmanager
def _torchmetrics_base_classes() -> Iterator[None]:
    """Put off the package's own start, which loads every metric and their libraries, until someone imports it."""
    spec: Any = find_spec(_PACKAGE)
    package: Any = module_from_spec(spec)

    def missing(name: str) -> Any:
        if name in _WANTED_BY_LIGHTNING:
            return getattr(import_module(f"{_PACKAGE}.{_WANTED_BY_LIGHTNING[name]}"), name)
        if name.startswith("__"):
            raise AttributeError(name)
        del package.__getattr__
        spec.loader.exec_module(package)
        return getattr(package, name)

    package.__getattr__, sys.modules[_PACKAGE] = missing, package
    try:
        yield
    finally:
        if vars(package).pop("__getattr__", None):
            # The next import starts this same object, which already holds the submodules that Lightning uses.
            del sys.modules[_PACKAGE]
            spec.loader.create_module = lambda _: package
            sys.meta_path.insert(0, SimpleNamespace(find_spec=lambda name, *_: spec if name == _PACKAGE else None))


def import_lightning() -> None:
    """Import it with the collector paused, which would walk the growing heap again and again and find nothing."""
    if "lightning" in sys.modules:
        return
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        if _PACKAGE not in sys.modules:
            with _torchmetrics_base_classes():
                import_module("lightning")
        import_module("lightning")
        if not gc.get_freeze_count():  # moves the new objects to the oldest generation without visiting them
            gc.freeze()
            gc.unfreeze()
    finally:
        if was_enabled:
            gc.enable()
