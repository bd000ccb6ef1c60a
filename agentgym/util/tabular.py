"""What shows as a table in a notebook, and turns into a data frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agentgym import extras
from agentgym.util.markup import columns_of, html_table

if TYPE_CHECKING:
    import pandas

SHOWN_ROWS = 60


class Tabular:
    def rows(self) -> list[dict[str, Any]]:
        """Plain values by column. A row may leave a column out."""
        raise NotImplementedError

    def to_pandas(self) -> "pandas.DataFrame":
        extras.require("data", only="pandas")
        import pandas

        return pandas.DataFrame(self.rows())

    def _repr_html_(self) -> str:
        return rows_as_html(self.rows())


@dataclass(frozen=True)
class Table(Tabular):
    _rows: list[dict[str, Any]] = field(repr=False)

    def rows(self) -> list[dict[str, Any]]:
        return [dict(row) for row in self._rows]


def flattened(record: Mapping[str, Any]) -> dict[str, Any]:
    """Nested values under dotted names, and an interval as `NAME_low` and `NAME_high`."""
    row: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, Mapping):
            row |= {f"{name}.{key}": below for key, below in flattened(value).items()}
        elif name.endswith("ci95"):
            row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
        else:
            row[name] = value
    return row


def rows_as_html(rows: list[dict[str, Any]]) -> str:
    shown = rows[:SHOWN_ROWS]
    columns = columns_of(shown)
    table = html_table(columns, ([_cell(row.get(name)) for name in columns] for row in shown))
    rest = f"<p>The first {len(shown)} of {len(rows):,} rows</p>"
    return table + rest if len(shown) < len(rows) else table


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return "" if value is None else value
