import gzip
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agentgym
from agentgym import export as table_export
from agentgym.episodes.episode import Episode, Message, Tokens, Turn
from agentgym.episodes.files import write_episodes
from agentgym.errors import AgentGymError
from agentgym.export import export_episodes
from agentgym.policies.base import ExpertPolicy
from agentgym_train.data.chat_files import parse_conversation
from support import FIXTURES, GAME, Says, cli, play
from support.viewing import exchange, png

RUN, INDEXED = FIXTURES / "run-v1" / "run", FIXTURES / "episodes-v1-indexed.jsonl"


def rows_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def said(messages):
    return [(message.role, message.content) for message in messages]


def assert_read_back(episodes, folder):
    """The warm-up's reader finds each reply once, after just what the policy was shown."""
    write_episodes(folder / "in.jsonl", episodes)
    export_episodes([folder / "in.jsonl"], folder / "out.jsonl", replace=True)
    chats = [parse_conversation("", row) for row in rows_of(folder / "out.jsonl")]
    learned = [said(chat.messages[: reply + 1]) for chat in chats for reply in chat.replies]
    assert sorted(learned) == sorted(
        said([*episode.shown(turn), episode.messages[turn.message]])
        for episode in episodes
        for turn in episode.turns
    )
    return chats


@pytest.mark.parametrize(
    "context",
    [{}, {"name": "window", "tokens": 150}, {"name": "summary", "tokens": 200, "reserve": 40}],
)
def test_chat_holds_each_reply_under_the_prompt_that_it_had(tmp_path, context):
    options = {"length": 20, "lines": 2, "prompt": "Remember."}
    episodes = play("games/recall-v0", ExpertPolicy(), 2, options, context=context)
    assert (len(assert_read_back(episodes, tmp_path)) > 2) == bool(context)


def test_chat_follows_indexed_memory_and_each_player(tmp_path):
    assert_read_back(list(agentgym.read_episodes(INDEXED)), tmp_path)
    (game,) = play("games/kuhn-poker-v0", Says("bet"), options={"opponent": "self"})
    assert_read_back([game], tmp_path)
    found = {
        row["metadata"]["player"]: row["metadata"]["reward"]
        for row in rows_of(tmp_path / "out.jsonl")
    }
    assert found == {player: game.total_reward(player) for player in (0, 1)}


@pytest.mark.integration
@settings(max_examples=15)
@given(st.text(), st.text())
def test_any_text_survives(tmp_path_factory, asked, reply):
    assert_read_back([exchange(asked=asked, said=reply)], tmp_path_factory.getbasetemp())


def test_the_command_writes_a_file_that_a_warm_up_trains_on(tmp_path, quick):
    out = tmp_path / "wins.jsonl.gz"
    done = cli("export", RUN, "--out", out, "--label", "train", "--successful")
    assert done.stdout.startswith("Wrote 5 rows from 5 episodes")
    rows = [json.loads(line) for line in gzip.decompress(out.read_bytes()).splitlines()]
    assert {(row["metadata"]["label"], row["metadata"]["success"]) for row in rows} == {
        ("train", True)
    }
    brief = {**quick, "updates": 0, "eval.episodes": 1, "warmup.source": str(out), "env": GAME}
    agentgym.train("grpo", brief, out=tmp_path / "run")
    assert any(row["kind"] == "warmup" for row in rows_of(tmp_path / "run" / "metrics.jsonl"))


def test_a_chat_export_holds_a_runs_evaluations_only_if_they_are_named(tmp_path):
    assert not export_episodes([RUN], tmp_path / "all.jsonl").from_evaluations
    assert export_episodes([RUN], tmp_path / "eval.jsonl", label="eval-eval").from_evaluations


def test_parquet_has_a_column_for_every_field():
    def names(struct):
        return {field.name for field in struct}

    schema = table_export._schema(pa)
    turn = schema.field("turns").type.value_type
    assert names(schema) >= set(Episode.model_fields) - {"version", "columns"}
    assert names(schema.field("messages").type.value_type) == set(Message.model_fields)
    assert names(turn) == set(Turn.model_fields)
    assert names(turn.field("tokens").type) == set(Tokens.model_fields)


@pytest.mark.integration
def test_parquet_is_written_in_pieces_and_keeps_tokens_images_and_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(table_export, "ROW_GROUP_BYTES", 5000)
    episodes = [*agentgym.read_episodes(RUN), exchange(images=[png(4)]), exchange(status="error")]
    write_episodes(tmp_path / "in.jsonl", episodes, share_images=True)
    export_episodes([tmp_path / "in.jsonl"], tmp_path / "out.parquet")
    assert pq.ParquetFile(tmp_path / "out.parquet").num_row_groups > 3
    *rows, pictured, failed = pq.read_table(tmp_path / "out.parquet").to_pylist()
    for row, episode in zip(rows, episodes, strict=False):
        assert (row["seed"], row["reward"]) == (episode.seed, episode.total_reward())
        assert [each["tokens"] for each in row["turns"]] == [
            t.tokens.model_dump() for t in episode.turns
        ]
    assert (len(rows), pictured["messages"][0]["images"], failed["reward"]) == (37, [png(4)], None)


def test_chat_leaves_errors_out_and_has_images_unless_told(tmp_path):
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    write_episodes(source, [exchange(images=[png(4)]), exchange(status="error")])
    assert export_episodes([source], out).left_out == 1
    (row,) = rows_of(out)
    assert row["messages"][0]["content"][1]["image_url"]["url"].startswith("data:image/png;base64,")
    export_episodes([source], out, images=False, replace=True)
    assert rows_of(out)[0]["messages"][0]["content"] == "Go."


def test_results_under_way_are_read_and_counted_as_evaluations(tmp_path):
    results = shutil.copytree(FIXTURES / "results-v1", tmp_path / "results")
    files = list(results.rglob("episodes.jsonl"))
    count = sum(len(rows_of(file)) for file in files)
    with files[0].open("a") as file:
        file.write('{"env": "ga')
    done = export_episodes([results], tmp_path / "out.jsonl")
    assert done.episodes == done.from_evaluations == count


def test_a_refusal_loses_nothing(tmp_path):
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    write_episodes(source, [exchange()])
    out.write_text("Kept.")
    refusals = [
        ({"out": out}, "--force"),
        ({"out": source, "replace": True}, "among the files"),
        ({"out": tmp_path / "out.csv"}, "must end in"),
        ({"out": out, "replace": True, "label": "train"}, "Found: in.jsonl"),
        ({"out": out, "replace": True, "successful": True}, "nothing to write"),
    ]
    for options, message in refusals:
        with pytest.raises(AgentGymError, match=message):
            export_episodes([source], **options)
    source.write_text(source.read_text() + "{oops}\n")
    with pytest.raises(AgentGymError, match="line 2"):
        export_episodes([source], out, replace=True)
    assert (sorted(tmp_path.iterdir()), out.read_text()) == ([source, out], "Kept.")


def test_the_formats_are_still_those_of_version_1(tmp_path):
    stored, source = FIXTURES / "export-v1", FIXTURES / "episodes-v1.jsonl"
    for name in ("chat.jsonl", "episodes.parquet"):
        export_episodes([source], tmp_path / name)
    assert rows_of(tmp_path / "chat.jsonl") == rows_of(stored / "chat.jsonl")
    old = pq.read_table(stored / "episodes.parquet")
    new = pq.read_table(tmp_path / "episodes.parquet")
    assert old.schema.metadata == new.schema.metadata == {b"agentgym.export": b"1"}
    assert new.select(old.column_names).cast(old.schema).equals(old)  # Fields may be added.
