"""The pages, in a real Chromium, on runs that a small model really trained."""

import json
import shutil
from urllib.parse import urlencode

import pytest

import agentgym
from agentgym.episodes.episode import Message, Tokens
from agentgym.episodes.files import write_episodes
from agentgym.util.atomic import locked
from agentgym.viewer.transcript import find_vocabulary
from agentgym_tools.browser.chromium import find_chromium
from support import FIXTURES, SCRIPT, Says, play
from support.viewing import HOSTILE, exchange, png, viewer

pytestmark = pytest.mark.browser

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
FIRST = "update-000001-train.jsonl.gz"


@pytest.fixture(scope="module")
def runs(tmp_path_factory, quick):
    folder, brief = tmp_path_factory.mktemp("runs"), {**quick, "updates": 2, "eval.episodes": 2}
    arpo = {"name": "arpo", "groups": 2, "group_size": 6, "initial": 2, "threshold": 0}
    tools = {"role": "tool", "forks": True, "choices": ["on", "no"]}  # One token each.
    own = {k: v for k, v in brief.items() if not k.startswith("algorithm")}
    agentgym.train(
        "grpo", {**own, "algorithm": arpo, "env": SCRIPT, "env.options": tools}, out=folder / "arpo"
    )
    small = {"warmup.source": None, "algorithm.groups": 1, "updates": 1}
    agentgym.train("supo", {**brief, **small}, out=folder / "supo")
    return folder


@pytest.fixture(scope="module")
def poker():
    return play("games/kuhn-poker-v0", Says("bet"), options={"opponent": "self"})


@pytest.fixture(scope="module")
def browser(chromium, runs, poker):  # Those first, as Playwright's loop would be in their way.
    expect.set_options(timeout=120_000)
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=find_chromium())


def visit(page, client, view, **asked):
    page.goto(f"{client.base_url}#{view}?{urlencode(asked)}")


def shade(page, selector):
    return page.locator(selector).first.evaluate("each => getComputedStyle(each).background")


def test_a_branch_shows_its_tree_its_tokens_and_its_credit(page, runs):
    episodes = list(agentgym.read_episodes(runs / "arpo" / "episodes" / FIRST))
    number, episode = next(
        (n, e) for n, e in enumerate(episodes) if e.group and e.parent is not None
    )
    with viewer(runs) as client:
        visit(page, client, "episode", source="arpo", file=FIRST, number=number)
        expect(page.locator(".tree a")).to_have_count(6)
        expect(page.locator(".fork")).to_have_count(sum(e.parent is not None for e in episodes[6:]))
        expect(page.locator(".tree .current")).to_have_attribute(
            "data-parent", str(6 + episode.parent)
        )
        expect(page.get_by_text("played by its parent")).to_have_count(episode.inherited_turns)
        assert page.locator(".turn .token.trained").all_text_contents() == [
            t.action for t in episode.turns
        ]
        assert page.locator(".turn .token.forced").all_text_contents() == ["<|im_end|>"] * 3

        turn, last = episode.turns[-1], page.locator(".turn").nth(2)
        advantage = last.get_by_text("advantage").text_content().split()[1]
        entropy = last.locator(".token.trained").get_attribute("title").split(" · ")[2].split()[1]
        assert float(advantage) == pytest.approx(turn.advantage, rel=0.05)
        assert float(entropy) == pytest.approx(turn.tokens.entropies[0], rel=0.05)

        page.get_by_label("Show").select_option("tokens")
        from support.models import real_tokenizer

        *_, (_, _, path) = episode.token_paths()
        assert "".join(page.locator(".exact").all_text_contents()) == real_tokenizer().decode(path)
        assert (
            len({shade(page, f".exact .{kind}") for kind in ("trained", "forced", "masked")}) == 3
        )

        page.locator(".tree a").first.click()
        expect(page.get_by_role("heading", name="Episode #6")).to_be_visible()
        page.keyboard.press("j")
        expect(page.get_by_role("heading", name="Episode #5")).to_be_visible()


def test_summaries_and_memory_reads_stand_out(page, runs):
    indexed = FIXTURES / "episodes-v1-indexed.jsonl"
    episode = next(agentgym.read_episodes(runs / "supo" / "episodes" / FIRST))
    summaries = [turn for turn in episode.turns if turn.kind == "summary"]
    with viewer(runs, indexed) as client:
        visit(page, client, "episode", source=f"{runs.name}/supo", file=FIRST, number=0)
        expect(page.locator(".turn[data-kind=summary]")).to_have_count(len(summaries))
        expect(page.locator(".divider")).to_have_count(episode.turns[-1].segment)
        after = page.locator(".divider + .turn").first
        after.get_by_text("Its whole prompt").click()
        shown = episode.shown(next(turn for turn in episode.turns if turn.segment))
        expect(after.locator("details .text")).to_have_text([each.content for each in shown])

        visit(page, client, "episodes", source=indexed.name, trait="recall")
        page.locator(".episodes a").first.click()
        expect(page.locator(".turn[data-kind=recall]").first).to_contain_text("memory read")
        expect(page.locator(".turn[data-kind=compress]").first).to_contain_text("memory write")


