"""What all figures share: style, panels, legends and the files that they become."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from PIL import Image

from skewbench.results.figures.palette import Palette
from skewbench.results.text import one_line

WIDTH = 6.75
"""Inches: the text width of a two-column paper."""
INK = "#222222"
MOST_ROWS = 40
MOST_PANELS = 6
DASHES = ("-", "--", ":", "-.")
LINES_PER_PANEL = len(DASHES)
LINE_SPACING = 1.05
T = TypeVar("T")

STYLE = {
    **sns.axes_style("ticks"),
    **dict.fromkeys(["font.size", "axes.labelsize", "axes.titlesize", "figure.labelsize"], 9.5),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 8.5),
    **dict.fromkeys(["axes.linewidth", "xtick.major.width", "ytick.major.width", "grid.linewidth"], 0.6),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size"], 2.5),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    # It comes with matplotlib, goes with a paper's Times, and embeds faster than the default.
    "font.family": "STIXGeneral",
    # A fixed place saves measuring every tick label again at each draw.
    "axes.titley": 1.0,
    "grid.color": "#E6E6E6",
    "figure.dpi": 170,
    "text.parse_math": False,
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Drawing:
    name: tuple[str, ...]
    title: str
    caption: str
    figure: Figure
    task: str = ""


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    task: str
    png: bytes
    pdf: bytes


@contextmanager
def paper_style() -> Iterator[None]:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # The box drawn in its place already shows it.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def rendered(name: str, drawing: Drawing) -> Picture:
    canvas = FigureCanvasAgg(drawing.figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    png, pdf = io.BytesIO(), io.BytesIO()
    # A palette makes the file a third of the size, and reports get committed.
    image = Image.fromarray(np.asarray(canvas.renderer.buffer_rgba())).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(png, "png")
    drawing.figure.set_layout_engine(None)
    drawing.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, drawing.title, drawing.caption, drawing.task, png.getvalue(), pdf.getvalue())


def wrapped(text: str, width: int = 42) -> str:
    return textwrap.fill(one_line(text), width, max_lines=4, placeholder=" …")


def blank(height: float, width: float = WIDTH) -> Figure:
    return Figure((width, height), layout=TightLayoutEngine(pad=0.3, h_pad=0.9, w_pad=0.7))


def label_below(figure: Figure, text: str) -> None:
    """One label for the x axes of all panels."""
    figure.supxlabel(wrapped(text, int(16 * figure.get_figwidth())), y=0.03 / figure.get_figheight())


def panels(count: int, y_label: str, height: float, *, share_y: bool = True) -> tuple[Figure, list[Axes]]:
    """Up to three in a row. A single one is about as wide as one column of a paper."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = blank(height * rows, WIDTH if count > 1 else 3.9)
    all_axes: list[Axes] = []
    for place in range(count):
        axes = figure.add_subplot(rows, columns, place + 1, sharey=all_axes[0] if share_y and place else None)
        axes.grid(axis="y")
        if place % columns == 0:
            axes.set_ylabel(y_label)
        elif share_y:
            axes.tick_params(labelleft=False)
        all_axes.append(axes)
    return figure, all_axes


def line_panels(
    groups: Sequence[Sequence[tuple[str, str]]], palette: Palette, y_label: str, *, share_y: bool = True
) -> tuple[Figure, list[tuple[Axes, list[dict[str, Any]]]]]:
    """A panel for each group of (label, method), under its legend, with a style for each line."""
    width = 52 if len(groups) == 1 else 48 if len(groups) in (2, 4) else 28
    labels = [[wrapped(label, width) for label, _ in group] for group in groups]
    columns = [2 if max(map(len, each)) <= width // 2 - 1 else 1 for each in labels]
    tallest = max(
        math.ceil(len("\n".join(each).split("\n")) / n) for each, n in zip(labels, columns, strict=True)
    )
    figure, all_axes = panels(len(groups), y_label, 2.1 + 0.16 * tallest, share_y=share_y)
    styles = [_line_styles([method for _, method in group], palette) for group in groups]
    for axes, texts, n, looks in zip(all_axes, labels, columns, styles, strict=True):
        legend = axes.legend(
            [Line2D([], [], **style) for style in looks],
            texts,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=n,
            borderaxespad=0,
            columnspacing=0.8,
            handlelength=3 if any(style["ls"] != "-" for style in looks) else 1.5,
            handletextpad=0.4,
            labelspacing=0.2,
        )
        for text in legend.get_texts():
            text.set_linespacing(LINE_SPACING)
    return figure, list(zip(all_axes, styles, strict=True))


def _line_styles(methods: Sequence[str], palette: Palette) -> list[dict[str, Any]]:
    """A method's variants keep its colour and differ in dashes."""
    dashes = [DASHES[methods[:index].count(method)] for index, method in enumerate(methods)]
    return [
        {"color": palette[method].colour, "marker": palette[method].marker, "ls": dash, "lw": 1.3, "ms": 3}
        for method, dash in zip(methods, dashes, strict=True)
    ]


def in_panels(lines: Sequence[T]) -> list[Sequence[T]]:
    """Evenly divided among as few panels as keep each one readable. See `left_out` for the rest."""
    lines = lines[: MOST_PANELS * LINES_PER_PANEL]
    count = math.ceil(len(lines) / LINES_PER_PANEL)
    return [
        lines[math.ceil(i * len(lines) / count) : math.ceil((i + 1) * len(lines) / count)]
        for i in range(count)
    ]


def left_out(total: int, most: int = MOST_PANELS * LINES_PER_PANEL) -> str:
    return f"Only the first {most} of {total} rows are drawn." if total > most else ""


def log_ticks(axis: Axis, low: float, high: float) -> None:
    """Plain numbers on a logarithmic axis, however short its range."""
    if high < 4 * low:
        axis.set_major_locator(MaxNLocator(4))
    else:
        axis.set_major_locator(
            LogLocator(subs=(1,) if high > 300 * low else (1, 3) if high > 30 * low else (1, 2, 5))
        )
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def side_by_side(count: int, reach: float) -> list[float]:
    """Offsets within ±reach, so that equal values do not hide each other."""
    return [reach * (2 * i / (count - 1) - 1) for i in range(count)] if count > 1 else [0.0] * count
