"""Telling mlcll's own config.yaml from a user's, which must never be overwritten."""

from pathlib import Path

import yaml

from mlcll.store.identity import digest

# Version 1 did not sign its config.yaml, but always wrote these keys.
_KEYS_OF_VERSION_1 = {"lrs", "max_folds", "annotation", "optimizer", "trainer", "output_dir"}


def signed(text: str) -> str:
    """Put a comment with the text's digest before it, which later shows whether the file has been edited."""
    return f"# Written by mlcll, which replaces it unless it has been edited ({digest(text)}).\n{text}"


def is_our_config(path: Path) -> bool:
    """Tell whether mlcll wrote this config.yaml and nobody has edited it since."""
    try:
        text = path.read_text(encoding="utf-8")
        if text == signed(text.partition("\n")[2]):
            return True
        config = yaml.safe_load(text)
    except (OSError, ValueError, yaml.YAMLError):
        return False
    has_records = (path.parent / "current").is_dir()
    has_comments = "\n#" in "\n" + text
    return has_records and not has_comments and isinstance(config, dict) and set(config) >= _KEYS_OF_VERSION_1
