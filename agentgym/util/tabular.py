"""What shows as a table in a notebook, and turns into a data frame."""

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


def rows_as_html(rows: list[dict[str, Any]]) -> str:
    columns, shown = columns_of(rows), rows[:SHOWN_ROWS]
    table = html_table(columns, ([_cell(row.get(name)) for name in columns] for row in shown))
    rest = f"<p>The first {len(shown)} of {len(rows):,} rows</p>"
    return table + rest if len(shown) < len(rows) else table


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return "" if value is None else value
