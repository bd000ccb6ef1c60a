import dataclasses
import json
from typing import Annotated

import typer

from agentgym.cli.terminal import EnvArgument, JsonOption, SetOption, parse_options, printable
from agentgym.conformance import check_env
from agentgym.rollout import Limits
from agentgym.settings import validate
from agentgym.threads import run_sync


def check(
    env_id: EnvArgument,
    options: SetOption = None,
    seeds: Annotated[int, typer.Option(min=1, help="Episodes for each check.")] = 3,
    max_turns: Annotated[int, typer.Option(help="An episode must end by then.")] = 1000,
    step_seconds: Annotated[float, typer.Option(help="The limit for one call.")] = 30,
    side_effects: Annotated[
        bool, typer.Option("--side-effects", help="Play it even if that writes to real services.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check an environment's limits, seeding, fork, bad actions, choices, leaks and expert."""
    limits = validate(Limits, {"max_turns": max_turns, "step_seconds": step_seconds})
    chosen = parse_options(options)
    findings = run_sync(
        check_env(env_id, chosen, seeds=seeds, limits=limits, side_effects=side_effects)
    )
    passed = all(finding.outcome != "failed" for finding in findings)
    if as_json:
        checks = [dataclasses.asdict(finding) for finding in findings]
        print(json.dumps({"env": env_id, "passed": passed, "checks": checks}))
    else:
        for finding in findings:
            print(f"{finding.outcome:<8} {finding.check:<12} {printable(finding.detail)}".rstrip())
    raise typer.Exit(0 if passed else 1)
