"""The environments that recipes are paired with, and overrides that fit a run to a tiny model."""

from typing import Any

from agentgym_train.config.recipe import load_config
from pairing.tiny_models import VISION, TinyModels

NO_DEVICE = "gui/android-v0"
_SCREEN = {"updates": 1, "limits.max_turns": 3}
ENVS: dict[str, dict[str, int]] = {
    "games/guess-number-v0": {},
    "games/twenty-questions-v0": {"env.options.questions": 4},
    "games/recall-v0": {
        "env.options.length": 5,
        "env.options.lines": 2,
        "env.options.facts": 1,
        "limits.max_turns": 11,
    },
    "textarena/TicTacToe-v0": {"limits.max_turns": 9},
    "tools/task-v0": {},
    "code/math-v0": {},
    "code/unit-tests-v0": {},
    "search/qa-v0": {},
    "medical/consult-v0": {},
    "miniwob/click-button-sequence-v0": _SCREEN,
    "web/shop-v0": _SCREEN,
    "gui/phone-v0": _SCREEN,
    "gui/desktop-v0": {"updates": 1, "limits.max_turns": 2, "algorithm.groups": 1},
    NO_DEVICE: {},
}
"""Each with its own ceilings."""
CEILINGS = {
    "updates": 2,
    "env.pool": 2,
    "model.top_layers": 1,
    "sampling.max_new_tokens": 4,
    "context.tokens": 1024,
    "context.reserve": 24,
    "context.threshold": 512,
    "warmup.episodes": 1,
    "algorithm.groups": 2,
    "algorithm.group_size": 2,
    "algorithm.initial": 1,
    "algorithm.select_tries": 1,
    "algorithm.batch_size": 4,
    "algorithm.critic_batch_size": 4,
    "algorithm.critic_steps": 2,
    "algorithm.critic_warmup": 0,
    "algorithm.critic_width": 8,
    "algorithm.actor_steps": 1,
    "algorithm.teacher_training.updates": 1,
    "algorithm.teacher_training.algorithm.groups": 2,
    "algorithm.teacher_training.algorithm.group_size": 2,
    "eval.episodes": 1,
    "limits.concurrency": 4,
    "limits.max_turns": 4,
}
QUIET = {"log.progress": False, "log.curve": False}


def small(recipe: str, env: str, models: TinyModels) -> dict[str, Any]:
    """Lowers each size that the pair has to its ceiling, and raises none."""
    config = load_config(recipe, {"env": env})
    settings, ceilings = config.model_dump(), CEILINGS | ENVS[env]
    ceilings["algorithm.minibatches"] = ceilings["algorithm.groups"]
    overrides: dict[str, Any] = {"env": env, **QUIET}
    for key, ceiling in ceilings.items():
        value = _lookup(settings, key)
        is_left_to_env = value is None and key.startswith("env.options.")
        if is_left_to_env or (value is not None and value > ceiling):
            overrides[key] = ceiling
    if recipe.endswith("-paper"):  # Only the `-7b` recipes are about their layout.
        overrides |= {"vllm": False, "cluster.ranks": 1}
    if _lookup(settings, "algorithm.dynamic_sampling"):  # A random model would rightly stop it.
        overrides["algorithm.dynamic_sampling"] = False
    if _lookup(settings, "algorithm.encoder"):
        overrides["algorithm.encoder"] = models.text
    overrides["model.name"] = models.vision if config.model.name == VISION else models.text
    return overrides


def _lookup(settings: Any, key: str) -> Any:
    for part in key.split("."):
        settings = (settings or {}).get(part)
    return settings
