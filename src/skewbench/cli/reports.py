"""The commands that turn records into reports."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from skewbench.cli.options import DEFAULT_OUT, LaunchedGrid, Out

if TYPE_CHECKING:
    from skewbench.core.manifest import Manifest
    from skewbench.core.store import Store
    from skewbench.results import ReportOptions
    from skewbench.results.options import Spread

commands = typer.Typer()

Figures = Annotated[
    bool, typer.Option("--figures/--no-figures", help="Whether to write figures and index.html.")
]


@commands.command()
def report(
    grid: LaunchedGrid = None,
    out: Out = DEFAULT_OUT,
    spread: Annotated[
        str,
        typer.Option(
            metavar="std|sem|domainbed",
            help="What follows ±: sample standard deviation, standard error, or DomainBed's form.",
        ),
    ] = "std",
    many_above: Annotated[int, typer.Option(metavar="N", help="Many-shot is over N training images.")] = 100,
    few_below: Annotated[int, typer.Option(metavar="N", help="Few-shot is under N training images.")] = 20,
    figures: Figures = True,
) -> None:
    """Write tables, figures and verdicts from the store's records."""
    from skewbench.core.store import Store
    from skewbench.results import ReportOptions

    options = ReportOptions(cast("Spread", spread), many_above, few_below, figures)
    store = Store.at(out)
    for manifest in store.manifests(grid):
        _write(store, manifest, options)


@commands.command("import-domainbed")
def import_sweep(
    sweep: Annotated[Path, typer.Argument(metavar="SWEEP_DIR", help="The sweep's --output_dir.")],
    out: Out = DEFAULT_OUT,
    name: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The grid becomes imported-TEXT [default: the folder's name]."),
    ] = None,
    figures: Figures = True,
) -> None:
    """Read a DomainBed sweep into the store and report it."""
    from skewbench.core.store import Store
    from skewbench.results import ReportOptions, import_domainbed
    from skewbench.results.text import one_line

    store = Store.at(out)
    imported = import_domainbed(store, sweep.expanduser(), name)
    typer.echo(f"Imported {imported.finished} finished runs as the grid {imported.manifest.name}.")
    for folder, reason in imported.left_out.items():
        typer.echo(one_line(f"Left out {folder}: {reason}"))
    _write(store, imported.manifest, ReportOptions(figures=figures))


def _write(store: "Store", manifest: "Manifest", options: "ReportOptions") -> None:
    from rich.console import Console

    from skewbench.results import write_report

    typer.echo(f"\nReport: {write_report(store, manifest, options, console=Console())}")
