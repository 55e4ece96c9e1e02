"""Sections as Markdown, LaTeX and HTML. Every string is escaped here, and nowhere else."""

import base64
import html
import re
from collections.abc import Iterator, Sequence

from mlcll.report.tables import Entry, Section, Table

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
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 84rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccd2dc }
.scroll { overflow-x: auto; margin: 1.4rem 0 }
table { border-collapse: collapse; font-size: 13.5px; font-variant-numeric: tabular-nums; border-bottom: 2px solid }
caption { text-align: left; font-weight: 600; white-space: nowrap; padding-bottom: .3rem }
th, td { padding: .25rem .55rem; text-align: left; white-space: nowrap }
thead { border-top: 2px solid; border-bottom: 1px solid }
tbody tr:nth-child(even) { background: #f2f4f8 }
img { max-width: 100% }
"""


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", html.escape(_one_line(text), quote=False))


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))


def markdown_table(table: Table) -> str:
    def cell(entry: Entry) -> str:
        return f"{'**' * entry.bold}{_markdown_text(entry.text)}{'**' * entry.bold} {entry.mark}".rstrip()

    lines = [list(map(_markdown_text, table.header)), ["---"] * len(table.header)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [*lines, *(list(map(cell, row)) for row in table.rows)])


def as_markdown(sections: Sequence[Section]) -> str:
    parts = ["# mlcll report"]
    for section in sections:
        parts += [f"## {_markdown_text(section.title)}", " ".join(map(_markdown_text, section.notes))]
        for table in section.tables:
            parts += [f"### {_markdown_text(table.caption)}", markdown_table(table)]
    return "\n\n".join(parts) + "\n"


def as_latex(sections: Sequence[Section]) -> str:
    def cell(entry: Entry) -> str:
        text = _latex_text(entry.text)
        return (rf"\textbf{{{text}}}" if entry.bold else text) + _latex_text(entry.mark)

    lines = [r"% Needs \usepackage{booktabs}."]
    for section in sections:
        for table in section.tables:
            notes = section.notes if table is section.tables[0] else []
            lines += [
                r"\begin{table*}[htbp]\centering\scriptsize\setlength{\tabcolsep}{2pt}",
                rf"\caption{{{_latex_text(' '.join([f'{table.caption}: {section.title}.', *notes]))}}}",
                rf"\begin{{tabular}}{{{'l' * len(table.header)}}}\toprule",
                " & ".join(map(_latex_text, table.header)) + r" \\ \midrule",
                *(" & ".join(map(cell, row)) + r" \\" for row in table.rows),
                r"\bottomrule\end{tabular}\end{table*}",
                "",
            ]
        lines += [r"\clearpage"] * bool(section.tables)  # LaTeX can hold only so many tables in waiting
    return "\n".join(lines) + "\n"


def _html_table(table: Table) -> Iterator[str]:
    yield f'<div class="scroll"><table><caption>{html.escape(table.caption)}</caption><thead><tr>'
    yield "".join(f"<th>{html.escape(name)}</th>" for name in table.header) + "</tr></thead><tbody>"
    for row in table.rows:
        texts = (f"<strong>{html.escape(e.text)}</strong>" if e.bold else html.escape(e.text) for e in row)
        yield ("<tr>" + "".join(f"<td>{text} {e.mark}</td>" for text, e in zip(texts, row, strict=True)) + "</tr>")
    yield "</tbody></table></div>"


def as_html(sections: Sequence[Section], figures: Sequence[tuple[str, bytes]]) -> str:
    """`figures` are captions with PNG images, which are embedded."""
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><title>mlcll report</title>',
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style></head><body>',
        "<h1>mlcll report</h1>",
    ]
    for section in sections:
        parts.append(f"<h2>{html.escape(section.title)}</h2>")
        parts.append("<ul>" + "".join(f"<li>{html.escape(note)}</li>" for note in section.notes) + "</ul>")
        for table in section.tables:
            parts += _html_table(table)
    parts += ["<h2>Curves on the test folds</h2>"] * bool(figures)
    for caption, image in figures:
        parts.append(
            f'<p><img alt="{html.escape(caption)}" src="data:image/png;base64,{base64.b64encode(image).decode()}"></p>'
        )
    return "\n".join([*parts, "</body></html>\n"])
