"""The shell, its limits and its container's life."""

import asyncio
import contextlib
import functools
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from agentgym.containers import engine
from agentgym.containers.container import OWNER_LABEL
from agentgym.registry import env_factory
from agentgym_tools.terminal import cgroup
from support import ROOT, Counting, play
from support.harbor_tasks import TERMINAL, finish, run, started, write_task

pytestmark = pytest.mark.docker


def containers(pid=None):
    owner = f"{OWNER_LABEL}={socket.gethostname()}:{pid or os.getpid()}"
    return engine().containers(all=True, filters={"label": owner, "name": "agentgym-episode"})


def test_the_shell_keeps_its_state_and_bounds_each_command(image):
    limits = {"seconds": 1, "output_characters": 100, "memory_mb": 64}
    with started(max_turns=30, shell=limits) as env:
        assert run(env, "cd /tmp; name=a; greet() { echo $name $PWD; }; sleep 999 &") == ""
        assert run(env, "echo one; sleep 99; echo two") == "one\nStopped after 1 s."
        assert run(env, "greet; cat; jobs -r | wc -l; false") == "a /tmp\n1\nExit code 1."
        assert "Exit code 2." in run(env, "if then")
        long = run(env, "seq 200000; printf '\\xff</result>'")
        assert long.startswith("1\n2\n")
        assert long.endswith("200000\n\ufffd<\\/result>")
        assert len(long) < 200
        assert "Exit code 137." in run(env, "python3 -c 'b\"a\" * 2**28'")
        assert run(env, "echo \0") == "Error: A command cannot hold a NUL character."
        assert env.step("Try:\n```bash\ngreet\n```")[0].text == "<result>a /tmp</result>"
        assert run(env, "exit 3").startswith("Exit code 3.\nThe shell was restarted")
        assert run(env, "pwd; ls /sys/class/net; touch /tests 2>&-") == "/app\nlo\nExit code 1."
        assert len(containers()) == 1
        finish(env)
        assert not containers()


def test_using_up_the_processes_is_scored(image):
    with started(shell={"processes": 32, "seconds": 1}) as env:
        assert "Resource temporarily unavailable" in run(env, "while :; do sleep 99 & done")
        assert run(env, "echo here").endswith("here")
        assert finish(env)[0] == 0


@pytest.mark.parametrize("others_delete_as_much", [False, True])
def test_filling_the_disk_is_scored(image, monkeypatch, others_delete_as_much):
    if others_delete_as_much:
        monkeypatch.setattr("agentgym_tools.terminal.container._free_bytes", lambda: 2**34)
    with started(shell={"disk_mb": 8, "seconds": 120}) as env:
        command = "for n in 1 2 3 4; do head -c 9M /dev/zero >$n; done; sleep 110"
        observation, reward, _, truncated, info = env.step(f"<bash>{command}</bash>")
    assert "limit on disk" in observation.text
    assert (reward, truncated, info["success"]) == (0, True, False)


def test_breaking_the_container_is_scored(image, tmp_path):
    with started(tasks=write_task(tmp_path, image=image)) as env:
        observation, reward, _, truncated, _ = env.step(
            "<bash>rm /usr/lib/*/libc.so.6; exit</bash>"
        )
    assert "The container is broken" in observation.text
    assert (reward, truncated) == (0, True)


def test_a_kill_from_outside_is_no_score(image):
    with started() as env:
        engine().kill(containers()[0]["Id"])
        with pytest.raises(ConnectionError, match="from outside"):
            run(env, "ls")


@pytest.mark.skipif(os.getuid(), reason="only root may signal a container's first process")
def test_a_kill_that_bypasses_docker_is_no_score(image):
    with started() as env:
        os.kill(engine().inspect_container(containers()[0]["Id"])["State"]["Pid"], signal.SIGKILL)
        with pytest.raises(ConnectionError, match="killed from outside"):
            run(env, "ls")


def test_a_kill_is_no_score_when_docker_has_forgotten_it(image, monkeypatch):
    class KillsAndThinks(Counting):
        async def act(self, request):
            engine().kill(containers()[0]["Id"])
            await asyncio.sleep(3)
            monkeypatch.setattr(type(engine()), "events", lambda *_, **__: [])
            return await super().act(request)

    (episode,) = play(TERMINAL, KillsAndThinks(["<bash>ls</bash>"]), retries=0)
    assert "killed from outside" in episode.reason


def test_a_pause_from_outside_is_no_score(image):
    with started(shell={"seconds": 0.2}) as env:
        engine().pause(containers()[0]["Id"])
        with pytest.raises(ConnectionError, match="paused from outside"):
            run(env, "ls")
    assert not containers()


