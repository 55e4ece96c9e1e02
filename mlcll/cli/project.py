"""Filling in the flags that a command was not given from the working folder's project file."""

import os
import sys
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from mlcll.cli.flags import PROJECT_FILE
from mlcll.core.errors import MlcllError
from mlcll.core.files import is_model_head, is_stream

MODEL_ENDING = ".mlcll"
_HEAD_BYTES = 50


def _is_meant_as_model(path: Path) -> bool:
    if os.path.isdir(path) or path.suffix == MODEL_ENDING:
        return True
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return is_model_head(file.read(_HEAD_BYTES).decode(errors="replace"))


class Project:
    """The project as one command meets it. A folder with no project file has no settings, and remembers nothing."""

    def __init__(self, typed: Collection[str]) -> None:
        """`typed` names the flags that were on the command line."""
        self.typed = typed
        self.gave_tables = False

    @cached_property
    def _settings(self) -> dict[str, Any]:
        if not os.path.exists(PROJECT_FILE):
            return {}
        from mlcll.cli.project_file import read_settings

        return read_settings()

    def has(self, key: str) -> bool:
        return key in self._settings

    def fill_fit_flags(self, flags: dict[str, Any], **more_keys: str) -> None:
        """Set the tables and the flags of `fit` that were not typed, and say so. `more_keys` maps flags to keys."""
        key_of_flag = {"files": "tables"} | {flag: flag for flag in flags if flag != "files"} | more_keys
        present = {flag: key for flag, key in key_of_flag.items() if key in self._settings}
        used = {flag: key for flag, key in present.items() if flag not in self.typed}
        flags |= {flag: self._settings[key] for flag, key in used.items()}
        self.gave_tables = "files" in used
        if used:
            overruled = ", ".join(key for flag, key in present.items() if flag not in used)
            remark = f" Your flags overrule its {overruled}." if overruled else ""
            print(f"Using {PROJECT_FILE} for {', '.join(used.values())}.{remark}", file=sys.stderr)
        if not flags["files"]:
            raise MlcllError("give a table, or start a project with `mlcll init TABLE`")

    def model(self) -> Path:
        """Return the project's model, and say so."""
        if not self.has("model"):
            raise MlcllError("give MODEL, a file from `mlcll fit` or a folder from `mlcll export`")
        print(f"Using {PROJECT_FILE} for the model {self._settings['model']}.", file=sys.stderr)
        return Path(self._settings["model"])

    def fill_model(self, flags: dict[str, Any]) -> None:
        """Take the project's model unless one was given. A lone path that is no model is the command's FILE."""
        given = flags["model"]
        may_be_file = "file" in flags and "file" not in self.typed
        if given and (not may_be_file or _is_meant_as_model(given) or not self.has("model")):
            return
        if given:
            flags["file"] = given
        flags["model"] = self.model()

    def remember(self, key: str, path: Path) -> None:
        """Add a file that the command wrote to the project, and say so. Only a file about its own tables is added."""
        if self.gave_tables and not is_stream(path):
            from mlcll.cli.project_file import remember

            if remember(key, path):
                print(f"Added {path} to {key} in {PROJECT_FILE}.", file=sys.stderr)
