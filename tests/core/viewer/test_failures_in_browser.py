"""Finding out why an agent fails, by clicks alone in a real Chromium."""

import json
import shlex
import shutil

import pytest

import agentgym
from agentgym.episodes.files import write_episodes
from agentgym_tools.browser.chromium import find_chromium
from support.viewing import (
    HOSTILE,
    Calculates,
    exchange,
    faulty_calculator,
    viewer,
    write_metrics,
    write_sums,
)

pytestmark = pytest.mark.browser

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """One task file, played with a calculator that cannot divide, and with a sound one."""
    folder = tmp_path_factory.mktemp("played")
    tasks = write_sums(folder / "tasks.csv", 120)
    players = {
        "faulty": (faulty_calculator, 0.8),
        "sound": ("calculator", 0.8),
        "weak": ("calculator", 0.3),
    }
    for seed, (name, (tools, skill)) in enumerate(players.items()):
        options = {"tasks": tasks, "tools": tools}
        policy = Calculates(skill, seed)
        agentgym.evaluate("tools/task-v0", policy, episodes=120, options=options, out=folder / name)
    return folder


@pytest.fixture(scope="module")
def browser(chromium, played):  # That first, as Playwright's loop would be in its way.
    expect.set_options(timeout=120_000)
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=find_chromium())


