"""Per-class quantities against class size: accuracy, gain over CE, DRO's radii and the centroids' shift."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from skewbench.results import captions
from skewbench.results.figures.canvas import (
    INK,
    Drawing,
    in_panels,
    label_below,
    left_out,
    line_panels,
    log_ticks,
)
from skewbench.results.figures.palette import Palette
from skewbench.results.model import Curve, Result, Row, TaskResults
from skewbench.results.options import ReportOptions

BINS = 10
MOST_VECTOR_DOTS = 400
QUANTITIES = {
    "accuracy": ("class-accuracy", "Test accuracy (%)", "accuracy"),
    "gain": ("class-gain", "Gain over ce (points)", "gain over ce"),
    "radius": ("class-radius", "Radius Δ", "radius"),
    "centroid_shift": ("centroid-shift", "Centroid shift, train to test", "centroid shift"),
}


@dataclass(frozen=True)
class Series:
    row: Row
    sizes: Curve
    values: Curve
    """Seeds × classes."""


def against_size(results: TaskResults, palette: Palette, options: ReportOptions) -> Iterator[Drawing]:
    """Class sizes change with the held-out domain, so a domain task shows its first one."""
    label, target = results.task.label, results.targets[0]
    for quantity, (name, axis, subject) in QUANTITIES.items():
        found = list(per_class_series(results, quantity))
        if not found:
            continue
        groups = in_panels(found)
        entries = [[(series.row.label, series.row.method) for series in group] for group in groups]
        figure, styled = line_panels(entries, palette, axis)
        sizes = np.concatenate([series.sizes for series in found])
        for (axes, styles), group in zip(styled, groups, strict=True):
            axes.set_xscale("log")
            for series, style in zip(group, styles, strict=True):
                _draw(axes, series, style)
            if quantity == "gain":
                axes.axhline(0, color=INK, linewidth=0.6, zorder=1)
            for threshold in (options.few_below, options.many_above):
                if sizes.min() < threshold < sizes.max():
                    axes.axvline(threshold, color="#999999", linewidth=0.6, linestyle=":", zorder=1)
            log_ticks(axes.xaxis, sizes.min(), sizes.max())
        if quantity == "radius":
            # From zero, or radii that hardly differ would look as if they did.
            radii = np.concatenate([series.values.ravel() for series in found])
            figure.axes[0].set_ylim(1.08 * min(0, radii.min()), 1.08 * max(radii.max(), 0) or 1)
        label_below(figure, "Training images in the class" + (f" ({target} held out)" if target else ""))
        caption = captions.sentences(
            "Dots are classes, averaged over seeds. Thin lines are seeds and thick lines their mean,",
            f"in up to {BINS} bins of classes of similar size.",
            "Dotted lines divide the shot groups.",
            "Methods that share features coincide; between the others compare slopes, not heights."
            if quantity == "centroid_shift"
            else "",
            left_out(len(found)),
            captions.protocol([results], [results.default_rule]),
        )
        yield Drawing((label, name), f"{label}: {subject} against class size", caption, figure, label)


def per_class_series(results: TaskResults, quantity: str) -> Iterator[Series]:
    def finished(row: Row) -> dict[int, Result]:
        return row.results(results.default_rule, results.targets[0])

    baselines = [row for row in results.rows if row.method == "ce"]
    for row in results.rows:
        own = finished(row)
        values = {seed: each.per_class[quantity] for seed, each in own.items() if quantity in each.per_class}
        paired = [finished(each) for each in baselines if row.comparable_with(each)]
        if quantity == "gain" and results.has_shot_groups and row.method != "ce" and len(paired) == 1:
            values = {
                seed: own[seed].per_class["accuracy"] - baseline.per_class["accuracy"]
                for seed, baseline in paired[0].items()
                if seed in own and own[seed].split == baseline.split
            }
        if values:
            sizes = np.mean([own[seed].per_class["size"] for seed in values], axis=0)
            stacked = np.stack(list(values.values()))
            known = (sizes > 0) & np.isfinite(stacked).all(axis=0)
            if known.any():
                yield Series(row, sizes[known], stacked[:, known])


def _draw(axes: Axes, series: Series, style: dict[str, Any]) -> None:
    sizes, values, colour = series.sizes, series.values, style["color"]
    crowded = len(sizes) > MOST_VECTOR_DOTS
    size, alpha = (1.4, 0.1) if crowded else (2.3, 0.3)
    axes.plot(sizes, values.mean(axis=0), "o", color=colour, mew=0, ms=size, alpha=alpha, rasterized=crowded)
    # Edges are sizes, so classes of one size share a bin.
    edges = np.quantile(sizes, np.arange(1, BINS) / BINS)
    places = np.searchsorted(edges, sizes)
    bins = [places == place for place in np.unique(places)]
    xs = [np.exp(np.log(sizes[members]).mean()) for members in bins]
    binned = np.array([values[:, members].mean(axis=1) for members in bins])
    axes.plot(xs, binned, color=colour, linewidth=0.5, alpha=0.55)
    axes.plot(xs, binned.mean(axis=1), zorder=3, **style)
