"""Sections as Markdown, LaTeX and HTML. Every string is escaped here, and nowhere else."""

import base64
import html
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from mlcll.core.templates import templates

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
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_LATEX |= {
    letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)
}
# What pdflatex sets in its default fonts: ASCII, and the Latin letters but those that need the T1 encoding.
_PDFLATEX_SETS = re.compile("[ -~]|(?![ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])[À-ž]")

# As in Pandoc, so that "$5 or $6" is no formula.
_FORMULA = re.compile(r"\$(?=\S)[^$]+(?<=\S)\$(?!\d)")
FORMULAS: ContextVar[tuple[str, ...]] = ContextVar("formulas", default=())

_LATEX_DELIMITERS: dict[str, Any] = {
    f"{kind}_{side}_string": text
    for kind, pair in {"block": ("<%", "%>"), "variable": ("<<", ">>"), "comment": ("<#", "#>")}.items()
    for side, text in zip(("start", "end"), pair, strict=True)
}


def one_line(text: object) -> str:
    """Control characters, which LaTeX refuses and a terminal obeys, become U+FFFD."""
    return "".join("\ufffd" if unicodedata.category(c) in ("Cc", "Cs") else c for c in " ".join(str(text).split()))


@contextmanager
def with_formulas(names: Iterable[str]) -> Iterator[None]:
    """What stands between dollar signs in these names is set as mathematics. In any other text it stays text."""
    token = FORMULAS.set(tuple(formula for name in names for formula in _FORMULA.findall(one_line(name))))
    try:
        yield
    finally:
        FORMULAS.reset(token)


def split_formulas(text: str) -> list[str]:
    """Plain text and formulas by turns."""
    return re.split(f"({'|'.join(map(re.escape, FORMULAS.get()))})", text) if FORMULAS.get() else [text]


def _escaped(escape: Callable[[str], str], escape_formula: Callable[[str], str], text: str) -> str:
    """The filter `safe` exempts a slug."""
    if isinstance(text, Markup):
        return text
    parts = enumerate(split_formulas(one_line(text)))
    return "".join(escape_formula(part) if place % 2 else escape(part) for place, part in parts)


def _markdown_formula(formula: str) -> str:
    return html.escape(formula, quote=False).replace("|", r"\vert ")


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", html.escape(text, quote=False))


@cache
def _latex_character(character: str) -> str:
    if character in _LATEX or _PDFLATEX_SETS.match(character):
        return _LATEX.get(character, character)
    # XeLaTeX and LuaLaTeX take any character; pdflatex would stop, so it shows the number.
    return rf"{{\ifdefined\Umathcode {character}\else [U+{ord(character):04X}]\fi}}"


def _latex_text(text: str) -> str:
    return re.sub(r"-(?=-)|[!?](?=`)", r"\g<0>{}", "".join(map(_latex_character, text)))  # no ligatures


def _environment(ending: str) -> Environment:
    escapes = {"md": partial(_escaped, _markdown_text, _markdown_formula), "tex": partial(_escaped, _latex_text, str)}
    finalize = escapes.get(ending)
    delimiters = _LATEX_DELIMITERS
    environment = templates(__package__, ending == "html", finalize=finalize, **delimiters if ending == "tex" else {})
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment


def render(template: str, **values: Any) -> str:
    """The template's ending picks the escaping. LaTeX templates write <<value>> and <% block %>."""
    return _environment(template.rpartition(".")[2]).get_template(template).render(values)
