"""A running viewer, and episodes to show in it."""

import contextlib
import io
import json
import random
import re
import threading

import httpx

from agentgym import Reply, ToolError, tool
from agentgym.episodes.episode import Episode, Message, Turn
from agentgym.viewer.server import ViewerApi, ViewerServer
from agentgym_envs.tools.arithmetic import calculator

HOSTILE = "<script>document.title='hit'</script><img src=x onerror=\"document.title='hit'\">"


@contextlib.contextmanager
def viewer(*paths, tokenizers=()):
    server = ViewerServer(ViewerApi(paths, tokenizers))
    (thread := threading.Thread(target=server.serve_forever, daemon=True)).start()
    try:
        with httpx.Client(base_url=server.url, trust_env=False, timeout=120) as client:
            client.server = server
            yield client
    finally:
        server.shutdown()
        thread.join()


def exchange(number=0, asked="Go.", said="Done.", reward=0.0, images=(), **fields):
    """An episode of one turn."""
    messages = [
        Message(role="user", content=asked, images=images),
        Message(role="assistant", content=said),
    ]
    turn = Turn(message=1, action=said, rewards={0: {"task": reward}})
    given = {"env": "test/one-v0", "status": "terminated", "success": reward > 0, **fields}
    return Episode(seed=number, task=number, messages=messages, turns=[turn], **given)


def png(width):
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (width, 9), "teal").save(file, "png")
    return file.getvalue()


def ask(api, route, **asked):
    """Of the only source, or of the one that is named, once all has been read."""
    asked = {"source": next(iter(api.sources)), **asked}
    text = {k: v if isinstance(v, str) else json.dumps(v) for k, v in asked.items()}
    while (answer := api.answer(route, text)).get("complete") is False:
        pass
    return answer


def write_metrics(run, success, **parts):
    """A row of training for each value. The part `task` is the success."""
    run.mkdir(parents=True, exist_ok=True)
    with (run / "metrics.jsonl").open("a") as file:
        for at, rate in enumerate(success):
            paid = {"task": rate, **{name: each[at] for name, each in parts.items() if each[at]}}
            row = {"success_rate": rate, "mean_return": sum(paid.values()), "reward_parts": paid}
            file.write(json.dumps({"kind": "train", "update": at + 1, **row}) + "\n")


SIGNS = {"sums": "+", "differences": "-", "products": "*", "quotients": "/"}


def write_sums(path, count):
    """A task file as a spreadsheet saves it."""
    draw, lines = random.Random(0), ["id,question,answer,category,difficulty,author"]
    for number in range(count):
        category, a, b = draw.choice(list(SIGNS)), draw.randint(11, 99), draw.randint(11, 99)
        asked = f"{a * b} {SIGNS[category]} {b}"
        about = category, draw.choice(["easy", "medium", "hard"]), draw.choice(["Ada", "Bo", "Cy"])
        lines.append(f"q{number},What is {asked}?,{eval(asked):.0f},{','.join(about)}")
    path.write_text("\n".join(lines))
    return str(path)


@tool(name="calculator", read_only=True, tag="calc")
async def faulty_calculator(expression: str) -> str:
    """Works out arithmetic."""
    if "/" in expression:
        raise ToolError(f"Unknown operator at place {expression.index('/')}.")
    return await calculator(expression)


class Calculates:
    """Uses the calculator with a chance of `skill`, and otherwise guesses."""

    def __init__(self, skill, seed=0):
        self.skill, self.seed = skill, seed

    async def act(self, request):
        last = request.messages[-1].content
        if result := re.match(r"<result>([\d.]+)<", last):
            return Reply(f"<answer>{result[1]}</answer>")
        asked = re.search(r"What is (.*)\?", last)
        if asked and random.Random(f"{request.seed} {self.seed}").random() < self.skill:
            return Reply(f"<calc>{asked[1]}</calc>")
        return Reply("<answer>7</answer>")
