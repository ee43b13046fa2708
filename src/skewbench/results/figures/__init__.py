"""The report's figures. Importing this loads matplotlib and seaborn."""

from collections.abc import Iterator

from skewbench.results.claims import Finding
from skewbench.results.comparisons import Comparison
from skewbench.results.figures import bars, classes, forest, sweeps, training
from skewbench.results.figures.canvas import Drawing, Picture, paper_style, rendered
from skewbench.results.figures.palette import Palette
from skewbench.results.model import GridResults
from skewbench.results.text import FileNames

DRAWN_RULES = ("source-val", "last", "swad")


def pictures(
    grid: GridResults, findings: list[Finding], compared: list[Comparison], names: FileNames
) -> list[Picture]:
    """A figure that shows a table has that table's name."""
    with paper_style():
        return [rendered(names(*drawing.name), drawing) for drawing in _drawings(grid, findings, compared)]


def _drawings(grid: GridResults, findings: list[Finding], compared: list[Comparison]) -> Iterator[Drawing]:
    palette = Palette(row.method for results in grid.tasks for row in results.rows)
    yield from forest.claims(findings, palette)
    for comparison in compared:
        if comparison.kind in ("groups", "domains") and comparison.rule in DRAWN_RULES:
            yield from bars.accuracies(comparison, palette, grid.options)
        elif comparison.kind in ("sweep", "imbalance"):
            yield from sweeps.curves(comparison, palette, grid.options)
    for results in grid.tasks:
        yield from sweeps.heat_maps(results, grid.options)
        yield from classes.against_size(results, palette, grid.options)
        yield from training.losses(results, grid.stages, palette)
