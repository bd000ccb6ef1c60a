"""A sweep's table for a paper. It needs no package, and uses booktabs' rules if that is loaded."""

import re
import unicodedata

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
    head, rows = table.cells()
    columns = "".join("r" if cell.is_number else "l" for cell in rows[0])
    lines = [
        r"\begin{table}[t]",
        r"\centering\small",
        *(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")),
        rf"\caption{{{escaped(' '.join(table.notes()))}}}",
        r"\smallskip",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        " & ".join(map(escaped, head)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_cell, row)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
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


def _cell(cell: Cell) -> str:
    if not (cell.is_number and cell.text):
        return escaped(cell.text)
    mean = cell.text.replace(",", "{,}").replace("*", r"\rlap{$^*$}")
    ends = cell.interval.replace(",", "{,}").replace(" to ", ", ")
    return f"${mean}$" + (rf" {{\scriptsize $[{ends}]$}}" if ends else "")
