"""Telling mlcll's own config.yaml from a user's, which must never be overwritten."""

from pathlib import Path

import yaml

from mlcll.store.identity import digest

# Every config.yaml that was written without a first line of its own has these.
_KEYS_OF_VERSION_1 = {"lrs", "max_folds", "annotation", "optimizer", "trainer", "output_dir"}


def signed(text: str) -> str:
    """The digest shows whether anyone has edited the file since."""
    return f"# Written by mlcll, which replaces it unless it has been edited ({digest(text)}).\n{text}"


def is_our_config(path: Path) -> bool:
    try:
        text = path.read_text(encoding="utf-8")
        if text == signed(text.partition("\n")[2]):
            return True
        config = yaml.safe_load(text)
    except (OSError, ValueError, yaml.YAMLError):
        return False
    has_records = (path.parent / "current").is_dir()
    return has_records and "\n#" not in "\n" + text and isinstance(config, dict) and set(config) >= _KEYS_OF_VERSION_1
