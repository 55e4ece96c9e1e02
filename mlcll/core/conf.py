"""Config groups by name, for callers that have no Hydra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from mlcll.core.errors import file_error, require_choice

PACKAGE = Path(__file__).resolve().parent.parent
# Inside an installed package, and beside it in a checkout.
CONF_DIR = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"


def conf_names(group: str, folders: Sequence[Path] = ()) -> list[str]:
    return sorted({path.stem for folder in (CONF_DIR, *folders) for path in (folder / group).glob("*.yaml")})


def conf_entry(group: str, name: str, folders: Sequence[Path] = ()) -> dict[str, Any]:
    require_choice(group, name, conf_names(group, folders))
    path = next(path for folder in (CONF_DIR, *folders) if (path := folder / group / f"{name}.yaml").is_file())
    try:
        entry = dict(yaml.safe_load(path.read_text(encoding="utf-8")) or {})
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise file_error(path, f"is not a YAML mapping ({' '.join(str(error).split())})") from error
    if "defaults" in entry:
        raise file_error(path, "has a defaults list, which only train.py and sweep.py read; write its settings out")
    return entry
