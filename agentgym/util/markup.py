"""Rows as CSV, Markdown and HTML. In each, text stays text."""

import csv
import html
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def csv_table(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = columns_of(rows)
    lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    text = io.StringIO()
    csv.writer(text).writerows(map(_for_a_sheet, line) for line in lines)
    return text.getvalue()


def markdown_table(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """Its lines, after an empty one."""
    first, *rest = (f"| {' | '.join(markdown(str(x)) for x in row)} |" for row in (head, *rows))
    return ["", first, "|" + "---|" * len(head), *rest]


def markdown(text: str) -> str:
    text = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*_\[\]|#~$]", r"\\\g<0>", text)


def html_table(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(str(x))}</{tag}>' for x in cells)}</tr>"

    # A notebook would set text between dollar signs as a formula.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    body = "".join(line("td", row) for row in rows)
    return f"{start}<thead>{line('th', head)}</thead><tbody>{body}</tbody></table>"


def columns_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _for_a_sheet(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. Some split cells at a semicolon."""
    if isinstance(value, str):
        return re.sub(r"(^|;)(?= ?[=+@-])", r"\1'", " ".join(value.split()))
    return round(value, 6) if isinstance(value, float) else value
