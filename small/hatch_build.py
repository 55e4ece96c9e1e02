"""Puts the package into the small install's sdist and wheel, from outside this folder where need be."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Where each part of the checkout goes in the wheel. In the sdist it keeps its name.
_PLACES_IN_WHEEL = {"mlcll": "mlcll", "conf": "mlcll/conf", "LICENSE": "mlcll/LICENSE"}


class IncludeSources(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """The sources are one folder up in a checkout, and beside this file in an unpacked sdist."""
        here = Path(self.root)
        is_unpacked_sdist = (here / "PKG-INFO").exists()
        sources = here if is_unpacked_sdist else here.parent
        for name, place_in_wheel in _PLACES_IN_WHEEL.items():
            build_data["force_include"][str(sources / name)] = place_in_wheel if self.target_name == "wheel" else name
