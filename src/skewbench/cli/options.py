"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_OUT = Path("runs")

Out = Annotated[Path, typer.Option(metavar="DIR", help="The store.")]
Data = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="The datasets' folder [default: $SKEWBENCH_DATA, else the user's cache]."
    ),
]
LaunchedGrid = Annotated[
    str | None, typer.Argument(metavar="[GRID]", help="A grid's name or file [default: all in the store].")
]
