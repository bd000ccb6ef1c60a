import pytest

from agentgym import AgentGymError, extras
from agentgym.util.tabular import SHOWN_ROWS, Tabular


class Given(Tabular):
    def __init__(self, rows):
        self._rows = rows

    def rows(self):
        return self._rows


def test_text_stays_text_and_a_missing_value_is_blank():
    page = Given([{"<b>": "<script>", "rate": 1 / 3}, {"rate": None}])._repr_html_()
    assert "<th>&lt;b&gt;</th>" in page
    assert "<tr><td>&lt;script&gt;</td><td>0.3333</td></tr><tr><td></td><td></td></tr>" in page


@pytest.mark.integration
def test_a_long_table_is_cut_on_the_page_but_not_in_the_frame():
    table = Given([{"n": n} for n in range(1000)])
    assert table._repr_html_().count("<td>") == SHOWN_ROWS
    assert "of 1,000 rows" in table._repr_html_()
    assert list(table.to_pandas().n) == list(range(1000))


def test_without_pandas_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(extras, "missing", lambda extra: ["pandas"])
    with pytest.raises(AgentGymError, match=r"This needs pandas\. Install it with"):
        Given([]).to_pandas()
