import contextlib
import json
import subprocess
import sys
import time

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentgym
from agentgym import AgentGymError
from agentgym.env.actions import parse_json_call
from agentgym.evaluation.folder import find_results
from agentgym.evaluation.verification import verify
from agentgym.policies.chat_format import read_completion
from support import GAME, cli
from support.chat_servers import KEY, completion, models_file, scripted_models
from support.models import REAL_MODEL
from support.servers import free_port

RECALL = "games/recall-v0"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    with scripted_models(tmp_path, monkeypatch) as start:
        yield start


@pytest.mark.parametrize("name", ["window", "summary", "overwrite", "indexed"])
@pytest.mark.parametrize("characters_per_token", [2, 6])
def test_a_context_goes_by_the_usage_that_the_server_reports(serve, name, characters_per_token):
    def size(body):
        return sum(len(m["content"]) // characters_per_token + 4 for m in body["messages"])

    model, bodies = serve(lambda body: completion("Next", size(body)))
    options, context = {"length": 25, "lines": 12}, {"name": name, "tokens": 800}
    result = agentgym.evaluate(RECALL, model, episodes=1, options=options, context=context)
    assert (result.truncated, result.mean_segments > 1) == (0, True)
    assert result.peak_tokens == max(map(size, bodies)) + 1
    assert name == "overwrite" or result.peak_tokens > 400  # It is not wasted either.
    assert all(size(body) + body["max_tokens"] <= 800 * 1.05 for body in bodies[2:])


def test_a_busy_server_is_tried_again_and_a_dead_one_gives_an_error_and_no_score(serve):
    answers = [(429, {}), (503, {}), completion(None)]
    model, _ = serve(lambda _: answers.pop(0) if answers else completion("4"))
    result = agentgym.evaluate(GAME, model, episodes=1, limits={"retries": 0})
    assert (result.errors, result.invalid_rate > 0) == (0, True)
    model, bodies = serve(lambda _: (500, {"echo": KEY}), retries=1)
    result = agentgym.evaluate(GAME, model, episodes=1, limits={"retries": 0})
    assert (result.errors, result.episodes, len(bodies)) == (1, 0, 2)
    assert "HTTP 500" in result.first_error
    assert KEY not in result.first_error


def test_a_context_that_is_too_long_for_the_server_is_the_models_own_outcome(serve):
    model, _ = serve(lambda _: (400, {"error": {"code": "context_length_exceeded"}}))
    result = agentgym.evaluate(GAME, model, episodes=1)
    assert (result.errors, result.truncated, result.success_rate) == (0, 1, 0)
    assert result.shortfalls == {"context_full": 1}


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (completion(None, refusal="I cannot help with that."), "refusal"),
        (completion(None, finish="content_filter"), "refusal"),
        ((400, {"error": {"code": "content_filter"}}), "refusal"),
        (completion(""), "empty_reply"),
        (completion(None, finish="length"), "reply_limit"),
    ],
)
def test_a_refusal_is_scored_and_counted_by_kind(serve, answer, kind):
    result = agentgym.evaluate(GAME, serve(lambda _: answer)[0], episodes=2)
    assert (result.errors, result.episodes, result.success_rate) == (0, 2, 0)
    assert result.shortfalls[kind] == 2


def call(name, arguments, **more):
    calls = [{"id": "x", "type": "function", "function": {"name": name, "arguments": arguments}}]
    return completion(None, finish="tool_calls", tool_calls=calls * 2, **more)


def test_native_tool_calls_are_played_and_answered_as_a_tool(serve):
    def answer(body):
        if body["messages"][-1]["role"] == "tool":
            return completion("<answer>42</answer>")
        (parameter,) = body["tools"][0]["function"]["parameters"]["properties"]
        broken = len(body["messages"]) == 1
        arguments = "{oops" if broken else json.dumps({parameter: "6*7"})
        return call("calculator", arguments, reasoning_content="Hm.")

    model, bodies = serve(answer, native_tools=True)
    options = {"tasks": [{"question": "6*7?", "answer": "42"}], "tools": "calculator"}
    result = agentgym.evaluate("tools/task-v0", model, episodes=1, options=options)
    assert (result.success_rate, result.tool_calls, result.invalid_rate) == (1, 1, 1 / 3)
    _, broken, complaint, asked, told = bodies[-1]["messages"]
    assert ("tool_calls" in broken, complaint["role"]) == (False, "user")
    assert [each["id"] for each in asked["tool_calls"]] == [told["tool_call_id"]]
    assert (asked["reasoning_content"], told["content"]) == ("Hm.", "<result>42</result>")


