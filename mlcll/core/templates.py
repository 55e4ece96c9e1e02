"""Jinja templates: a package's own, and the line chart that pages share."""

from functools import cache
from typing import Any, NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

Points = list[tuple[float, float]]  # x and y, each from 0 to 1


class Chart(NamedTuple):
    """A line chart, as the macro in chart.html draws it."""

    title: str
    x_name: str
    x_ticks: list[tuple[float, str]]
    lines: dict[str, Points]
    band: Points | None = None  # the outline of an interval
    has_diagonal: bool = False


@cache
def templates(package: str, autoescape: bool = True, **options: Any) -> Environment:
    """Return a Jinja environment that finds the package's templates and the shared ones."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader(__package__, "shared_templates")])
    whitespace: dict[str, Any] = dict.fromkeys(("trim_blocks", "lstrip_blocks", "keep_trailing_newline"), True)
    return Environment(loader=loader, autoescape=autoescape, undefined=StrictUndefined, **whitespace, **options)
