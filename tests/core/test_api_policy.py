import contextlib
import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

import agentgym
from agentgym import AgentGymError
from models import REAL_MODEL
from servers import free_port
from support import GAME, cli

RECALL = "games/recall-v0"
KEY = "sk-not-for-the-disk"


def completion(text, prompt_tokens=0):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 1}
    return 200, {"choices": [{"message": {"content": text}}], "usage": usage}


def models_file(folder, port, **entry):
    entry = {"url": f"http://127.0.0.1:{port}/v1", "name": "m", **entry}
    (folder / "models.yaml").write_text(json.dumps({"models": {"mine": entry}}))
    return f"{folder}/models.yaml:mine"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a scripted server. Gives the model's name, and the bodies that were sent."""
    monkeypatch.setenv("TEST_KEY", KEY)
    with contextlib.ExitStack() as stack:

        def start(answer, **entry):
            bodies = []

            class Handler(BaseHTTPRequestHandler):
                def do_POST(self):
                    assert self.headers["Authorization"] == f"Bearer {KEY}"
                    bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                    status, body = answer(bodies[-1])
                    self.send_response(status)
                    self.send_header("Retry-After", "0")
                    self.end_headers()
                    with contextlib.suppress(ConnectionError):  # A failed evaluation hangs up.
                        self.wfile.write(json.dumps(body).encode())

                def log_message(self, *_):
                    pass

            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return models_file(
                tmp_path, server.server_port, key_variable="TEST_KEY", **entry
            ), bodies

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


def test_a_slip_in_the_file_or_the_key_stops_the_evaluation_with_the_cause(serve, monkeypatch):
    model, _ = serve(lambda _: (401, {"error": "bad key"}))
    for name, message in {model: "HTTP 401", f"{model}r": "Did you mean 'mine'"}.items():
        with pytest.raises(AgentGymError, match=message):
            agentgym.evaluate(GAME, name)
    monkeypatch.delenv("TEST_KEY")
    with pytest.raises(AgentGymError, match="is not set"):
        agentgym.evaluate(GAME, model)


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
                "eval", RECALL, "--model", model, *f"--episodes 1 --json {arguments}".split()
            )
        finally:
            server.kill()
    result = json.loads(done.stdout)
    assert (result["errors"], result["truncated"], result["mean_segments"] > 1) == (0, 0, True)
    assert 100 < result["peak_tokens"] <= 170
