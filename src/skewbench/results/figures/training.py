"""Training curves: each stage's loss, a line for each seed."""

from collections import defaultdict
from collections.abc import Iterator

from matplotlib.ticker import MaxNLocator

from skewbench.results import captions
from skewbench.results.figures.canvas import Drawing, in_panels, left_out, line_panels, wrapped
from skewbench.results.figures.palette import Palette
from skewbench.results.model import Curve, Row, StageSummary, TaskResults


def losses(results: TaskResults, stages: dict[str, StageSummary], palette: Palette) -> Iterator[Drawing]:
    label, target = results.task.label, results.targets[0]
    by_stage: dict[str, dict[str, tuple[Row, list[Curve]]]] = defaultdict(dict)
    seen = set()
    # A shared stage is drawn once, as the method that consists of it alone if there is one.
    finished = [
        (row, result.run)
        for row in results.rows
        for result in row.results(results.default_rule, target).values()
    ]
    for row, run in sorted(finished, key=lambda entry: len(entry[1].stages)):
        for key in run.stages:
            if key in stages and key not in seen and len(stages[key].losses):
                seen.add(key)
                by_stage[stages[key].stage].setdefault(row.label, (row, []))[1].append(stages[key].losses)
    groups = [(stage, group) for stage, rows in by_stage.items() for group in in_panels(list(rows.values()))]
    groups.sort(key=lambda entry: entry[0] == "head")
    if not groups:
        return
    entries = [[(row.label, row.method) for row, _ in group] for _, group in groups]
    figure, styled = line_panels(entries, palette, "Training loss", share_y=False)
    for (axes, styles), (stage, group) in zip(styled, groups, strict=True):
        for (_, curves), style in zip(group, styles, strict=True):
            style["lw"] = 0.7
            for curve in curves:
                axes.plot(*curve.T, alpha=0.8, markevery=[-1], **style)
        axes.set_xlabel(wrapped(f"Step of {stage}", 30))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    caption = captions.sentences(
        "A line for each seed" + (f", with {target} held out." if target else "."),
        "A stage that methods share is drawn once. Objectives differ, so heights do not rank methods.",
        left_out(max(map(len, by_stage.values()))),
        captions.protocol([results], [results.default_rule]),
    )
    yield Drawing((label, "training"), f"{label}: training curves", caption, figure, label)
