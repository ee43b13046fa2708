"""The `skewbench` command. Each command imports what it needs when it runs, so `--help` stays quick."""

import io
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

import typer

from skewbench.cli import check, cluster, data, importing, launch, reports, store
from skewbench.core.errors import InputError

app = typer.Typer(
    help="A reproducibility benchmark for long-tail and domain-generalization methods.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(launch.commands)
app.add_typer(check.commands)
app.add_typer(cluster.commands)
app.add_typer(reports.commands)
app.add_typer(importing.commands)
app.add_typer(data.commands, name="data", help="Fetch, check and list datasets.")
app.add_typer(store.commands, name="store", help="Measure, tidy and merge stores.")


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _merge_close_interrupts()
    logging.basicConfig(format="skewbench: %(message)s")
    for stream in (sys.stdout, sys.stderr):
        # An ASCII locale can encode neither a table's ± nor a user's names.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        try:
            app(prog_name="skewbench")
        finally:
            with suppress(BrokenPipeError):  # Its reader, such as `head`, has seen enough.
                _flush()
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        cause = error.strerror or " ".join(str(error).split())
        _fail(f"{error.filename}: {cause}" if error.filename else cause)


def _merge_close_interrupts() -> None:
    """`timeout -s INT` signals twice, and a second interrupt inside the first breaks Python's locks."""
    quiet_until = 0.0

    def interrupt(*_: object) -> None:
        nonlocal quiet_until
        if (now := time.monotonic()) >= quiet_until:
            quiet_until = now + 0.5
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)


def _flush() -> None:
    try:
        print(end="", flush=True)
    except OSError:
        # Python would try again as it exits, and print the error a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _fail(message: str) -> NoReturn:
    print(f"skewbench: {message}", file=sys.stderr)
    sys.exit(2)
