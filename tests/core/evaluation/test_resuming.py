"""Whatever the server or the process does, no episode is lost or counted twice."""

import itertools
import json
import random
import subprocess
import threading
from collections import Counter

import pytest

import agentgym
from agentgym import AgentGymError, Env, Observation, Step
from agentgym.evaluation.folder import find_results
from agentgym.evaluation.report import slot_of
from agentgym.evaluation.verification import verify
from agentgym.util.atomic import locked
from support import AGENTGYM, GAME, Says
from support.chat_servers import DROP, HANG, KEY, bisect, completion
from support.servers import eventually

CONSULT = "medical/consult-v0"
PRICES = {"input": 1000, "output": 0}  # A call with 1,000 tokens costs 1.


def stored(out):
    (folder,) = find_results([out])
    return folder, list(folder.episodes())


@pytest.mark.integration
def test_a_faulty_server_costs_no_episode_and_never_sees_its_key_stored(serve, tmp_path):
    faults = {
        "429": (429, {"error": f"slow down, {KEY}"}, {"Retry-After": "0.01"}),
        "500": (500, b"<html>Oops</html>"),
        "no body": (200, b""),
        "no choices": (200, {"choices": []}),
        "hang": HANG,
        "drop": DROP,
    }
    generator, met, lock = random.Random(0), Counter(), threading.Lock()

    def answer(body):
        with lock:
            kinds = [kind for kind in faults if kind != "hang" or met[kind] < 2]
            met[kind := generator.choice([*kinds, *["fine"] * 12])] += 1
        return faults.get(kind) or completion(f"{KEY} {bisect(body)}", 10)

    model, _ = serve(answer, seconds=2, retries=12)
    settings = {"episodes": 21, "repeats": 2, "limits": {"concurrency": 4}}
    result = agentgym.evaluate(GAME, model, **settings, out=tmp_path / "out")
    folder, episodes = stored(tmp_path / "out")
    print(met)
    assert met.keys() >= faults.keys()
    assert (result.episodes, result.errors, result.success_rate) == (42, 0, 1)
    assert len(episodes) == len(set(map(slot_of, episodes))) == 42
    assert result.tokens.prompt == 10 * sum(len(each.turns) for each in episodes) == 10 * 17 * 6
    assert verify(folder).status == "verified"
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert not [file for file in files if KEY in file.read_text()]


@pytest.mark.integration
def test_after_kill_9_only_unfinished_episodes_are_played(serve, tmp_path):
    calls, limit = itertools.count(), 40
    model, bodies = serve(lambda body: HANG if next(calls) >= limit else completion(bisect(body)))
    arguments = ["eval", GAME, "--model", model, "--episodes", "35", "--out", tmp_path / "out"]
    with subprocess.Popen([*AGENTGYM, *arguments, "--limits", "concurrency=4"]) as process:
        try:
            eventually(lambda: len(bodies) == limit + 4 or process.poll() is not None)
        finally:
            process.kill()
    folder, before = stored(tmp_path / "out")
    assert (folder.report().status, 10 <= len(before) < 35) == ("running", True)
    with folder.episodes_file.open("a") as file:
        file.write('{"version":1,"env":"games/gu')  # As a kill in mid-write leaves it.

    limit = 10**6
    bodies.clear()
    result = agentgym.evaluate(GAME, model, episodes=35, out=tmp_path / "out")
    _, after = stored(tmp_path / "out")
    assert (result.episodes, len(set(map(slot_of, after))), len(after)) == (35, 35, 35)
    assert after[: len(before)] == before
    assert len(bodies) == sum(len(each.turns) for each in after[len(before) :])
    assert verify(folder).status == "verified"


@pytest.mark.integration
def test_errors_get_another_try_and_a_result_can_grow(serve, tmp_path):
    answers = [(500, {})] * 2
    model, bodies = serve(lambda b: answers.pop() if answers else completion(bisect(b)), retries=0)
    settings = {"limits": {"retries": 0, "concurrency": 1}, "out": tmp_path / "out"}
    assert agentgym.evaluate(GAME, model, episodes=7, **settings).errors == 2
    result = agentgym.evaluate(GAME, model, episodes=14, repeats=2, **settings)
    assert (result.errors, result.episodes, len(bodies)) == (0, 28, 2 + 4 * 17)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "setup.seed"),
        ({"options": {"high": 9}}, "options.high was null, and it is now 9"),
        ({"episodes": 2}, "begun with 3 episodes"),
        ({"sampling": {"temperature": 0}}, "model.sampling"),
        ({"context": "window"}, "context"),
    ],
)
def test_other_settings_are_not_mixed_in(serve, tmp_path, change, named):
    model, _ = serve(lambda _: completion("4"))
    settings = {"episodes": 3, "out": tmp_path / "out"}
    agentgym.evaluate(GAME, model, **settings)
    digest = stored(tmp_path / "out")[0].digest()
    with pytest.raises(AgentGymError, match=named):
        agentgym.evaluate(GAME, model, **{**settings, **change})
    assert stored(tmp_path / "out")[0].digest() == digest