def click(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def test_a_fault_that_spoils_one_category_is_found(page, played):
    spoiled = (played / "tasks.csv").read_text().count("quotients")
    with viewer(played / "faulty") as client:
        page.goto(str(client.base_url))
        click(page, "Failures")
        expect(page.locator(".outlier h2")).to_have_text(["category: quotients"])
        expect(page.locator(".outlier code")).to_contain_text("calculator: Unknown operator")
        expect(page.locator(".groups tbody tr").first).to_contain_text(f"quotients{spoiled}")

        click(page, "Split")
        expect(page.locator("#total")).to_have_text(f"{spoiled} episodes")
        click(page, "tool error")
        page.locator(".groups tr", has_text="Unknown operator").locator("td").nth(1).click()
        expect(page.locator(".condition")).to_have_count(2)
        page.locator(".episodes a").first.click()
        expect(page.locator(".facts")).to_contain_text("categoryquotients")
        expect(page.locator(".turn").first).to_contain_text("tool error")
        expect(page.locator(".facts")).to_contain_text("Gold answer")
        opened = page.locator(".controls h2").first.text_content()
        page.get_by_role("button", name="Next").click()
        expect(page.locator(".controls h2").first).not_to_have_text(opened)
        expect(page.locator(".facts")).to_contain_text("categoryquotients")

        page.go_back()
        page.go_back()
        expect(page.locator(".condition")).to_have_count(2)
        click(page, "Failures")
        page.locator(".condition", has_text="tool error").click()
        expect(page.locator("#total")).to_have_text(f"{spoiled} episodes")
        page.goto("about:blank")


def test_nothing_stands_out_without_the_fault(page, played):
    with viewer(played / "sound") as client:
        page.goto(str(client.base_url))
        click(page, "Failures")
        expect(page.get_by_text("No group of tasks does worse")).to_be_visible()
        click(page, "difficulty")
        expect(page.locator(".groups tbody tr")).to_have_count(3)
        page.goto("about:blank")


def test_a_lost_task_is_shown_before_and_after_with_its_command(page, played, tmp_path):
    files = [tmp_path / "my run" / "episodes" / f"update-{n}-eval-eval.jsonl" for n in (0, 5)]
    files[0].parent.mkdir(parents=True)
    solved = []
    for name, file in zip(("weak", "sound"), files, strict=True):
        shutil.copy(next((played / name).rglob("episodes.jsonl")), file)
        solved.append({each.task for each in agentgym.read_episodes(file) if each.success})
    write_metrics(tmp_path / "my run", [0.5])
    lost = sorted(solved[0] - solved[1])
    with viewer(tmp_path) as client:
        page.goto(str(client.base_url))
        click(page, "Before and after")
        expect(page.locator(".choices a").first).to_have_text(f"Won {len(solved[1] - solved[0])}")
        click(page, f"Lost {len(lost)}")
        expect(page.locator(".changes a")).to_have_text(list(map(str, lost)))
        expect(page.locator(".changes .asked").first).to_contain_text("… What is")
        click(page, str(lost[0]))
        expect(page.locator(".pair .facts .badge")).to_have_text(["success", "failure"])
        left, right = (each.bounding_box() for each in page.locator(".pair .facts").all())
        assert (left["y"], left["x"] + left["width"] < right["x"]) == (right["y"], True)

        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.get_by_text("Play again from this turn").nth(1).click()
        page.get_by_role("button", name="Copy").click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        words = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    number = [each.task for each in agentgym.read_episodes(files[0])].index(lost[0])
    assert words[2:] == ["--from", str(files[0]), "--episode", str(number), "--turn", "2"]


def test_a_sweep_opens_with_a_colour_and_a_mean_for_each_variant(page, tmp_path):
    (tmp_path / "sweep.json").write_text("{}")
    rates = {"a/seed-0": 0.2, "a/seed-1": 0.4, "b/seed-0": 0.7, "b/seed-1": 0.9}
    for name, rate in {**rates, "a/tuning/x/seed-0": 0, "warmups/w": 0}.items():
        write_metrics(tmp_path / name, [rate] * 3)
        row = {"kind": "eval", "set": "test", "update": 3, "success_rate": rate}
        with (tmp_path / name / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(row) + "\n")
    with viewer(tmp_path) as client:
        page.goto(str(client.base_url))
        expect(page.locator("h1")).to_have_text("4 side by side")
        titles = ["Training runs", "Tuning runs", "Warm-ups"]
        expect(page.locator("#sources .title")).to_have_text(titles)
        charts = page.locator("[data-metric=success_rate]")
        expect(charts.locator("figcaption")).to_contain_text(["Success, train", "Success, test"])
        shades = charts.first.locator(".faint").evaluate_all("all => all.map(e => e.style.color)")
        assert shades[0] == shades[1] != shades[2] == shades[3]
        charts.first.locator("svg").hover()
        expect(charts.first.locator(".tip div")).to_have_text(["a, 2 seeds0.3", "b, 2 seeds0.8"])

        page.get_by_label("Compare all of a").click()
        expect(page.locator(".compared a")).to_have_text(["b/seed-0", "b/seed-1"])
        page.get_by_label("Compare all training runs").click()
        expect(page.locator("h1")).to_have_text("4 side by side")
        page.goto("about:blank")


def test_a_rising_reward_is_pointed_out_and_all_names_stay_text(page, tmp_path):
    write_metrics(tmp_path, [0.3] * 30, **{HOSTILE: [n / 30 for n in range(30)]})
    short = HOSTILE[-50:]
    episodes = [
        exchange(n, asked=HOSTILE, reward=n % 2, columns={short: short if n % 2 == 0 else "b"})
        for n in range(40)
    ]
    for episode in episodes[::2]:
        episode.turns[0].tool_errors = ("<img src=x>",)
    for name in ("1-train", "0-eval-eval", "1-eval-eval"):
        write_episodes(tmp_path / "episodes" / f"update-{name}.jsonl", episodes)

    def assert_only_text(where, text):
        expect(page.locator(where).first).to_contain_text(text)
        assert page.locator("body script, [onerror], img[src=x]").count() == 0

    with viewer(tmp_path) as client:
        page.goto(str(client.base_url))
        assert_only_text(".rising", f"The reward part {HOSTILE} rose from 0.15 to 0.817")
        expect(page.locator("figcaption").nth(2)).to_contain_text(HOSTILE)
        click(page, "See the best-paid failures.")
        expect(page.locator("#total")).to_have_text("20 episodes")
        page.get_by_label("Outcome").select_option("")
        expect(page.locator("#total")).to_have_text("40 episodes")
        click(page, "Failures")
        assert_only_text(".outlier", f"{short}: {short}")
        assert_only_text(".outlier code", "<img src=x>")
        page.locator(".outlier").click()
        assert_only_text(".condition", short)
        click(page, "Before and after")
        assert_only_text(".changes", short)
        page.goto("about:blank")
