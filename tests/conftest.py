import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from mlcll.cli.main import main
from mlcll.core.conf import conf_entry
from mlcll.datasets.catalogue import load_dataset

pytest_plugins = ["worlds"]

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLCLL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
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


@pytest.fixture(autouse=True)
def forget_encoders(monkeypatch):
    monkeypatch.setattr("mlcll.features.encoder._loaded", {})


@pytest.fixture(autouse=True)
def forget_users_code(monkeypatch):
    """Commands put a user's folders on the import path. A later test must not find those modules."""
    before = list(sys.path)
    monkeypatch.setattr(sys, "path", list(before))
    yield
    added = {Path(folder) for folder in sys.path if folder not in before}
    for name, module in list(sys.modules.items()) if added else []:
        file = getattr(module, "__dict__", {}).get("__file__")
        if file and Path(file).parent in added:
            del sys.modules[name]


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("MLCLL_DATA") or not Path(os.environ["MLCLL_DATA"]).is_dir():
        pytest.skip("needs the real datasets: set MLCLL_DATA to their folder")
    return Path(os.environ["MLCLL_DATA"]).resolve()


@pytest.fixture(scope="session")
def inputs(data_dir):
    """Files in the forms that users' tools write."""
    if not (data_dir.parent / "inputs").is_dir():
        pytest.skip("needs the folder inputs beside MLCLL_DATA")
    return data_dir.parent / "inputs"


@pytest.fixture(scope="session")
def real(data_dir):
    def load(name):
        entry = conf_entry("dataset", name)
        if not (data_dir / entry["folder"]).is_dir():
            pytest.skip(f"needs {name} in {data_dir}")
        return load_dataset(entry, data_dir)

    return load


@pytest.fixture
def cli(capsys):
    """Runs `mlcll ...` in this process. Returns the exit status, stdout and stderr."""

    def run(*arguments):
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
