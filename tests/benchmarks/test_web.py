"""The web benchmark reads elements' places from the browser's own records."""

import contextlib
import sys
from pathlib import Path

import pytest

from agentgym_tools.browser.chromium import find_chromium

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import web


@pytest.mark.browser
@pytest.mark.usefixtures("chromium")
def test_its_clicks_and_keys_win_every_episode():
    ((page, episodes),) = web.as_inputs(["enter-text"]).items()
    player = web.Player("ours", sys.executable, page, False, find_chromium())
    with contextlib.closing(player):  # It exits if an episode is lost.
        assert player.play(episodes)["episodes"] == 10
