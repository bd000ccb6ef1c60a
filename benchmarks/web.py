"""Whole MiniWoB episodes a second, against the `miniwob` package's environment and BrowserGym.

    python benchmarks/web.py [--json] [--rounds 3] [--browsergym VENV/bin/python] [--skip-memory]

It needs `chromedriver` on PATH (Debian's `chromium-driver`). BrowserGym pins its own Playwright, so
it has an environment of its own: `pip install browsergym-miniwob==0.14.3`.

All play one episode at a time on the same Chromium, with the same seeds, and with the same clicks
and keys as real input events. Every episode must be won. They take turns in short rounds, so that
all meet the same load. Starting up is not timed. CPU time is that of each one's whole process tree.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from collections import Counter, defaultdict
from importlib import util
from pathlib import Path

import psutil

import command_line
from agentgym_envs.web.miniwob.env import MiniWoB
from agentgym_tools.browser.chromium import find_chromium
from agentgym_tools.screen.actions import Type, parse_action
from processes import apart

HERE = Path(__file__).parent
WORKLOAD = HERE / "fixtures" / "web.jsonl"
PAGES = (
    *("login-user", "enter-text", "click-checkboxes", "click-option", "click-button-sequence"),
    "click-collapsible-nodelay",
)
RELOADED = "click-dialog"
"""One of the pages that we load for each episode, and the package does not. Name it in --pages."""
BROWSERGYM_EPISODES = 2
"""Of each page's ten, in one round, as it takes seconds for each."""
WARM_UP = 3
MEMORY_EPISODES, MEMORY_WARM_UP = 500, 100


def as_inputs(pages):
    """By page: each seed with its places to click and texts to type. Places depend on the fonts."""

    async def resolve(page, seed, actions):
        env, inputs = MiniWoB(page=page), []
        await env.reset(seed)
        for text in actions:
            action = parse_action(text)
            inputs.append(env.screen.element(action.target).handle.position)
            inputs += [action.text] if isinstance(action, Type) else []
            await env.step(text)
        await env.close()
        return seed, inputs

    episodes = defaultdict(list)
    for record in map(json.loads, WORKLOAD.read_text().splitlines()):
        if record["page"] in pages:
            episodes[record["page"]].append(asyncio.run(resolve(**record)))
    return dict(episodes)


class Player:
    def __init__(self, name, python, page, screenshots, chromium):
        html = str(Path(util.find_spec("miniwob").origin).parent / "html")
        settings = {"page": page, "screenshots": screenshots, "chromium": chromium, "html": html}
        command = [python, str(HERE / "web_players.py"), name, json.dumps(settings)]
        self.name = name
        self.process = psutil.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def play(self, episodes):
        cpu, started = self.cpu_seconds(), time.perf_counter()
        print(json.dumps(episodes), file=self.process.stdin, flush=True)
        won = self.process.stdout.readline().strip()
        seconds = time.perf_counter() - started
        if won != str(len(episodes)):
            raise SystemExit(f"{self.name} won {won or 'none'} of {len(episodes)} episodes.")
        return Counter(episodes=len(episodes), seconds=seconds, cpu=self.cpu_seconds() - cpu)

    def cpu_seconds(self):
        return self._over_the_tree(lambda process: sum(process.cpu_times()[:4]))

    def megabytes(self):
        return round(self._over_the_tree(lambda process: process.memory_full_info().pss) / 2**20)

    def close(self):
        self.process.stdin.close()
        self.process.wait()

    def _over_the_tree(self, measure):
        total = 0
        for process in (self.process, *self.process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += measure(process)
        return total


def race(workload, screenshots, rounds, pythons, chromium):
    totals = defaultdict(Counter)
    for page, episodes in workload.items():
        with contextlib.ExitStack() as stack:
            players = [Player(*each, page, screenshots, chromium) for each in pythons.items()]
            for player in players:
                stack.callback(player.close)
                player.play(episodes[: 1 if player.name == "browsergym" else WARM_UP])
            for number in range(rounds):
                for player in players[:: -1 if number % 2 else 1]:
                    if player.name != "browsergym":
                        totals[player.name] += player.play(episodes)
                    elif number == 0:
                        totals[player.name] += player.play(episodes[:BROWSERGYM_EPISODES])
    result = {
        name: {
            "episodes": total["episodes"],
            "episodes_a_second": round(total["episodes"] / total["seconds"], 2),
            "cpu_ms_an_episode": round(1000 * total["cpu"] / total["episodes"]),
        }
        for name, total in totals.items()
    }
    for key, measure in (("ratio", "seconds"), ("cpu_ratio", "cpu")):
        result[key] = round(totals["miniwob"][measure] / totals["ours"][measure], 2)
    return result


def memory(page, episodes, chromium):
    """Proportional set size of the whole tree, after the warm-up and then every 100 episodes."""
    with contextlib.closing(Player("ours", sys.executable, page, True, chromium)) as player:
        sizes = []
        for _ in range((MEMORY_WARM_UP + MEMORY_EPISODES) // 100):
            player.play(episodes * (100 // len(episodes)))
            sizes.append(player.megabytes())
    return {"megabytes": sizes, "growth": round(sizes[-1] / sizes[0] - 1, 3)}


def main():
    parser = command_line.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pages", nargs="+", choices=(*PAGES, RELOADED), default=PAGES)
    parser.add_argument("--browsergym", metavar="PYTHON")
    parser.add_argument("--skip-memory", action="store_true")
    options = parser.parse_args()
    workload, chromium = apart(as_inputs, options.pages), find_chromium()
    pythons = {"ours": sys.executable, "miniwob": sys.executable}
    result = {"chromium": chromium, "cores": os.cpu_count(), "load_before": os.getloadavg()[0]}
    result["elements"] = race(workload, False, options.rounds, pythons, chromium)
    pythons |= {"browsergym": options.browsergym} if options.browsergym else {}
    result["with_screenshots"] = race(workload, True, options.rounds, pythons, chromium)
    result["load_after"] = os.getloadavg()[0]
    if not options.skip_memory:
        result["memory"] = memory(*next(iter(workload.items())), chromium)
    result["ratio"] = min(result[kind]["ratio"] for kind in ("elements", "with_screenshots"))
    command_line.report(options, result)


if __name__ == "__main__":
    main()
