"""Accuracy by shot group and by domain: a bar for the mean and a dot for each seed."""

import math
from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from skewbench.results import captions
from skewbench.results.comparisons import Comparison, Line
from skewbench.results.figures.canvas import (
    INK,
    LINE_SPACING,
    MOST_ROWS,
    Drawing,
    blank,
    label_below,
    left_out,
    side_by_side,
    wrapped,
)
from skewbench.results.figures.palette import Palette
from skewbench.results.options import ReportOptions
from skewbench.results.samples import Sample
from skewbench.results.statistics import spread
from skewbench.results.tables.cells import DASH

MOST_COLUMNS = 6


def accuracies(comparison: Comparison, palette: Palette, options: ReportOptions) -> Iterator[Drawing]:
    values = [
        value for line in comparison.lines for each in line.samples if each for value in each.values.values()
    ]
    if not values:
        return
    blocks = list(comparison.blocks.items())
    if len(comparison.lines) > MOST_ROWS:
        blocks = blocks[-1:]
    total = len(blocks[0][1])
    labels = [wrapped(line.label, 52) for line in blocks[0][1][:MOST_ROWS]]
    cells = [
        (", ".join(filter(None, [block, column])), lines[:MOST_ROWS], index)
        for block, lines in blocks
        for index, column in enumerate(comparison.columns)
    ]
    long_labels = max(len(part) for label in labels for part in label.splitlines() or [""]) > 24
    bands = math.ceil(len(comparison.columns) / (4 if long_labels else MOST_COLUMNS))
    columns = math.ceil(len(comparison.columns) / bands)
    rows = math.ceil(len(cells) / columns)
    pitch = 0.06 + 0.135 * max(label.count("\n") + 1 for label in labels)
    figure = blank(0.25 + rows * (0.5 + pitch * len(labels)))
    for place, (title, lines, index) in enumerate(cells):
        axes = figure.add_subplot(rows, columns, place + 1)
        end = _bars(axes, lines, [line.samples[index] or Sample() for line in lines], palette, options)
        # Each panel starts at zero, and the margin holds the numbers.
        axes.set(xlim=(0, max(*values, end, 1) * (1.12 + 0.05 * columns)), ylim=(len(labels) - 0.4, -0.6))
        axes.set_xticks(
            [
                x
                for x in MaxNLocator(3, steps=[1, 2, 2.5, 5, 10]).tick_values(0, max(*values, 1))
                if x <= max(values) * 1.15 and x <= 100
            ]
        )
        axes.set_title(wrapped(title, 84 // columns), pad=3)
        if place % columns:
            axes.yaxis.set_visible(False)
        else:
            axes.tick_params(axis="y", length=0)
            axes.set_yticks(range(len(labels)), labels, linespacing=LINE_SPACING)
    rule = captions.rule_name(comparison.rule) if comparison.rule else ""
    label_below(figure, f"Test accuracy (%) on {comparison.task}, selection {rule}")
    caption = captions.sentences(
        "Bars are means, lines the ± and dots the seeds; * marks a mean with unfinished runs.",
        left_out(total, MOST_ROWS),
        comparison.caption(options),
    )
    yield Drawing(comparison.name, comparison.title, caption, figure, comparison.task)


def _bars(
    axes: Axes, lines: Sequence[Line], samples: Sequence[Sample], palette: Palette, options: ReportOptions
) -> float:
    """Returns how far to the right it drew."""
    colours = [palette[line.method].colour for line in lines]
    axes.barh(range(len(lines)), [sample.mean or 0 for sample in samples], 0.76, color=colours, linewidth=0)
    dots: list[tuple[float, float]] = []
    whiskers, ends = [], []
    for y, sample in enumerate(samples):
        values, mean = list(sample.values.values()), sample.mean
        text, end = ", ".join(sample.flaws) or DASH, 0.0
        if mean is not None:
            reach = spread(values, options.spread) or 0.0
            whiskers.append((y, mean - reach, mean + reach))
            dots += zip(values, (y + offset for offset in side_by_side(len(values), 0.22)), strict=True)
            text, end = f"{mean:.1f}{'*' if sample.flaws else ''}", max(*values, mean + reach)
        axes.annotate(
            text, (end, y), (3, 0), textcoords="offset points", va="center", size=7.5, in_layout=False
        )
        ends.append(end)
    if whiskers:
        axes.hlines(*zip(*whiskers, strict=True), color=INK, linewidth=0.9)
        axes.plot(*zip(*dots, strict=True), "o", ms=2, mfc="white", mec=INK, mew=0.4, clip_on=False)
    return max(ends)
