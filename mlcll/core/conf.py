"""Config groups by name, for callers that have no Hydra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from mlcll.core.errors import require_choice

PACKAGE = Path(__file__).resolve().parent.parent
# Inside an installed package, and beside it in a checkout.
CONF_DIR = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"


def conf_names(group: str, folders: Sequence[Path] = ()) -> list[str]:
    return sorted({path.stem for folder in (CONF_DIR, *folders) for path in (folder / group).glob("*.yaml")})


def conf_entry(group: str, name: str) -> dict[str, Any]:
    require_choice(group, name, conf_names(group))
    return dict(yaml.safe_load((CONF_DIR / group / f"{name}.yaml").read_text(encoding="utf-8")) or {})
