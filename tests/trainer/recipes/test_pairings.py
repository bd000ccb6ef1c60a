"""A cut through `benchmarks/pairings.py`, in which every recipe and every family has a part."""

import itertools
import logging
import shutil

import pytest

import agentgym
from agentgym import Env, Observation, Step, extras
from agentgym.training import recipes
from agentgym_tools.browser.chromium import find_chromium
from agentgym_train.config.recipe import load_config
from agentgym_train.model import loading
from support import GAME, ROOT, SCRIPT, partly_slow
from support.vision_models import SLIDES

pytestmark = pytest.mark.model

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    from pairing.helped import METHODS, attempt_helped
    from pairing.sizes import NO_DEVICE, small
    from pairing.tiny_models import save_tiny_models
    from pairing.trial import attempt, without_android

TWO_PLAYERS, RECALL = "textarena/TicTacToe-v0", "games/recall-v0"
QUICK = (GAME, "tools/task-v0", "medical/consult-v0", "search/qa-v0", "games/twenty-questions-v0")
CHOSEN = {
    "spiral": TWO_PLAYERS,
    "search": "code/unit-tests-v0",
    "medical": "miniwob/click-button-sequence-v0",
    "digirl": "web/shop-v0",
    "screenshots": "gui/phone-v0",
}
ON_ONE_MACHINE = [name for name in recipes() if not name.endswith("-7b")]
PAIRS = dict(zip(ON_ONE_MACHINE, itertools.cycle(QUICK), strict=False)) | CHOSEN


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return save_tiny_models(tmp_path_factory.mktemp("tiny"))


def need(env):
    if env.startswith("code/") and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    is_screen = env.startswith(("miniwob/", "web/", "gui/"))
    if is_screen and (extras.missing("web") or extras.missing("gui") or not find_chromium()):
        pytest.skip("this needs the web and gui extras, and Chromium")


@pytest.mark.parametrize(
    ("recipe", "env"), partly_slow(PAIRS.items(), lambda pair: pair[0] not in CHOSEN)
)
def test_a_recipe_runs_on_another_environment(models, recipe, env):
    need(env)
    trial = attempt(recipe, small(recipe, env, models) | {"updates": 1})
    assert trial.ran, trial.reason


@pytest.mark.parametrize(
    ("recipe", "env"), [*zip(METHODS, itertools.cycle(QUICK[1:4])), ("spiral", TWO_PLAYERS)]
)
def test_each_methods_own_part_gives_a_gradient(models, recipe, env):
    trial = attempt_helped(recipe, env, models)
    assert trial.outcome == "trains", trial.reason


def test_what_makes_a_method_follows_it_to_the_environments_that_have_it():
    def on(recipe, env):
        return load_config(recipe, {"env": env})

    assert on("spiral", TWO_PLAYERS).env.options == {"opponent": "self"}
    assert on("screenshots", "web/shop-v0").env.options == {"observe": "screenshot", "marks": True}
    assert on("arpo", "code/math-v0").algorithm.branch_after == "tool"
    assert on("arpo", GAME).algorithm.branch_after == "any"
    assert on("gigpo", "gui/phone-v0").context.name == "latest"
    assert on("gigpo", "medical/consult-v0").context.name == "full"
    assert on("arpo-replay", "tools/task-v0").env.pool == 48


@pytest.mark.parametrize("recipe", recipes())
def test_sizes_that_were_cut_to_one_task_stay_with_it(recipe):
    config = load_config(recipe, {"env": "mine/other-v0"})
    assert (config.env.options, config.eval.sets, config.sampling.system) == ({}, {}, None)
    assert config.sampling.max_new_tokens >= 256
    assert getattr(config.context, "tokens", 1024) >= 1024


