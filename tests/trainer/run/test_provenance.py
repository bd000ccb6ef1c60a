import hashlib
import json

import pytest

from agentgym_train.config.recipe import load_config
from agentgym_train.run.inputs import edited, input_digests, stored_inputs
from agentgym_train.run.provenance import group_of
from agentgym_train.run.state import RunState, read_state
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
    changes = {"algorithm.mask_memory": True, "context.teacher": "informed", "stop.episodes": 9}
    groups = [group_of(load_config("supo", {key: value})) for key, value in changes.items()]
    plain = [group_of(load_config("supo", {"seed": seed})) for seed in (0, 1)]
    assert len({*groups, *plain}) == 4


def test_two_files_of_one_name_are_not_taken_for_an_edit(tmp_path, monkeypatch):
    def digests(name):
        return input_digests(load_config("search", {"env.options.tasks": name}))

    monkeypatch.chdir(tmp_path)
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "t.csv").write_text(f"question,answer\nWho?,{folder}\n")
    first = digests("a/t.csv")
    assert not edited(first, digests("b/t.csv"))
    (tmp_path / "a/t.csv").write_text("question,answer\nWho?,someone else\n")
    assert edited(first, digests(f"{tmp_path}/a/t.csv")) == [f"tasks={tmp_path}/a/t.csv"]


def test_an_edit_is_noticed_in_a_file_that_moved_with_its_run(tmp_path):
    def config_in(folder):
        return load_config("search", {"env.options.tasks": str(folder / "t.csv")})

    old, new = tmp_path / "old", tmp_path / "new"
    (old / "run").mkdir(parents=True)
    (old / "t.csv").write_text("question,answer\nWho?,a\n")
    state = RunState(recipe="", config=config_in(old), inputs=input_digests(config_in(old)))
    old.rename(new)
    stored = stored_inputs(state, new / "run")
    assert stored == input_digests(config_in(new))
    (new / "t.csv").write_text("question,answer\nWho?,someone else\n")
    assert edited(stored, input_digests(config_in(new))) == [f"tasks={new}/t.csv"]
