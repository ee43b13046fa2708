"""Accuracy against imbalance or a swept setting: curves, and a heat map for two settings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from pydantic import JsonValue

from skewbench.results import captions
from skewbench.results.comparisons import Comparison, numbers, swept_settings
from skewbench.results.figures.canvas import (
    MOST_PANELS,
    Drawing,
    in_panels,
    left_out,
    line_panels,
    panels,
    side_by_side,
    wrapped,
)
from skewbench.results.figures.palette import Palette
from skewbench.results.model import TaskResults
from skewbench.results.options import ReportOptions
from skewbench.results.samples import Sample
from skewbench.results.statistics import spread
from skewbench.results.tables.cells import sample_cell


def curves(comparison: Comparison, palette: Palette, options: ReportOptions) -> Iterator[Drawing]:
    lines = [line for line in comparison.lines if any(each and each.values for each in line.samples)]
    if not lines:
        return
    groups = in_panels(lines)
    entries = [[(line.label, line.method) for line in group] for group in groups]
    figure, styled = line_panels(entries, palette, "Test accuracy (%)")
    for (axes, styles), group in zip(styled, groups, strict=True):
        centres = _place(axes, comparison.positions, comparison.columns)
        for line, style, offset in zip(group, styles, side_by_side(len(group), 0.018), strict=True):
            xs = _shifted(axes, centres, offset)
            samples = [sample or Sample() for sample in line.samples]
            means = np.array([sample.mean for sample in samples], float)
            reach = np.array([spread(sample.values.values(), options.spread) for sample in samples], float)
            axes.errorbar(xs, means, reach, elinewidth=0.7, capsize=2, capthick=0.7, **style)
            seeds = [(x, y) for x, sample in zip(xs, samples, strict=True) for y in sample.values.values()]
            axes.plot(*zip(*seeds, strict=True), "o", color=style["color"], ms=2.2, mew=0, alpha=0.5)
            for x, mean, sample in zip(xs, means, samples, strict=True):
                if sample.values and sample.flaws:
                    axes.annotate("*", (x, mean), (3, 0), textcoords="offset points")
        axes.set_xlabel(wrapped(comparison.axis, 30))
    caption = captions.sentences(
        "Lines join means, bars are the ± and dots the seeds; * marks a mean with unfinished runs.",
        left_out(len(lines)),
        comparison.caption(options),
    )
    yield Drawing(comparison.name, comparison.title, caption, figure, comparison.task)


def _place(axes: Axes, values: Sequence[JsonValue], labels: Sequence[str]) -> list[float]:
    """Numbers to scale, logarithmic if they span a decade. Anything else, or what would crowd, evenly."""
    even = [float(index) for index in range(len(values))]
    xs = numbers(values) or even
    logarithmic = 0 < 10 * xs[0] <= xs[-1]
    gaps = np.diff(np.log(xs) if logarithmic else xs)
    if len(gaps) and gaps.min() <= gaps.sum() / 12:
        xs, logarithmic = even, False
    if logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    slanted = len(labels) * max(map(len, labels)) > 28
    axes.set_xticks(
        xs,
        [wrapped(label, 24) for label in labels],
        rotation=30 * slanted,
        ha="right" if slanted else "center",
    )
    axes.margins(x=0.07)
    return xs


def _shifted(axes: Axes, xs: list[float], fraction: float) -> list[float]:
    """By a fraction of the axis, so that one line's error bars do not cover another's."""
    if axes.get_xscale() == "log":
        return [x * (xs[-1] / xs[0]) ** fraction for x in xs]
    return [x + (xs[-1] - xs[0]) * fraction for x in xs]


def heat_maps(results: TaskResults, options: ReportOptions) -> Iterator[Drawing]:
    """For each pair of settings that some methods have as their only two: a map for each such method."""
    rule, label, values = results.default_rule, results.task.label, swept_settings(results)
    maps: dict[tuple[str, ...], dict[str, dict[tuple[str, ...], Sample]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for row in results.rows:
        if len(row.variant) == 2 and not row.source:
            place = tuple(map(str, row.variant.values()))
            maps[tuple(row.variant)][row.label_without(*row.variant)][place] = row.sample(rule, "all")
    for (down, across), by_method in maps.items():
        shown = list(by_method.items())[:MOST_PANELS]
        samples = [sample for _, cells in shown for sample in cells.values()]
        means = [fmean(sample.values.values()) for sample in samples if sample.values]
        if not means:
            continue
        ys, xs = ([str(value) for value in values[setting]] for setting in (down, across))
        figure, all_axes = panels(len(shown), "", 1.0 + 0.36 * len(ys), share_y=False)
        for axes, (method, cells) in zip(all_axes, shown, strict=True):
            grid = [[cells.get((y, x), Sample()) for x in xs] for y in ys]
            sns.heatmap(
                np.array([[sample.mean for sample in line] for line in grid], float),
                annot=np.array([[_annotation(sample, options) for sample in line] for line in grid]),
                fmt="",
                annot_kws={"size": 8 if len(xs) <= 5 else 5.5},
                cmap="cividis",
                vmin=min(means),
                vmax=max(means),
                cbar=axes is all_axes[-1],
                cbar_kws={"label": "Test accuracy (%)"},
                xticklabels=[wrapped(x, 12) for x in xs],
                yticklabels=[wrapped(y, 12) for y in ys],
                ax=axes,
            )
            axes.grid(visible=False)
            axes.tick_params(axis="y", rotation=0)
            axes.set(title=wrapped(method, 30), xlabel=wrapped(across, 30), ylabel=wrapped(down, 30))
        caption = captions.sentences(
            "* marks a mean with unfinished runs; a blank has no result.",
            left_out(len(by_method), MOST_PANELS),
            captions.statistic(samples, options),
            captions.protocol([results], [rule]),
        )
        yield Drawing(
            (label, "sweep", down, across),
            f"{label}: test accuracy by {down} and {across}",
            caption,
            figure,
            label,
        )


def _annotation(sample: Sample, options: ReportOptions) -> str:
    text = sample_cell(sample, options.spread, len(sample.values)).text
    return text.replace(" ± ", "\n±") + ("*" if sample.flaws else "")
