import re

import numpy as np
import pytest
from matplotlib.colors import to_hex
from PIL import Image

from skewbench.core.manifest import Claim
from skewbench.core.records import Cost
from skewbench.results import ReportOptions, write_report
from skewbench.results.collect import collect
from skewbench.results.comparisons import comparisons
from skewbench.results.figures import bars, classes, sweeps, training
from skewbench.results.figures.canvas import in_panels, paper_style, rendered
from skewbench.results.figures.palette import COLOURS, Palette
from skewbench.results.page import cost_table
from tests.results.synthetic import DOMAINS, LONG_TAIL, Grid, changed, simulate

OPTIONS = ReportOptions()
NAME = r"_a_b & <i>50%</i> $\bad$"
PALETTE = Palette(["ce", "pcl"])


def collected(grid):
    return collect(grid.store, grid.manifest(), OPTIONS)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    grid = Grid(tmp_path_factory.mktemp("store"))
    variants = [{"a": a, "b": b} for a in (0.1, 10) for b in (True, False)]
    simulate(grid, LONG_TAIL, ["ce", NAME, "dro-sqrt"], range(2), classes=12, variants=variants)
    grid.add(changed(LONG_TAIL, label="mild", imbalance=10), "ce", ["failed"])
    grid.add(changed(DOMAINS, toy=True), "ce", [(1, 2, "missing")])
    claim = Claim(text="<script>alert(1)</script>", method=NAME, baseline="ce", task="lt")
    return write_report(grid.store, grid.manifest([claim], commands=["skewbench run <b>"]))


def test_every_kind_of_figure_is_written_in_both_formats(report):
    of_long_tail = [
        "groups-last",
        "class-accuracy",
        "class-gain",
        "class-radius",
        "centroid-shift",
        "training",
    ]
    expected = {f"lt-{name}" for name in [*of_long_tail, "sweep-a", "sweep-b", "sweep-a-b"]}
    expected |= {"claims", "cifar100-lt-imbalance", "dg-domains-source-val", "dg-domains-last"}
    assert (
        {path.stem for path in report.glob("*.png")}
        == {path.stem for path in report.glob("*.pdf")}
        == expected
    )
    for name in expected:
        with Image.open(report / f"{name}.png") as image:
            assert image.convert("RGB").getpixel((image.width - 1, 0)) == (255, 255, 255)
            assert len(image.getcolors()) > 10
        assert not re.search(rb"CreationDate|/Type3", (report / f"{name}.pdf").read_bytes())


def test_the_page_is_self_contained_and_starts_with_the_claims(report):
    page = (report / "index.html").read_text()
    assert re.findall(r'<h2 id="(\w+)"', page) == ["claims", "tables", "figures", "cost", "provenance"]
    assert page.count("<img") == len(list(report.glob("*.png")))
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "&lt;i&gt;50%&lt;/i&gt;" in page
    assert not re.search("<script|<i>|run <b>|2001-02-03", page)
    assert "no evidence about the papers" in page


def test_cost_counts_a_shared_stage_once(grid):
    first = grid.plan(LONG_TAIL, "ce", 0)
    grid.finish(first, {}, cost=Cost(seconds=600), losses=[(1, 2.0)])
    for method in ("crt", "tau-norm"):
        grid.finish(grid.plan(LONG_TAIL, method, 0, parents=[first.key]), {}, cost=Cost(seconds=60))
    results = collected(grid)
    assert [row[4].text for row in cost_table(results).rows] == ["10.0", "11.0", "11.0", "12.0"]
    (drawing,) = training.losses(results.tasks[0], results.stages, PALETTE)
    assert [len(axes.lines) for axes in drawing.figure.axes] == [1]


def test_bars_show_the_tables_mean_and_spread_and_every_seed(grid):
    grid.add(LONG_TAIL, "pcl", [40, 44, 48, "failed"])
    with paper_style():
        drawing, again = (
            next(bars.accuracies(comparisons(collected(grid))[0], PALETTE, OPTIONS)) for _ in range(2)
        )
        assert rendered("", drawing) == rendered("", again)
    axes = drawing.figure.axes[-1]
    assert (axes.patches[0].get_width(), to_hex(axes.patches[0].get_facecolor()).upper()) == (
        44,
        COLOURS["pcl"],
    )
    assert list(axes.collections[0].get_segments()[0][:, 0]) == [40, 48]
    assert list(axes.lines[0].get_xdata()) == [40, 44, 48]
    assert axes.texts[0].get_text() == "44.0*"


def test_the_heat_map_puts_each_mean_at_its_settings(grid):
    for a in (2, 1):
        for b in (10, 20, 30):
            grid.add(LONG_TAIL, "pcl", [a + b], variant={"a": a, "b": b})
    (drawing,) = sweeps.heat_maps(collected(grid).tasks[0], OPTIONS)
    axes = drawing.figure.axes[0]
    assert (axes.get_ylabel(), [label.get_text() for label in axes.get_yticklabels()]) == ("a", ["1", "2"])
    assert axes.collections[0].get_array().tolist() == [[11, 21, 31], [12, 22, 32]]


def test_gain_is_paired_with_ce_by_seed_and_class(grid):
    grid.add(LONG_TAIL, "ce", [(1, 2, 3, 4, 5, 6), "failed", 30])
    grid.add(LONG_TAIL, "pcl", [10, 20, 35])
    (series,) = classes.per_class_series(collected(grid).tasks[0], "gain")
    np.testing.assert_array_equal(series.values, [[9, 8, 7, 6, 5, 4], [5] * 6])
    np.testing.assert_array_equal(series.sizes, [200, 101, 100, 20, 19, 5])


def test_twenty_methods_have_twenty_colours_and_all_find_a_panel():
    for methods in ([*COLOURS, "mine"], [f"mine{index}" for index in range(20)]):
        palette = Palette(methods)
        assert len({palette[method].colour for method in methods}) == 20
        assert palette["pcl"] == PALETTE["pcl"]
        assert [method for panel in in_panels(methods) for method in panel] == methods
