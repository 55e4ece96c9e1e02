"""These tests run hundreds of small commands in one process. The fixtures remove two costs that each would pay."""

import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def compose_each_config_once():
    """Hydra composes a config an extra time just to read `hydra.mode`, which is a third of a small run's time.

    No config here sets that key, so the answer is always None. Tests that start a new process run the real method.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hydra._internal.hydra.Hydra.get_mode", lambda *_, **__: None)
        yield


@pytest.fixture(autouse=True)
def collect_only_new_objects():
    """Hydra makes so many objects that the garbage collector would often scan all those of torch and Lightning too."""
    gc.freeze()
    yield
    gc.unfreeze()
