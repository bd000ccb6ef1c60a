import gc
import os
import subprocess
import sys
import tempfile

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import agentgym
from agentgym import AgentGymError, Env, Observation, Step
from agentgym.env.chat import Chat, ChatMessage
from agentgym.registry import is_built_in, registrations
from support import GAME, Script

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*multi-threaded:DeprecationWarning")
MODES = ["sync", pytest.param("async", marks=pytest.mark.integration)]


class Countdown(Env):
    """It takes as many turns as its seed says, and each turn has a choice of its own."""

    def __init__(self, size=1):
        self.size, self.scores = size, {"left": 0}

    async def reset(self, seed, task=None):
        self.left = seed % 3 + 1
        return self.observation()

    async def step(self, action):
        right, self.left = action == f"say {self.left}", self.left - 1
        info = {"success": right, "scores": self.scores}
        return Step(self.observation(), float(right), terminated=not self.left, info=info)

    def observation(self):
        images = [b"\xff\x00" * self.size]
        chat = Chat((ChatMessage("user", "é", tuple(images)),), tools="[]")
        return Observation("é" * self.size, images, [f"say {self.left}"], chat=chat)


@pytest.fixture
def countdown():
    agentgym.register("test/countdown-v0", Countdown)
    return "test/countdown-v0"


def python(code, folder):
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-W", "error::UserWarning", "-c", code]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return done.stdout.decode().strip()


def test_every_id_is_gymnasiums_too_and_takes_options_as_keywords():
    assert {each.id for each in registrations() if is_built_in(each.id)} <= {*gymnasium.registry}
    env = gymnasium.make(GAME, high=9, render_mode=None)
    assert env.reset(options={"task": 8})[0].choices == tuple("123456789")
    assert env.step("9")[1:3] == (1, True)
    check_env(env.unwrapped)
    with pytest.raises(AgentGymError, match="Did you mean 'high'"):
        gymnasium.make(GAME, hihg=9)


def test_a_dict_that_the_environment_keeps_is_not_handed_out(countdown):
    check_env(gymnasium.make(countdown).unwrapped)


def test_an_id_that_is_registered_again_is_replaced():
    for line in ("First.", "Second."):
        agentgym.register("test/again-v0", Script, options={"lines": [line]})
        assert gymnasium.make("test/again-v0").reset()[0].text == line


def test_an_id_of_gymnasiums_own_stays_its_own(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("test/theirs-v0", entry_point=lambda: None)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    agentgym.register(spec.id, Script)
    assert gymnasium.spec(spec.id) is spec


def test_an_id_that_gymnasium_cannot_spell_still_works_here():
    agentgym.register("example.org/script-v0", Script)
    assert agentgym.make("example.org/script-v0").reset()[0].text == "Start."


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_resets_each_by_itself_and_has_each_ones_choices(countdown, mode):
    envs = gymnasium.make_vec(countdown, 3, vectorization_mode=mode)
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    observations, _ = first = envs.reset(seed=0)
    ended = []
    for _ in range(12):
        actions = envs.action_space.sample(mask=tuple(each.choices for each in observations))
        observations, _, terminated, _, info = envs.step(actions)
        assert observations in envs.observation_space
        for i in terminated.nonzero()[0]:
            ended.append((i, info["episode"]["r"][i], info["episode"]["l"][i]))
    envs.close()
    assert [each.choices for each in first[0]] == [("say 1",), ("say 2",), ("say 3",)]
    assert {(0, 1, 1), (1, 2, 2), (2, 3, 3)} <= set(ended)
    assert len(ended) >= 9
    assert all(earned == length for _, earned, length in ended)


@pytest.mark.integration
@pytest.mark.parametrize("autoreset", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_workers_give_what_one_process_does(countdown, autoreset, tmp_path, monkeypatch):
    def played(mode, **settings):
        settings["autoreset_mode"] = autoreset
        wrappers = [gymnasium.wrappers.RecordEpisodeStatistics]
        envs = gymnasium.make_vec(countdown, 2, mode, settings, wrappers, size=300_000)
        seen = [envs.reset(seed=1)[0]]
        for _ in range(5):
            seen.append(envs.step([each.choices[0] for each in seen[-1]])[0])
        envs.close()
        return seen

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert played("async") == played("sync") == played("async", shared_memory=False)
    gc.collect()
    assert not list(tmp_path.glob("agentgym-*"))


@pytest.mark.integration
def test_a_spawned_worker_knows_an_id_that_was_registered_here():
    agentgym.register("test/spawned-v0", Script, options={"lines": ["Here."]})
    envs = gymnasium.make_vec("test/spawned-v0", 1, "async", {"context": "spawn"})
    assert envs.reset()[0] == (Observation("Here."),)
    envs.close()


@pytest.mark.integration
@pytest.mark.parametrize("first", ["agentgym", "plugin", "agentgym_envs.games.guess_number"])
def test_a_plugins_ids_are_there_whatever_is_imported_first(first, tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import agentgym\n"
        "def add(): agentgym.register('plugin/n-v0', 'agentgym_envs.games.recall:Recall')\n"
    )
    (info := tmp_path / "plugin-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[agentgym.environments]\nok = plugin:add\n")
    code = f"""import {first}, gymnasium, sys
heavy = {{"torch", "pandas", "openai", "playwright", "textarena", "typer"}} & set(sys.modules)
for name in ("plugin/n-v0", "{GAME}"): gymnasium.make(name).reset()
from agentgym.registry import is_built_in, is_registered_here
print(heavy, is_built_in("{GAME}"), is_registered_here("plugin/n-v0"))"""
    assert python(code, tmp_path) == "set() True False"
