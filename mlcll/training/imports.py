"""Importing Lightning, which is most of a small run's time."""

import gc
import logging
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any

_PACKAGE = "torchmetrics"
_WANTED_BY_LIGHTNING = {"__version__": "__about__", "Metric": "metric", "MetricCollection": "collections"}


def _import_beside_bare_torchmetrics() -> None:
    """Put off that package's own start, which loads every metric and their libraries, until someone imports it."""
    spec: Any = find_spec(_PACKAGE)
    package: Any = module_from_spec(spec)
    package._logger = logging.getLogger(_PACKAGE)
    sys.modules[_PACKAGE] = package
    try:
        import_module(f"{_PACKAGE}.utilities")  # first, as it and `metric` import each other
        for name, module in _WANTED_BY_LIGHTNING.items():
            setattr(package, name, getattr(import_module(f"{_PACKAGE}.{module}"), name))
        import_module("lightning")
    finally:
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
            with suppress(ImportError, AttributeError):  # releases that are laid out otherwise start as usual
                _import_beside_bare_torchmetrics()
        import_module("lightning")
        if not gc.get_freeze_count():  # moves the new objects to the oldest generation without visiting them
            gc.freeze()
            gc.unfreeze()
    finally:
        if was_enabled:
            gc.enable()
