"""The claims as a forest plot."""

from collections.abc import Iterator, Sequence

from skewbench.results import captions
from skewbench.results.claims import Finding
from skewbench.results.figures.canvas import INK, LINE_SPACING, MOST_ROWS, Drawing, blank, left_out, wrapped
from skewbench.results.figures.palette import Palette


def claims(findings: Sequence[Finding], palette: Palette) -> Iterator[Drawing]:
    shown = findings[:MOST_ROWS]
    if not any(finding.differences for finding in shown):
        return
    labels = [f"{wrapped(finding.statement, 48)}\n{wrapped(finding.measure, 48)}" for finding in shown]
    pitch = 0.12 + 0.125 * max(label.count("\n") + 1 for label in labels)
    figure = blank(0.6 + pitch * len(shown))
    axes = figure.add_subplot()
    axes.axvline(0, color=INK, linewidth=0.7)
    for y, finding in enumerate(shown):
        if finding.mean is None:
            continue
        colour = palette[finding.claim.method].colour
        if finding.test:
            axes.plot([finding.test.low, finding.test.high], [y, y], color=colour, linewidth=1.6)
        axes.plot(finding.mean, y, "D", ms=4.5, color=colour)
        axes.plot(
            finding.differences,
            [y + 0.26] * len(finding.differences),
            "o",
            ms=2.4,
            mfc="white",
            mec=INK,
            mew=0.5,
        )
    axes.set_yticks(range(len(shown)), labels, linespacing=LINE_SPACING)
    axes.set(ylim=(len(shown) - 0.4, -0.6), xlabel="First method minus second (points of accuracy)")
    axes.grid(axis="x")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    for y, finding in enumerate(shown):
        ink = INK if finding.verdict in ("supported", "contradicted") else "#777777"
        axes.text(
            1.02,
            y,
            finding.verdict,
            transform=axes.get_yaxis_transform(),
            va="center",
            size=8.5,
            color=ink,
        )
    caption = captions.sentences(
        "Diamonds are mean paired differences, lines their 95% t-intervals and dots the seeds.",
        "Verdicts follow Holm's correction, so an interval can clear zero and still be inconclusive.",
        left_out(len(findings), MOST_ROWS),
    )
    yield Drawing(("claims",), "The claims' paired differences", caption, figure)
