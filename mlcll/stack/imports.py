"""Importing Lightning, which is most of a small run's time."""

import gc
import importlib


def import_lightning() -> None:
    """Import it with the collector paused, which would walk the growing heap again and again and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module("lightning")
    finally:
        if was_enabled:
            gc.enable()
