"""The rows of a CSV or TSV file. Every cell stays text, so `007` keeps its zeros."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from agentgym.text_files import read_lines


def table_rows(path: Path, header: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    delimiter = max(",;\t", key=next(read_lines(path), "").count)
    reader = csv.DictReader(read_lines(path), delimiter=delimiter)
    for record in reader:
        yield f"{path}, line {reader.line_num}", record