def test_curves_follow_a_run_and_lead_to_its_episodes(page, runs, tmp_path):
    live = tmp_path / "live"
    with viewer(tmp_path) as client:
        page.goto(str(client.base_url))
        expect(page.get_by_text("New ones show up")).to_be_visible()
        shutil.copytree(runs / "arpo" / "episodes", tmp_path / ".live" / "episodes")
        shutil.copy(runs / "arpo" / "metrics.jsonl", tmp_path / ".live")
        with locked(tmp_path / ".live"):
            (tmp_path / ".live").rename(live)
            expect(page.locator("header .badge")).to_have_text("live")
        line = page.locator("[data-metric=loss] polyline")
        assert len(line.get_attribute("points").split()) == 2
        with (live / "metrics.jsonl").open("a") as file:
            file.write(
                json.dumps({"kind": "train", "update": 3, "loss": 9, "warnings": ["Odd."]}) + "\n"
            )
        expect(page.get_by_text("Update 3: Odd.")).to_be_visible()
        assert len(line.get_attribute("points").split()) == 3

        page.locator("[data-metric=loss] svg").click()
        expect(page.locator("#total")).to_have_text("12 episodes")
        expect(page.locator(".episodes td").first).to_contain_text("train, update 2")
        page.goto("about:blank")


def test_runs_and_results_stand_side_by_side(page, runs):
    with viewer(runs, FIXTURES / "results-v1") as client:
        page.goto(str(client.base_url))
        page.get_by_label(f"Compare {runs.name}/supo").click()
        expect(page.locator(".compared tbody tr")).to_have_count(2)
        expect(page.locator("[data-metric=loss] .line")).to_have_count(2)
        expect(page.locator(".settings tr", has_text="algorithm.name")).to_contain_text("arpogrpo")
        expect(page.locator(".settings tr", has_text="model.name")).to_have_count(0)

        page.get_by_role("link", name="results-v1/random").click()
        report = next((FIXTURES / "results-v1" / "random").glob("*/result.json"))
        result = json.loads(report.read_text())["result"]
        expect(page.locator(".figure strong").first).to_have_text(
            f"{result['success_rate']:.1%} success"
        )
        page.get_by_role("link", name="Episodes").click()
        expect(page.locator(".episodes tbody tr")).to_have_count(result["episodes"])


def test_a_list_is_paged_and_filtered(page, tmp_path):
    write_episodes(
        tmp_path / "a.jsonl", [exchange(n, said=f"<{n}>", reward=n % 2) for n in range(120)]
    )
    with viewer(tmp_path / "a.jsonl") as client:
        page.goto(str(client.base_url))
        page.get_by_role("button", name="Last").click()
        expect(page.locator(".actions")).to_have_text([f"<{n}>" for n in range(100, 120)])
        page.get_by_label("Outcome").select_option("success")
        expect(page.locator("#total")).to_have_text("60 episodes")
        page.get_by_label("Text").fill("<11")
        page.keyboard.press("Enter")
        expect(page.locator(".actions")).to_have_text([f"<{n}>" for n in (11, *range(111, 120, 2))])


def test_screenshots_and_their_tokens_are_shown(page, runs, tmp_path):
    known = next(agentgym.read_episodes(runs / "arpo")).turns[0].tokens.tokenizer
    episode = exchange(images=[png(31), png(32)])
    context = [1, *[-5] * 64, 2]
    episode.turns[0].tokens = Tokens(
        tokenizer=f"{known}+abc", context=context, sampled=[33], logprobs=[-1]
    )
    write_episodes(tmp_path / "shared.jsonl", [episode], share_images=True)
    write_episodes(tmp_path / "inline.jsonl", [episode])
    next(each for each in (tmp_path / "images").iterdir() if each.read_bytes() == png(32)).unlink()
    widths = (
        "() => [...document.querySelectorAll('.turn img')].map(each => each.naturalWidth).join()"
    )

    with viewer(tmp_path) as client:
        visit(page, client, "episode", source=tmp_path.name, file="inline.jsonl", number=0)
        expect(page.get_by_text("the tokenizer was not found")).to_be_visible()
        assert shade(page, ".text.trained") != shade(page, ".text.masked")
        expect(page.locator(".turn img").last).to_have_js_property("naturalWidth", 32)
        assert page.evaluate(widths) == "31,32"
    with viewer(tmp_path, tokenizers=[str(runs / "arpo")]) as client:
        visit(page, client, "episode", source=tmp_path.name, file="shared.jsonl", number=0)
        expect(page.get_by_text("This screenshot is missing")).to_be_visible()
        expect(page.locator(".turn img")).to_have_js_property("naturalWidth", 31)
        page.get_by_label("Show").select_option("tokens")
        expect(page.locator(".exact .token")).to_have_text(
            ["<|im_start|>", "image, 64 tokens", "<|im_end|>", "1"]
        )


