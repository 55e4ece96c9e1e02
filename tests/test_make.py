import platform
import runpy
import tomllib

import pytest
from helpers import ROOT


@pytest.mark.parametrize(
    ("system", "machine", "macos", "torch"),
    [
        ("Linux", "x86_64", "", "torch==2.13.0"),
        ("Windows", "AMD64", "", "torch==2.13.0"),
        ("Darwin", "arm64", "14.0", "torch==2.13.0"),
        ("Darwin", "arm64", "13.6.1", "torch"),
        ("Darwin", "x86_64", "15.1", "torch"),
    ],
)
def test_torch_is_pinned_only_where_that_release_exists(monkeypatch, system, machine, macos, torch):
    for name, value in {"system": system, "machine": machine, "mac_ver": (macos, ("", "", ""), machine)}.items():
        monkeypatch.setattr(platform, name, lambda value=value: value)
    monkeypatch.delenv("TORCH", raising=False)
    requirement = runpy.run_path(str(ROOT / "make.py"))["torch_requirement"]
    assert requirement() == torch
    monkeypatch.setenv("TORCH", "torch>=2.4")
    assert requirement() == "torch>=2.4"


def test_the_small_install_asks_for_the_versions_that_the_full_one_does():
    small, full = (
        tomllib.loads((home / "pyproject.toml").read_text("utf-8"))["project"] for home in (ROOT / "small", ROOT)
    )
    assert set(small["dependencies"]) < set(full["dependencies"])
    for extra, requirements in small["optional-dependencies"].items():
        assert set(requirements) <= set(full["optional-dependencies"][extra])
