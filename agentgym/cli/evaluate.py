import json
from pathlib import Path
from typing import Annotated

import typer

from agentgym import evaluation
from agentgym.cli.terminal import EnvArgument, JsonOption, SetOption, parse_options, printable
from agentgym.errors import AgentGymError
from agentgym.progress import ProgressBar
from agentgym.settings import parse_assignments


def evaluate(
    env_id: EnvArgument,
    model: Annotated[
        str,
        typer.Option(help="A model's name or folder, a run, models.yaml:NAME, random or expert."),
    ],
    episodes: Annotated[int, typer.Option(min=1)] = 100,
    seed: int = 0,
    options: SetOption = None,
    sampling: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Such as temperature=0 or choices=false."),
    ] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME or KEY=VALUE",
            help="window, summary, overwrite or indexed; or a setting such as tokens=2048.",
        ),
    ] = None,
    limits: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Such as max_turns=20 or concurrency=8."),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(help="Write the episodes to this JSONL file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model on an environment."""
    with ProgressBar() as bar:
        bar.start("Episodes", episodes)
        result = evaluation.evaluate(
            env_id,
            model,
            episodes=episodes,
            seed=seed,
            options=parse_options(options),
            sampling=parse_assignments(sampling or ()),
            context=parse_assignments(c if "=" in c else f"name={c}" for c in context or ()),
            limits=parse_assignments(limits or ()),
            save=save,
            on_episode=lambda _: bar.advance(),
        )
    if as_json:
        print(json.dumps({"model": model, **result.model_dump(mode="json")}))
    elif result.episodes:
        print(printable(f"{result}{', restricted to the choices' if result.restricted else ''}"))
    if not result.episodes:
        raise AgentGymError(f"Every episode failed. The first with {result.first_error}")
