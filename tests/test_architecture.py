"""The path that docs/architecture.md gives is the one that `train.py` takes."""

import pkgutil
import re
import sys

import pytest
from helpers import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").partition("## Layers")[0]
STACK, ORDINARY = (re.findall(r"^\| `([\w.]+)` \|", part, re.MULTILINE) for part in PAGE.split("`engine=lightning`"))


@pytest.mark.parametrize(
    ("settings", "path"),
    [([], STACK), (["engine=lightning"], [*STACK[:5], *ORDINARY, STACK[-1]])],
    ids=["stack", "ordinary"],
)
def test_the_documented_functions_run_in_the_documented_order(cli, tmp_path, settings, path):
    names = {pkgutil.resolve_name(f"mlcll.{name}").__code__: name for name in path}
    called = []

    def note(frame, event, argument):
        if event == "call" and frame.f_code in names:
            called.append(names[frame.f_code])

    small = "max_folds=1", "epochs=1", "lrs=[0.1,0.01]", "trainer=cpu", f"output_dir={tmp_path}"
    sys.settrace(note)
    try:
        status = cli("train", "loss=gdf", *small, *settings)[0]
    finally:
        sys.settrace(None)
    assert (status, list(dict.fromkeys(called))) == (0, path)
    assert len(path) == 9
