"""A sweep's table for a paper. It needs no package, and uses booktabs' rules if that is loaded."""

import re
import unicodedata
from pathlib import Path

from agentgym_train.sweep.grid import describe
from agentgym_train.sweep.table import Cell, SweepTable

# Libraries for this write commands that need packages, and one missing command stops a paper.
_SYMBOLS = {"≤": "le", "≥": "ge", "≠": "ne", "≈": "approx", "±": "pm", "\xd7": "times", "→": "to"}
for _greek in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _name = unicodedata.name(_greek).split()[-1].lower().replace("lamda", "lambda")
    _SYMBOLS[_greek] = _name if _greek.islower() else _name.title()
_SIGNS = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},
    **{sign: f"${sign}$" for sign in "<>|"},
    **{sign: rf"\texttt{{\char{ord(sign)}}}" for sign in '\\~^"'},
    **{sign: f"$\\{name}$" for sign, name in _SYMBOLS.items()},
}
_IN_EVERY_FONT = re.compile(r"[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿŁłŒœŠšŽžČč\u2013\u2014\u2018\u2019“”…]")


def latex_table(table: SweepTable) -> str:
    """To fit a page, intervals stand under their means, and tuned settings in the caption."""
    head, rows, notes = *table.cells(), table.notes()
    if "Tuned" in head:
        at = head.index("Tuned")
        head, rows = head[:at] + head[at + 1 :], [row[:at] + row[at + 1 :] for row in rows]
        tuned = (
            f"{each.variant.name}: {describe(each.point)}." for each in table.variants if each.point
        )
        notes.insert(1, " ".join(["Chosen for", *tuned]))
    body = []
    for row in rows:
        body.append(" & ".join(map(_text, row)) + r" \\")
        if any(cell.detail for cell in row):
            body[-1] += "[-2pt]"
            body.append(" & ".join(map(_detail, row)) + r" \\[2pt]")
    lines = [
        r"\begin{table}[t]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        *(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")),
        rf"\caption{{{escaped(' '.join(notes))}}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', Path(table.sweep.recipe).stem)}-sweep}}",
        r"\medskip",
        rf"\sbox0{{\begin{{tabular}}{{{''.join('c' if c.is_number else 'l' for c in rows[0])}}}",
        r"\toprule",
        " & ".join(map(escaped, head)) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        "% With graphicx, a table that is too wide shrinks to fit.",
        r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\box0}}\fi\fi",
        r"\usebox0",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    letters = unicodedata.normalize("NFKC", " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", "".join(map(_letter, letters)))


def _letter(letter: str) -> str:
    """One that pdfLaTeX cannot set shows as its code point."""
    if letter in _SIGNS or _IN_EVERY_FONT.fullmatch(letter):
        return _SIGNS.get(letter, letter)
    return f"(U+{ord(letter):04X})"


def _text(cell: Cell) -> str:
    if not (cell.is_number and cell.text):
        return escaped(cell.text)
    return "$" + cell.text.replace(",", "{,}").replace("*", r"\rlap{$^*$}") + "$"


def _detail(cell: Cell) -> str:
    ends = cell.detail.replace(",", "{,}").replace(" to ", ", ")
    text = f"$[{ends}]$" if cell.is_number else escaped(cell.detail)
    return rf"{{\scriptsize {text}}}" if cell.detail else ""
