"""Importing Lightning, which is most of a small run's time."""

import gc
import importlib
import sys


def import_lightning() -> None:
    """Import it with the collector paused, which would walk the growing heap again and again and find nothing."""
    if "lightning" in sys.modules:
        return
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module("lightning")
        if not gc.get_freeze_count():  # moves the new objects to the oldest generation without visiting them
            gc.freeze()
            gc.unfreeze()
    finally:
        if was_enabled:
            gc.enable()