def test_a_file_and_the_command_line_win_over_a_bases_section(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("base: supo\ncontext: {tokens: 200}\nfor_env: {'x/*, games/*': {seed: 5}}")
    config = load_config(str(file), {"context.reserve": 30})
    assert (config.context.tokens, config.context.reserve, config.seed) == (200, 30, 5)
    assert config.context.instruction == "Sum up:"
    assert (
        load_config("spiral", {"env.options.opponent": "random"}).env.options["opponent"] != "self"
    )
    file.write_text("base: supo\nfor_env: [games/*]")
    with pytest.raises(agentgym.AgentGymError, match="settings by environment"):
        load_config(str(file), {})


class Broken(Env):
    async def reset(self, seed, task=None):
        raise ConnectionError("the site is down")

    async def step(self, action):
        raise AssertionError


class Writes(Env):
    side_effects, actions = True, []

    async def reset(self, seed, task=None):
        return Observation("Go.", choices=["a", "b"])

    async def step(self, action):
        self.actions.append(action)
        return Step(Observation("Done."), terminated=True, info={"success": False})

    async def expert(self):
        return "the expert's"


@pytest.fixture
def here(monkeypatch):
    """Gives a class of this file an id, for one test."""
    known = {each.id: each for each in agentgym.registry.registrations()}
    monkeypatch.setattr(agentgym.registry, "_registry", known)
    return lambda kind: agentgym.register("test/pair-v0", kind) or "test/pair-v0"


@pytest.fixture
def loads(monkeypatch):
    """A list that grows each time that weights are read."""
    names, load = [], loading._network
    monkeypatch.setattr(loading, "_network", lambda *args: names.append(args[0]) or load(*args))
    return names


@pytest.mark.parametrize(
    ("recipe", "env", "changes", "reason"),
    [
        ("arpo-7b", GAME, {"vllm.gpus": 998}, "need 1002 GPUs"),
        ("search-r1-7b", GAME, {"vllm.gpus": 999}, "need 999 GPUs"),
        ("grpo", GAME, {"model.flex": True, "model.device": "cpu"}, "needs a GPU"),
        ("grpo", GAME, {"vllm.command": "no-such-vllm", "vllm.gpus": 0}, "not installed"),
        ("refuel", RECALL, {}, "leaves no choice"),
        ("digirl", GAME, {"model.top_layers": 4}, "all 2 would be trained"),
        pytest.param(
            *("supo", TWO_PLAYERS, {"context.tokens": 128}, "the task and the context's instr"),
            marks=pytest.mark.slow,
        ),
        ("search-r1", TWO_PLAYERS, {"sampling.max_context": 512}, "expert cannot finish"),
        ("search", GAME, {"env": SCRIPT}, "no scripted expert"),
        ("grpo", "gui/phone-v0", {"env.options.observe": "screenshot"}, "reads only text"),
    ],
)
def test_a_refusal_comes_before_the_weights_and_its_override_mends_it(
    models, loads, recipe, env, changes, reason
):
    need(env)
    trial = attempt(recipe, small(recipe, env, models) | {"updates": 1} | changes)
    assert (trial.outcome, reason in trial.reason) == ("refused", True), trial.reason
    assert trial.mended.ran, trial.mended.reason
    assert len(loads) == 1 + (recipe == "arpo-7b")  # Its stale sampler is a second copy.


def test_what_no_override_can_mend_is_refused_too(models, loads, here):
    def refusal(changes):
        trial = attempt("grpo", small("grpo", GAME, models) | changes)
        assert (trial.outcome, loads) == ("refused", [])
        return trial.reason

    assert "the site is down" in refusal({"env": here(Broken)})
    assert "Take a vision model" in refusal({"eval.sets.other.id": SLIDES})
    if not extras.missing("gui"):
        with without_android():
            assert "adb" in refusal({"env": NO_DEVICE})


def test_the_dry_run_takes_no_action_that_has_side_effects(models, here):
    assert attempt("grpo", small("grpo", GAME, models) | {"env": here(Writes)}).ran
    assert set(Writes.actions) <= {"a", "b"}


@pytest.mark.parametrize("env", [GAME, TWO_PLAYERS])
def test_spiral_says_when_there_is_no_self_play(models, caplog, env):
    assert attempt("spiral", small("spiral", env, models) | {"updates": 1}).ran
    assert ("not self-play" in caplog.text) == (env == GAME)


def test_limits_that_bar_the_experts_way_draw_a_warning(models, caplog):
    overrides = small("refuel", "search/qa-v0", models) | {"updates": 1, "algorithm.horizon": 1}
    with caplog.at_level(logging.WARNING, "agentgym"):
        assert attempt("refuel", overrides | {"limits.max_turns": 2}).ran
    for setting in ("sampling.max_new_tokens is 4", "limits.max_turns=2", "algorithm.horizon=1"):
        assert setting in caplog.text
    assert attempt("supo", small("supo", RECALL, models) | {"context.max_summaries": 0}).ran
    assert "context.max_summaries=0" in caplog.text
