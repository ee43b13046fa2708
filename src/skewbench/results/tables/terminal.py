"""The main tables and the claims, for the terminal."""

from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from skewbench.results.tables.cells import DASH, Cell, Table
from skewbench.results.text import one_line

MOST_ROWS = 60
VERDICT_STYLES = {"supported": "green", "contradicted": "red", "inconclusive": "yellow"}


def print_table(console: Console, table: Table) -> None:
    console.print(Text(f"\n{one_line(table.title)}", "bold"))
    if len(table.rows) > MOST_ROWS:
        console.print(Text(f"{len(table.rows)} rows: see {table.name}.md"))
        return
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for name, numeric in zip(table.header, table.numeric, strict=True):
        shown.add_column(Text(one_line(name)), justify="right" if numeric else "left", no_wrap=True)
    for block in table.blocks:
        for row in block:
            shown.add_row(*map(_text, row))
        shown.add_section()
    # Never narrower than its content: a number that is cut short is a wrong number.
    shown.width = console.measure(shown, options=console.options.update_width(10_000)).maximum
    console.print(shown, crop=False)
    console.print(Text(one_line(table.caption), "dim"))


def _text(cell: Cell) -> Text:
    text = Text.assemble((one_line(cell.text), {1: "bold", 2: "underline"}.get(cell.rank, "")))
    return text.append(f" ({cell.note})", "yellow") if cell.note else text


def print_claims(console: Console, table: Table) -> None:
    """As a list, since their table is wider than a terminal."""
    console.print(Text(f"\n{table.title}", "bold"))
    for claim, rows in groupby(table.rows[:MOST_ROWS], key=lambda row: row[0].text):
        console.print(Text(one_line(claim)))
        for _, test, measure, difference, interval, n, p, verdict, seeds in rows:
            facts = {"{}": difference, "95% interval {}": interval, "n = {}": n, "Holm p {}": p}
            facts["{} seeds to settle"] = seeds
            evidence = ", ".join(
                pattern.format(cell.text) for pattern, cell in facts.items() if cell.text != DASH
            )
            heading = one_line(f": {test.text} on {measure.text}")
            console.print(
                Text.assemble("  ", (verdict.full_text, VERDICT_STYLES.get(verdict.text, "")), heading)
            )
            if difference.text != DASH:
                console.print(Text(f"    {evidence}", "dim"))
    if len(table.rows) > MOST_ROWS:
        console.print(Text(f"{len(table.rows) - MOST_ROWS} more: see {table.name}.md"))
    console.print(Text(one_line(table.caption), "dim"))
