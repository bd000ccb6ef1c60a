"""What the commands share."""

import re
from typing import Annotated

import typer

EnvArgument = Annotated[
    str,
    typer.Argument(
        metavar="ENV", help="An id from `agentgym list`, file.py:Class or module:Class."
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="An option of the environment. Repeatable."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def printable(text: str) -> str:
    """Text from an environment or a model must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