def test_each_player_has_a_side(poker, page, tmp_path):
    write_episodes(tmp_path / "a.jsonl", poker)
    with viewer(tmp_path) as client:
        visit(page, client, "episode", source=tmp_path.name, file="a.jsonl", number=0)
        expect(page.locator(".facts")).to_contain_text(
            f"Return of player 1{poker[0].total_reward(1):g}"
        )
        page.locator("select[name=player]").select_option("1")
        own = [each.content for each in poker[0].messages if each.player == 1]
        expect(page.locator(".turn .text")).to_have_text(own)


def test_markup_stays_text_wherever_it_is(page, tmp_path):
    name = "=1+1 <img src=x onerror=alert(1)> #&%"
    run = tmp_path / name
    fields = {"env": HOSTILE, "reason": HOSTILE, "info": {HOSTILE: HOSTILE}, "group": 0}
    episode = exchange(asked=HOSTILE, said=HOSTILE, **fields)
    episode.turns[0].rewards, episode.turns[0].choices = {0: {HOSTILE: 1}}, (HOSTILE,)
    episode.messages.append(
        Message(role="tool", content=HOSTILE, images=[b"<svg onload=alert(1)>"])
    )
    write_episodes(run / "episodes" / f"update-1-{name}.jsonl", [episode, episode])
    row = {"kind": "eval", "set": HOSTILE, "update": 1, HOSTILE: 1, "warnings": [HOSTILE]}
    (run / "metrics.jsonl").write_text(json.dumps({**row, "loss": float("nan")}) + "\n")
    (run / "config.yaml").write_text(json.dumps({HOSTILE: HOSTILE}))

    def assert_only_text():
        expect(page.locator("main")).to_contain_text(HOSTILE)
        assert page.locator("body script, [onerror], img[src=x]").count() == 0
        assert page.title() == f"{name} · AgentGym"

    with viewer(tmp_path) as client:
        page.goto(str(client.base_url))
        page.get_by_label("All metrics").check()
        expect(page.locator("figcaption")).to_contain_text(HOSTILE)
        assert_only_text()
        page.get_by_role("link", name="Episodes").click()
        expect(page.locator(".actions code").first).to_have_text(HOSTILE)
        assert_only_text()
        page.locator(".episodes a").first.click()
        expect(page.locator(".turn .text")).to_have_text([HOSTILE] * 3)
        assert_only_text()
        with pytest.raises(sync_api.Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>'")


def test_a_character_of_several_tokens_is_shown_whole(runs):
    from support.small_tokenizer import small_tokenizer

    known = next(agentgym.read_episodes(runs / "arpo")).turns[0].tokens.tokenizer
    ids = small_tokenizer().encode(text := "a 🦜 naïve 漢字\n")
    vocabulary = find_vocabulary(known, [str(runs / "arpo")])
    pieces = vocabulary.pieces([*ids, 10**6])
    assert (len(pieces), "".join(pieces)) == (len(ids) + 1, f"{text}<1000000>")
    assert find_vocabulary("another", [str(runs / "arpo")]) is None


def test_an_episode_that_the_run_left_out_of_the_loss_does_not_look_trained(page, tmp_path):
    episodes = [exchange(group=0), exchange(group=0, status="truncated")]
    for episode in episodes:
        episode.turns[0].advantage = 0.5
    write_episodes(tmp_path / "run" / "episodes" / FIRST, episodes)
    (tmp_path / "run" / "config.yaml").write_text("algorithm: {mask_truncated: true}")
    shades = []
    with viewer(tmp_path) as client:
        for number, dropped in enumerate((False, True)):
            visit(page, client, "episode", source="run", file=FIRST, number=number)
            expect(page.get_by_role("heading", name=f"Episode #{number}")).to_be_visible()
            expect(page.get_by_text("Not trained on")).to_have_count(int(dropped))
            expect(page.locator(".turn").get_by_text("advantage")).to_have_count(int(not dropped))
            shades.append(shade(page, ".text.trained"))
    assert shades[0] != shades[1]
