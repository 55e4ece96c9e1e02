"""What every figure shares: its style, a method's colour, and saving it as PNG and PDF."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mlcll.report.markup import FORMULAS, one_line, split_formulas
from mlcll.report.naming import CEILING, FLOOR
from mlcll.report.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names are users' text
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titley": 1,  # finding room for a title is a third of the drawing time
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
}
# Okabe and Ito's colours, which colour-blind readers can tell apart, without their yellow and black; then darker ones.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
COLOURS += ["#882255", "#999933", "#332288", "#8C510A"]
MARKERS = "osD^vP<X>"  # one fewer than the colours, so that a pair repeats late
_LONGEST_NAME = 44
LETTER = 0.085  # a generous width for one letter, in inches


@dataclass(frozen=True)
class Picture:
    name: str  # of its files and its LaTeX label
    caption: str
    png: bytes
    pdf: bytes


def short(name: str) -> str:
    """Shorten a long name in the middle. Its end is kept, because settings and "(oracle)" stand there."""
    text = one_line(name)
    half = _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME or len(split_formulas(text)) > 1 else f"{text[: half - 1]}…{text[-half:]}"


def line_style(view: View, title: str) -> dict[str, Any]:
    """Return the colour, dashes and marker of a column, which are the same in every figure."""
    methods = {column.title: column.method for column in view.columns}
    if methods[title] in (FLOOR, CEILING):
        colour, dashes = ("0.45", "--") if methods[title] == FLOOR else ("black", ":")
        return {"color": colour, "linestyle": dashes, "marker": ""}
    place = [column_title for column_title, method in methods.items() if method not in (FLOOR, CEILING)].index(title)
    return {"color": COLOURS[place % len(COLOURS)], "linestyle": "-", "marker": MARKERS[place % len(MARKERS)]}


@contextmanager
def drawing(width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of this size in inches. Callers place the axes, as a layout engine would draw it twice more."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks
        yield Figure(figsize=(width, height), dpi=100)


def _set_formulas(figure: "Figure") -> None:
    """Typeset the formulas in a figure's text. One that Matplotlib cannot parse stays as it was typed."""
    from matplotlib.mathtext import MathTextParser
    from matplotlib.text import Text

    if not FORMULAS.get():
        return
    for label in figure.findobj(Text):
        if len(parts := split_formulas(label.get_text())) > 1:
            text = "".join(part if place % 2 else part.replace("$", r"\$") for place, part in enumerate(parts))
            with suppress(ValueError):
                MathTextParser("path").parse(text)
                label.set(text=text, parse_math=True)


def picture(figure: "Figure", name: str, caption: str) -> Picture:
    """Render the figure as PNG and PDF. Call this inside `drawing`.

    Neither file holds a date, so equal results give equal bytes.
    """
    _set_formulas(figure)
    png = io.BytesIO()
    pdf = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, caption, png.getvalue(), pdf.getvalue())