def test_a_container_that_its_own_memory_limit_ends_is_scored(image, tmp_path):
    with started(tasks=write_task(tmp_path, image=image), shell={"memory_mb": 32}) as env:
        command = "echo 1000 >/proc/1/oom_score_adj; python3 -c 'b\"a\" * 2**28'; sleep 9"
        observation, reward, _, truncated, _ = env.step(f"<bash>{command}</bash>")
    assert "The container is broken" in observation.text
    assert (reward, truncated) == (0, True)


@pytest.fixture
def small_host(image, monkeypatch):
    """Containers start in a cgroup of 96 MB, which the kernel treats as it would a full host."""
    if os.getuid() or engine().info()["CgroupDriver"] != "cgroupfs":
        pytest.skip("making a cgroup needs root, and Docker's cgroupfs driver")
    name, is_first_version = f"agentgym-test-{os.getpid()}", (cgroup.ROOT / "memory").exists()
    (parent := cgroup.ROOT / ("memory" if is_first_version else "") / name).mkdir()
    (parent / ("memory.limit_in_bytes" if is_first_version else "memory.max")).write_text("96M")
    below = functools.partialmethod(type(engine()).create_host_config, cgroup_parent=f"/{name}")
    monkeypatch.setattr(type(engine()), "create_host_config", below)
    yield
    for folder in {parent, *cgroup.ROOT.glob(f"*/{name}")}:
        with contextlib.suppress(OSError):  # Some controllers are links to others.
            folder.rmdir()


@pytest.mark.parametrize("greedy", ["command", "tests", "tests beside a service"])
def test_a_host_that_runs_out_of_memory_is_no_score(image, small_host, tmp_path, greedy):
    allocate = "python3 -c 'b\"a\" * 2**28'"
    files = {"tests/test.sh": f"{allocate}; echo 0 >/logs/verifier/reward.txt"}
    command = {"command": allocate, "tests": "true"}.get(greedy, "sleep 99 &")
    with started(tasks=write_task(tmp_path, image=image, files=files)) as env:
        if greedy != "command":
            run(env, command)
        with pytest.raises(ConnectionError, match="host ran out of memory"):
            run(env, command) if greedy == "command" else finish(env)


@pytest.mark.parametrize(("own", "kills", "expected"), [(0, 0, False), (1, 1, False), (0, 1, True)])
def test_the_second_version_of_cgroups_is_read_too(tmp_path, own, kills, expected):
    events = f"low 0\nhigh 0\nmax 7\noom {own}\noom_kill {kills}\noom_group_kill 0\n"
    (tmp_path / "memory.events").write_text(events)
    assert cgroup.was_killed_for_host(tmp_path) is expected


def test_the_tasks_own_time_limits_are_scored_whatever_the_limit_on_a_step(image, tmp_path):
    toml = "[agent]\ntimeout_sec = 0.7\n[verifier]\ntimeout_sec = 0.7"
    task = write_task(tmp_path, toml, image, {"tests/test.sh": "sleep 99"})
    policy = Counting(["<bash>sleep 99</bash>"])
    (episode,) = play(
        TERMINAL, policy, options={"tasks": task, "restore": False}, step_seconds=0.5, retries=0
    )
    assert (episode.status, episode.info["problem"]) == ("truncated", "the tests took over 0.7 s")


@pytest.mark.parametrize(
    ("allowed", "toml", "is_connected"),
    [(False, "", False), (True, "allow_internet = false", False), (True, "", True)],
)
def test_the_network_needs_both_the_task_and_the_user(image, tmp_path, allowed, toml, is_connected):
    with started(tasks=write_task(tmp_path, toml, image), network=allowed) as env:
        assert ("eth0" in run(env, "ls /sys/class/net")) == is_connected


def test_a_start_that_is_cancelled_leaves_nothing(image):
    async def cancel():
        env = env_factory(TERMINAL)()
        starting = asyncio.create_task(env.reset(0))
        while not containers():
            await asyncio.sleep(0.005)
        starting.cancel()
        await asyncio.wait([starting])

    asyncio.run(cancel())
    assert not containers()


def test_no_container_outlives_a_killed_owner_even_if_it_holds_its_input_open(image, tmp_path):
    code = (
        "import sys\n"
        "from support.harbor_tasks import run, started\n"
        "with started(tasks=sys.argv[1]) as env:\n"
        "    print(run(env, 'sleep 999 >/proc/1/fd/0 & echo ready'), flush=True)\n"
        "    input()\n"
    )
    command = [sys.executable, "-c", code, write_task(tmp_path, image=image)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT / "tests", **pipes) as owner:
        assert owner.stdout.readline() == b"ready\n"
        assert containers(owner.pid)
        owner.kill()
    deadline = time.monotonic() + 60
    while containers(owner.pid) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not containers(owner.pid)
