"""A table as Markdown, LaTeX and CSV."""

import math
from collections.abc import Iterator, Sequence

from skewbench.results.tables.cells import Cell, Table
from skewbench.results.text import csv_text, latex, markdown

ROWS_PER_PAGE = 36
PARAGRAPH = "p{16em}"
WRAP_BEYOND = 45
"""Characters in a LaTeX cell before its column becomes a paragraph."""


def marks_legend(table: Table, second: str) -> str:
    ranks = {cell.rank for row in table.rows for cell in row}
    return f" Best in bold, second {second}." if 2 in ranks else " Best in bold." if 1 in ranks else ""


def to_markdown(table: Table) -> str:
    def shown(cell: Cell) -> str:
        mark = {1: "**", 2: "*"}.get(cell.rank, "")
        return f"{mark}{markdown(cell.text)}{mark}" + (f" ({markdown(cell.note)})" if cell.note else "")

    rows = [
        [markdown(name) for name in table.header],
        ["---:" if numeric else ":---" for numeric in table.numeric],
        *([shown(cell) for cell in row] for row in table.rows),
    ]
    body = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    title = markdown(table.title).strip()
    return f"{body}\n**{title}.** {markdown(table.caption)}{marks_legend(table, 'in italics')}\n"


def to_latex(table: Table) -> str:
    """Needs booktabs. A long table continues in further floats; with graphicx, a wide one shrinks to fit."""
    first = int(table.banners)
    widths = [max(len(cell.full_text) for cell in column) for column in zip(*table.rows, strict=True)]
    kinds = [
        "r" if numeric else PARAGRAPH if width > WRAP_BEYOND else "l"
        for width, numeric in zip(widths, table.numeric, strict=True)
    ]
    columns = "".join(kinds[first:])
    heights = [math.ceil(width / 32) for width, kind in zip(widths, kinds, strict=True) if kind == PARAGRAPH]
    tallest = max([1 + first, *heights])
    floats = []
    for page, rows in enumerate(_pages(table, max(1, ROWS_PER_PAGE // tallest))):
        title = latex(table.title) + (" (continued)" if page else "")
        lines = [
            r"\begin{table}[tbp]",
            r"\centering\small",
            rf"\caption{{{title}. {latex(table.caption)}{marks_legend(table, 'underlined')}}}",
            *([] if page else [rf"\label{{tab:{table.name}}}"]),
            r"\smallskip",
            r"\providecommand{\resizebox}[3]{#3}% graphicx has the real one",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            " & ".join(map(latex, table.header[first:])) + r" \\",
            *rows,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        floats.append("\n".join(lines) + "\n")
    return "\\clearpage\n".join(floats)


def _pages(table: Table, length: int) -> Iterator[list[str]]:
    rows = [(index == 0, row) for block in table.blocks for index, row in enumerate(block)]
    for start in range(0, len(rows), length):
        lines = []
        for index, (starts_block, row) in enumerate(rows[start : start + length]):
            if starts_block or index == 0:
                lines.append(r"\midrule")
                if table.banners:
                    banner = rf"\emph{{{latex(row[0].text)}}}"
                    lines.append(rf"\multicolumn{{{len(row) - 1}}}{{p{{\linewidth}}}}{{{banner}}} \\")
            lines.append(" & ".join(map(_latex_cell, row[table.banners :])) + r" \\")
        yield lines


def _latex_cell(cell: Cell) -> str:
    pattern = {1: r"\textbf{{\boldmath {}}}", 2: r"\underline{{{}}}"}.get(cell.rank, "{}")
    return pattern.format(latex(cell.text)) + (rf" {{\scriptsize ({latex(cell.note)})}}" if cell.note else "")


def to_csv(table: Table) -> str:
    """Numbers stay numbers, to six digits. The caption stands in the last column of the first row."""
    rows = table.rows
    header = [
        f"{name} {suffix}".strip()
        for name, cell in zip(table.header, rows[0], strict=True)
        for suffix in cell.data or [""]
    ]
    captions = [f"{table.title}. {table.caption}", *[""] * (len(rows) - 1)]
    return csv_text(
        [
            [*header, "Caption"],
            *([*_fields(row), caption] for row, caption in zip(rows, captions, strict=True)),
        ]
    )


def _fields(row: Sequence[Cell]) -> Iterator[object]:
    for cell in row:
        for value in cell.data.values() or [cell.full_text]:
            yield float(f"{value:.6g}") if isinstance(value, float) else value
