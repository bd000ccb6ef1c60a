from pathlib import Path
from typing import Annotated

import typer

from agentgym import extras
from agentgym.cli.terminal import printable
from agentgym.training import trainer_function


def merge(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run, or a checkpoint such as RUN/best.")
    ],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    dtype: Annotated[
        str,
        typer.Option(help="Or bfloat16, which is half the size, and rounds the trained weights."),
    ] = "float32",
) -> None:
    """Write a run's model as a plain transformers folder."""
    extras.require("train")
    checkpoint = trainer_function("merge")(run, out, dtype)
    print(printable(f"Merged {checkpoint} into {out}"))
