"""What a sweep writes, from made-up runs."""

import csv
import shutil
import subprocess

import pytest

from agentgym_train.sweep.api import write_figure, write_tables
from agentgym_train.sweep.figure import draw, mean_curve
from agentgym_train.sweep.latex import escaped
from agentgym_train.sweep.table import SweepTable
from support.sweeps import made_up_row, made_up_sweep

NAMES = [
    "=1+1",
    "_a_b & 50% #1 $x$ {y} ~z^",
    r"\input{missing} \\ <b>|`",
    '[2pt] *a--b "c"',
    "β=0.1, λ≥2, naïve",
    "表 Привет 🙂\n\nend",
]


def table_of(rows, folder, **options):
    for row in rows:
        for each in row.outcomes:
            object.__setattr__(each.run, "path", folder / each.run.path)
    return SweepTable(made_up_sweep(rows, **options), folder, rows)


def read_csv(file):
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines))


def test_the_figures_are_those_worked_out_by_hand(tmp_path):
    rows = [
        made_up_row("base", validation=[0.5, 0.5, 0.5], test=[0.4, 0.5, 0.6]),
        made_up_row("ours", validation=[0.6, 0.6, 0.6], test=[0.5, 0.62, 0.74]),
    ]
    write_tables(table_of(rows, tmp_path))
    base, ours = read_csv(tmp_path / "table.csv")
    half = 4.3027 * 0.1 / 3**0.5
    wilson = half / (1 + 4 * half**2) ** 0.5  # At a rate of one half.
    assert [float(base[f"test{end}"]) for end in ("", "_low", "_high")] == pytest.approx(
        [0.5, 0.5 - wilson, 0.5 + wilson], abs=1e-5
    )
    # Paired by seed, the lead is clear, though the rows' own intervals overlap.
    assert float(ours["difference_low"]) == pytest.approx(0.12 - half / 5, abs=1e-5)
    assert (base["best_on_validation"], ours["best_on_validation"]) == ("False", "True")
    line = r"| ours | 3 | 60.0\* | 62.0 (33.1 to 84.3) | +12.0 (7.0 to 17.0) |"
    assert line in (tmp_path / "table.md").read_text()


def test_a_failed_run_is_marked_everywhere_and_is_in_no_mean(tmp_path):
    rows = [made_up_row("base", test=[0.4, None, 0.6]), made_up_row("dead", test=[None] * 3)]
    table = write_tables(table_of(rows, tmp_path, threshold=0.3))
    base, dead = read_csv(tmp_path / "table.csv")
    assert (base["seeds"], base["failed"], base["test"]) == ("2", "1", "0.5")
    assert (dead["seeds"], dead["failed"], dead["test"]) == ("0", "3", "")
    assert [row["failure"] for row in read_csv(tmp_path / "runs.csv")[:2]] == ["", "It diverged."]
    texts = [(tmp_path / name).read_text() for name in ("table.md", "table.tex")]
    for text in (*texts, str(table), table._repr_html_()):
        assert "1 failed" in text and "base, seed 1" in text and "It diverged." in text
    legend = [text.get_text() for text in draw(table).legends[0].get_texts()]
    assert legend == ["base (2 of 3 seeds)", "dead (0 of 3 seeds)"]


def test_rows_on_other_tasks_are_neither_subtracted_nor_ranked(tmp_path):
    scores = {"validation": [0.5, 0.6], "test": [0.4, 0.6]}
    rows = [
        made_up_row("base", **scores),
        made_up_row("window", measured_on={"context": {"name": "window"}}, **scores),
        made_up_row("easier", measured_on={"options": {"high": 3}}, **scores),
    ]
    table = table_of(rows, tmp_path)
    assert [row["difference"] for row in table.rows()] == [None, 0, None]
    assert table.best is None
    assert "easier was not measured as the first row was (options)." in table.notes()


def test_a_seed_that_ran_on_edited_code_is_not_averaged():
    row = made_up_row("base", test=[0.4, 0.5, 0.6])
    row.outcomes[2] = made_up_row("base", test=[0, 0, 1.0], measured_on={"code": "new"}).outcomes[2]
    row.refuse_strays()
    assert row.score("success_rate").mean == pytest.approx(0.45)
    assert row.outcomes[2].failure == "It did not run as seed 0 did (code)."


def test_a_curve_ends_at_the_tables_score_though_the_seeds_spent_otherwise():
    row = made_up_row("base", test=[0.5, 0.5])
    row.outcomes[1] = made_up_row("base", test=[0.5, 0.9], updates=20).outcomes[1]
    curve = mean_curve(row, made_up_sweep([row], x="episodes"))
    assert [(x, round(score.mean, 6)) for x, score in curve] == [(0, 0.1), (120, 0.7)]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    rows = [made_up_row(name, test=[0.4, 0.6, None], failure=name) for name in NAMES]
    return write_tables(table_of(rows, tmp_path_factory.mktemp("names"), threshold=0.5))


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text(awkward):
    assert read_csv(awkward.folder / "table.csv")[0]["variant"] == "'=1+1"
    assert "<b>" not in (awkward.folder / "table.md").read_text() + awkward._repr_html_()
    assert len({row.variant.folder for row in awkward.variants}) == len(NAMES)
    write_figure(awkward)
    assert draw(awkward).legends[0].get_texts()[1].get_text().startswith(NAMES[1])
    assert b"Type3" not in (awkward.folder / "curves.pdf").read_bytes()


@pytest.mark.integration
@pytest.mark.parametrize("preamble", ["", r"\usepackage{booktabs,graphicx}"])
def test_the_latex_compiles_and_shows_the_names(awkward, preamble):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    start = rf"\documentclass{{article}}{preamble}\pdfpagewidth=40cm\begin{{document}}"
    every = "\n".join(escaped(chr(n)) for n in (*range(0x500), *range(0x1D00, 0x2300), 0x1F642))
    (awkward.folder / "paper.tex").write_text(rf"{start}\input{{table}}{every}\end{{document}}")
    run = {"cwd": awkward.folder, "capture_output": True, "text": True, "errors": "replace"}
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"], **run
    )
    assert done.returncode == 0, done.stdout[-2000:]
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], **run).stdout
    for shown in ("=1+1", "& 50% #1 $x$ {y}", r"\input{missing}", '[2pt] *a--b "c"', "β=0.1"):
        assert shown in text
