import hashlib
import json

import pytest

from agentgym_train.config.recipe import load_config
from agentgym_train.run.provenance import group_of
from agentgym_train.run.state import read_state
from support import FIXTURES


@pytest.mark.parametrize("name", ["spiral", "digirl"])
def test_a_stored_run_keeps_the_group_that_its_release_gave_it(name):
    checkpoint = FIXTURES / "run-v1" / name / "checkpoints/update-000002"
    stored = json.loads((checkpoint / "state.json").read_text())["config"]
    for key in ("seed", "description", "log", "eval", "limits", "cluster", "vllm"):
        del stored[key]
    digest = hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()[:6]
    assert group_of(read_state(checkpoint).config) == f"{name}-{digest}"


def test_a_newer_setting_makes_another_group_and_a_seed_does_not():
    changes = {"algorithm.mask_memory": True, "context.teacher": "format", "stop.episodes": 9}
    groups = [group_of(load_config("supo", {key: value})) for key, value in changes.items()]
    plain = [group_of(load_config("supo", {"seed": seed})) for seed in (0, 1)]
    assert len({*groups, *plain}) == 4
