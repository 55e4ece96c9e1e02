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

# Jinja's usual braces would clash with LaTeX's.
_LATEX_DELIMITERS: dict[str, Any] = {
    "block_start_string": "<%",
    "block_end_string": "%>",
    "variable_start_string": "<<",
    "variable_end_string": ">>",
    "comment_start_string": "<#",
    "comment_end_string": "#>",
}


def one_line(text: object) -> str:
    """Put the text on one line. Control characters, which LaTeX refuses and a terminal obeys, become U+FFFD."""
    return "".join("\ufffd" if unicodedata.category(c) in ("Cc", "Cs") else c for c in " ".join(str(text).split()))


@contextmanager
def with_formulas(names: Iterable[str]) -> Iterator[None]:
    """Typeset what stands between dollar signs in these names as mathematics. Other dollar signs stay text."""
    token = FORMULAS.set(tuple(formula for name in names for formula in _FORMULA.findall(one_line(name))))
    try:
        yield
    finally:
        FORMULAS.reset(token)


def split_formulas(text: str) -> list[str]:
    """Split the text so that plain parts have the even indices, and formulas the odd ones."""
    formulas = FORMULAS.get()
    if not formulas:
        return [text]
    any_formula = "|".join(map(re.escape, formulas))
    return re.split(f"({any_formula})", text)


def _escaped(escape: Callable[[str], str], escape_formula: Callable[[str], str], text: str) -> str:
    """Escape the text's plain parts and its formulas. What a template has marked `safe` is left as it is."""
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
    delimiters = _LATEX_DELIMITERS if ending == "tex" else {}
    environment = templates(__package__, ending == "html", finalize=finalize, **delimiters)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment


def render(template: str, **values: Any) -> str:
    """Fill in a template, with the escaping that its ending calls for. LaTeX ones use <<value>> and <% block %>."""
    return _environment(template.rpartition(".")[2]).get_template(template).render(values)
