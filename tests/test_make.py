import platform
import runpy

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