def test_one_process_at_a_time_writes_to_a_folder(tmp_path):
    with locked(tmp_path), pytest.raises(AgentGymError, match="Another process"):
        agentgym.evaluate(GAME, "random", out=tmp_path)


def test_an_interrupted_episode_with_side_effects_is_not_played_again(tmp_path):
    writes = []

    class Writer(Env):
        side_effects = True

        async def reset(self, seed, task=None):
            self.seed = seed
            return Observation("Write.")

        async def step(self, action):
            writes.append(self.seed)
            if len(writes) == 2:
                raise AgentGymError("Stopped.")
            return Step(Observation(""), terminated=True, info={"success": True})

    agentgym.register("test/writer-v0", Writer)
    settings = {"episodes": 4, "limits": {"concurrency": 1}, "out": tmp_path}
    with pytest.raises(AgentGymError, match="Stopped"):
        agentgym.evaluate("test/writer-v0", Says("x"), **settings)
    for _ in range(2):
        result = agentgym.evaluate("test/writer-v0", Says("x"), **settings)
        assert (result.episodes, result.errors, len(writes), len(set(writes))) == (3, 1, 4, 4)
    assert "side effects" in verify(stored(tmp_path)[0]).problems[0]
    assert len(writes) == 4


def test_cached_and_reasoning_tokens_are_counted_and_priced(serve):
    usage = {
        "completion_tokens": 50,
        "prompt_tokens_details": {"cached_tokens": 400},
        "completion_tokens_details": {"reasoning_tokens": 30},
    }
    prices = {"input": 2, "cached_input": 0.5, "output": 10}
    model, _ = serve(lambda _: completion("1", 1000, usage=usage), prices=prices)
    (report,) = agentgym.evaluate_suite(GAME, [model], episodes=1, limits={"max_turns": 1})
    assert dict(report.result.tokens) == {
        "prompt": 1000,
        "cached": 400,
        "reply": 50,
        "reasoning": 30,
    }
    assert report.cost == pytest.approx((600 * 2 + 400 * 0.5 + 50 * 10) / 1e6)
    assert report.model.served == ["m-2025"]


@pytest.mark.integration
def test_a_cap_stops_between_episodes_and_counts_earlier_runs(serve, tmp_path, command):
    model, bodies = serve(lambda _: completion("0", 1000), prices=PRICES)  # 3 for an episode.
    arguments = ["eval", GAME, "--model", model, "--episodes", 20, "--out", tmp_path / "out"]
    for cap, episodes in [(20, 6), (18, 6), (31, 10), (60, 20)]:
        done = command(*arguments, "--max-cost", cap, "--json")
        result = json.loads(done.stdout)
        assert (result["episodes"], result["errors"]) == (episodes, 0)
        assert result["cost"] == len(bodies) == 3 * episodes
        assert (result["status"], done.exit_code) == (("stopped", 1), ("complete", 0))[cap == 60]
    assert command("verify", tmp_path / "out").exit_code == 0
    (file,) = (tmp_path / "out").rglob("result.json")
    file.write_text(json.dumps({**json.loads(file.read_text()), "cost": 0.001}))
    assert "cost is stated as 0.001" in command("verify", tmp_path / "out").stdout


def test_a_cap_needs_prices_and_usage(serve):
    with pytest.raises(AgentGymError, match="needs prices"):
        agentgym.evaluate(GAME, serve(lambda _: completion("4"))[0], max_cost=1)
    model, bodies = serve(lambda _: completion("4"), prices=PRICES)
    with pytest.raises(AgentGymError, match="reports no usage"):
        agentgym.evaluate(GAME, model, max_cost=1)
    assert len(bodies) == 1


def test_a_cap_needs_prices_for_the_patient_too(serve):
    patient, bodies = serve(lambda _: completion("No.", 1000))
    with pytest.raises(AgentGymError, match="needs prices for m"):
        agentgym.evaluate(CONSULT, "random", options={"patient": patient}, max_cost=1)
    assert not bodies


def test_the_cost_and_the_cap_count_the_models_that_an_environment_calls(serve, tmp_path):
    judge, bodies = serve(lambda _: completion("Yes", 1000), prices=PRICES)
    options = {"judge": judge, "rubric": ["It was kind.", "It was brief."]}
    (report,) = agentgym.evaluate_suite(
        CONSULT, ["expert"], episodes=20, options=options, max_cost=7, out=tmp_path / "out"
    )
    assert (report.status, report.result.episodes) == ("stopped", 3)
    assert report.cost == len(bodies) == 6
    (calls,) = (tmp_path / "out").rglob("calls.jsonl")
    assert [json.loads(line)["role"] for line in calls.read_text().splitlines()] == ["judge"] * 6
