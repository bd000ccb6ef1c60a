"""TextArena's offline games, as `textarena/<Name>-v0`."""

import agentgym


def register_all() -> None:
    agentgym.register(
        "textarena/GuessTheNumber-v0",
        "agentgym_envs.games.textarena.env:TextArenaEnv",
        description="Find a number from higher and lower hints.",
    )
