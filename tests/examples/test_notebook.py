"""In a real kernel, whose event loop is running."""

import nbformat
import pytest
from nbclient import NotebookClient

from support import ROOT

pytestmark = pytest.mark.integration

OWN_ENVIRONMENT = """
import os, signal, agentgym

class Coin(agentgym.Env):
    async def reset(self, seed, task=None):
        self.side = "ab"[seed % 2]
        return agentgym.Observation(f"Say {self.side}", choices=["a", "b"])

    async def step(self, action):
        won = action == self.side
        return agentgym.Step(agentgym.Observation(""), float(won), terminated=True)

agentgym.register("mine/coin-v0", Coin)
ended = []

def interrupt(episode):
    ended.append(episode)
    if len(ended) == 10:
        os.kill(os.getpid(), signal.SIGINT)  # As the stop button does.

def evaluate(episodes):
    settings = {"out": "out", "progress": True, "on_episode": interrupt}
    return agentgym.evaluate("mine/coin-v0", "random", episodes=episodes, **settings)
"""


def execute(notebook, folder, **settings):
    resources = {"metadata": {"path": str(folder)}}
    NotebookClient(notebook, timeout=1800, resources=resources, **settings).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def shown(outputs, kind="text/html"):
    return "".join(each.get("data", {}).get(kind, "") for each in outputs)


@pytest.mark.parametrize("size", ["shrunk", pytest.param("as written", marks=pytest.mark.slow)])
def test_the_example(size, small_model, tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    if size == "shrunk":
        (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))
        parameters.source = f"MODEL, UPDATES, EPISODES = {small_model!r}, 2, 14"
    _, baselines, by_task, run, plot, change, _, failure = execute(notebook, tmp_path)
    assert "<td>expert</td><td>games/guess-number-v0</td><td>1</td>" in shown(baselines)
    assert "<th>random</th>" in shown(by_task)
    assert "<td>before</td>" in shown(run) and "<td>after</td>" in shown(run)
    assert shown(plot, "image/png")
    assert "runs/quickstart:before" in shown(change) and "<th>ci95_low</th>" in shown(change)
    assert size != "shrunk" or "agentgym play --from runs/quickstart/" in failure[0].text


def test_an_environment_from_a_cell_with_a_warning_an_interrupt_and_a_second_call(tmp_path):
    changed = OWN_ENVIRONMENT.replace("action == self.side", "action != self.side")
    cells = [OWN_ENVIRONMENT, "evaluate(3000)", "evaluate(3000)", "print(len(ended))"]
    cells += [changed, "evaluate(3000)"]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    _, stopped, resumed, count, _, refused = execute(notebook, tmp_path, allow_errors=True)
    assert stopped[-1].ename == "KeyboardInterrupt"
    (warning,) = (each.text for each in stopped + resumed if each.output_type == "stream")
    assert "puts no 'success'" in warning
    assert "<td>3000</td>" in shown(resumed) and "<progress" not in shown(resumed)
    assert count[0].text == "3000\n"
    assert "a change to the code" in refused[-1].evalue
