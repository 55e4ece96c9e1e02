"""Importing a method that a user named."""

import sys

import pytest

from mlcll import MlcllError
from mlcll.methods.registry import MethodSpec, method_names


@pytest.fixture
def load(tmp_path, monkeypatch):
    (package := tmp_path / "own_methods").mkdir()
    (package / "__init__.py").touch()
    (package / "sound.py").write_text("class Method:\n    made = 7\n")
    (package / "heavy.py").write_text("import numba\n")
    (package / "odd.py").write_text("import not_a_package\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "numba", None)
    yield lambda target: MethodSpec("mine", "method", {"_target_": f"own_methods.{target}"}).load()
    for name in [name for name in sys.modules if name.startswith("own_methods")]:
        del sys.modules[name]


def test_only_methods_are_listed_as_methods():
    expected = ["auto", "floor", "fpml", "lift", "mlcl", "mlknn", "nmcb", "pml_lrs", "supervised"]
    assert method_names("method") == expected


def test_a_target_may_lie_inside_a_class(load):
    assert load("sound.Method.made") == load("sound:Method.made") == load("sound.Method").made == 7


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("heavy.Method", "the method mine needs the full install, as numba is missing"),
        ("odd.Method", "No module named 'not_a_package'"),
        ("sound.Other", "has no attribute 'Other'"),
    ],
)
def test_a_failed_import_names_its_cause(load, target, cause):
    with pytest.raises(MlcllError, match=cause):
        load(target)
