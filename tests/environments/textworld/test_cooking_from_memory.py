"""The cooking game with a recipe that can be read only once."""

import asyncio
import random
import re

import agentgym
from agentgym.checks.protocol import check_env
from agentgym.policies.base import Reply

ENV = "textworld/cookingworld-v0"
GAME = {"num_locations": 1, "num_ingredients": 2, "limit_inventory_size": False, "delay": 6}
COOKERS = {"fry": "stove", "roast": "oven", "grill": "toaster"}


class Reader:
    """Knows only what its prompt shows. With no recipe there, it reads one if it can."""

    async def act(self, request):
        text, choices = "\n".join(m.content for m in request.messages[1:]), request.choices
        recipe = text.rpartition("Ingredients:")[2] if "Ingredients:" in text else ""
        wanted = ["eat meal", "prepare meal", *["read cookbook"] * (not recipe)]
        for verb, food in re.findall(r"^  (\w+) the (.+)$", recipe, re.MULTILINE):
            if f"You {verb} the {food}" not in text:
                cooks = verb in COOKERS
                wanted.append(f"cook {food} in {COOKERS[verb]}" if cooks else f"{verb} {food}")
        foods = re.findall(r"^  (.+)$", recipe.partition("Directions:")[0], re.MULTILINE)
        wanted += [f"take {thing}" for thing in (*foods, "knife")]
        wanted += [each for each in choices if each.startswith("open")]
        guesses = [each for each in choices if re.match("take|cook|slice|dice|chop", each)]
        guess = random.Random(request.seed).choice(guesses or choices)
        return Reply(next((each for each in wanted if each in choices), guess))


def wins(context=None, **options):
    options = {**GAME, "max_turns": 30, **options}
    return agentgym.evaluate(ENV, Reader(), options=options, episodes=30, context=context)


def test_the_full_history_wins_and_a_window_does_not_unless_it_may_read_again():
    window = {"name": "window", "tokens": 1200, "reserve": 50}
    assert wins(recipe_once=True).success_rate == 1
    assert wins(window, recipe_once=True).success_rate < 0.15
    assert wins(window).success_rate > 0.8


def test_neither_command_shows_the_recipe_again_and_no_reply_shortens_the_delay():
    env = agentgym.make(ENV, **GAME, recipe_once=True, max_turns=4)
    env.reset(seed=0)
    assert "Directions" in env.step("examine cookbook")[0].text
    waits = [env.step("take knife") for _ in range(6)]
    assert [list(step[0].choices) == ["wait"] for step in waits] == [True] * 5 + [False]
    assert "inventory is currently empty" in env.step("inventory")[0].text
    for command, is_last in ("read cookbook", False), ("examine cookbook", True):
        observation, _, _, truncated, info = env.step(command)
        assert ("Directions" in observation.text, info["invalid"]) == (False, True)
        assert truncated == is_last


def test_the_protocol_is_kept():
    findings = asyncio.run(check_env(ENV, {**GAME, "recipe_once": True, "max_turns": 20}, seeds=1))
    assert [each for each in findings if each.outcome != "passed"] == []
