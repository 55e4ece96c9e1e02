"""Sections as Markdown, LaTeX and HTML. Every string is escaped here, and nowhere else."""

import base64
import html
import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After \\ or \midrule, LaTeX would take these for an argument.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "•": r"$\bullet$",
    "∘": r"$\circ$",
}


_LATEX_DELIMITERS: dict[str, Any] = {
    f"{kind}_{side}_string": text
    for kind, pair in {"block": ("<%", "%>"), "variable": ("<<", ">>"), "comment": ("<#", "#>")}.items()
    for side, text in zip(("start", "end"), pair, strict=True)
}


def _one_line(text: object) -> str:
    return " ".join(str(text).split())


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", html.escape(_one_line(text), quote=False))


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))


def render(template: str, **values: Any) -> str:
    """The template's ending picks the escaping. LaTeX templates write <<value>> and <% block %>."""
    ending = template.rpartition(".")[2]
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=ending == "html",
        finalize={"md": _markdown_text, "tex": _latex_text}.get(ending),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **(_LATEX_DELIMITERS if ending == "tex" else {}),
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(template).render(values)