@given(st.lists(st.sampled_from(["</tool_call>", "<tool_call>", "</answer>", "\\", '"', "é<\n"])))
def test_a_native_call_keeps_its_arguments_whatever_tags_they_hold(pieces):
    arguments = {"code": "".join(pieces)}
    request = agentgym.Request([], 0, stop=("</tool_call>", "</answer>"))
    text = read_completion(call("run", json.dumps(arguments))[1], request).text
    inside = text.removeprefix("<tool_call>").removesuffix("</tool_call>")
    assert parse_json_call(inside) == ("run", arguments)


def test_images_are_sent_as_data_urls(serve):
    class Picture(agentgym.Env):
        async def reset(self, seed, task=None):
            return agentgym.Observation("Look.", [b"\x89PNG1"])

        async def step(self, action):
            return agentgym.Step(agentgym.Observation(""), terminated=True, info={"success": True})

    agentgym.register("test/picture-v0", Picture)
    model, bodies = serve(lambda _: completion("Seen."))
    agentgym.evaluate("test/picture-v0", model, episodes=1)
    assert bodies[0]["messages"][0]["content"] == [
        {"type": "text", "text": "Look."},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORzE="}},
    ]


@pytest.mark.parametrize(
    "entry",
    [
        {"url": f"http://me:{KEY}@127.0.0.1/v1"},
        {"url": f"http://127.0.0.1/v1?api_key={KEY}"},
        {"parameters": {"extra": {"api_key": KEY}}},
        {"api_key": KEY},
        {"key_variable": KEY},
    ],
)
def test_a_key_in_the_file_is_refused_and_not_repeated(tmp_path, entry):
    with pytest.raises(AgentGymError, match="key_variable") as raised:
        agentgym.evaluate(GAME, models_file(tmp_path, free_port(), **entry))
    assert KEY not in str(raised.value)


def test_parameters_are_passed_on_and_the_limit_takes_the_name_that_the_server_wants(serve):
    refusal = 400, {"error": "Use 'max_completion_tokens'."}
    model, bodies = serve(
        lambda body: refusal if "max_tokens" in body else completion("<answer>1</answer> and more"),
        parameters={"max_tokens": 9, "temperature": 1},
    )
    result = agentgym.evaluate("tools/task-v0", model, episodes=1, sampling={"temperature": 0})
    assert (result.episodes, result.invalid_rate) == (1, 0)
    assert (
        bodies[-1].items() >= {"max_completion_tokens": 9, "temperature": 0, "model": "m"}.items()
    )


@pytest.mark.integration
def test_a_slip_in_the_file_or_the_key_stops_the_evaluation_with_the_cause(serve, monkeypatch):
    model, _ = serve(lambda _: (401, {"error": "bad key"}))
    for name, message in {model: "HTTP 401", f"{model}r": "Did you mean 'mine'"}.items():
        with pytest.raises(AgentGymError, match=message):
            agentgym.evaluate(GAME, name)
    monkeypatch.delenv("TEST_KEY")
    with pytest.raises(AgentGymError, match="is not set"):
        agentgym.evaluate(GAME, model)


@pytest.mark.model
@pytest.mark.slow
def test_a_real_server_summarizes_within_the_cap(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", REAL_MODEL]
    command += ["--host", "127.0.0.1", "--port", str(port), "--dtype", "float32"]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            while True:
                assert server.poll() is None, (tmp_path / "log").read_text()
                with contextlib.suppress(httpx.TransportError):
                    httpx.get(f"http://127.0.0.1:{port}/health")
                    break
                time.sleep(0.2)
            model = models_file(tmp_path, port, name=REAL_MODEL, parameters={"max_tokens": 2})
            arguments = "--set length=5 --context summary --context tokens=170 --context reserve=8"
            done = cli(
                "eval",
                RECALL,
                "--model",
                model,
                *f"--episodes 1 --json {arguments}".split(),
                "--out",
                tmp_path / "out",
            )
        finally:
            server.kill()
    result = json.loads(done.stdout)
    assert (result["errors"], result["truncated"], result["mean_segments"] > 1) == (0, 0, True)
    assert 100 < result["peak_tokens"] <= 170
    assert result["tokens"]["prompt"] > result["tokens"]["reply"] > 0
    (folder,) = find_results([tmp_path / "out"])
    assert (verify(folder).status, REAL_MODEL in folder.report().model.served[0]) == (
        "verified",
        True,
    )
