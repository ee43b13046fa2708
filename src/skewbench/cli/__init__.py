"""The `skewbench` command. Each command imports what it needs when it runs, so `--help` stays quick."""

import logging
import sys

import typer

from skewbench.cli import cluster, data, launch, reports
from skewbench.core.errors import InputError

app = typer.Typer(
    help="A reproducibility benchmark for long-tail and domain-generalization methods.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(launch.commands)
app.add_typer(cluster.commands)
app.add_typer(reports.commands)
app.add_typer(data.commands, name="data", help="Fetch, check and list datasets.")


def main() -> None:
    logging.basicConfig(format="skewbench: %(message)s")
    try:
        app(prog_name="skewbench")
    except InputError as error:
        print(f"skewbench: {error}", file=sys.stderr)
        sys.exit(2)
