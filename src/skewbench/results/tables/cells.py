"""A table, independent of its format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from skewbench.results.options import Spread
from skewbench.results.samples import Sample
from skewbench.results.statistics import spread

DASH = "–"


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""
    """Shown after the text, in brackets."""
    data: dict[str, float | str | None] = field(default_factory=dict)
    """What the CSV has in place of the text, by the suffix of the column's name."""
    rank: int = 0
    """1 for the best of its column and 2 for the second."""

    @property
    def full_text(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    header: Sequence[str]
    blocks: Sequence[Sequence[Sequence[Cell]]]
    """Groups of rows, with a rule between them."""
    task: str = ""
    headline: bool = False
    banners: bool = False
    """The first column is the same within a block, and heads it where a cell can span the table."""

    @property
    def rows(self) -> list[Sequence[Cell]]:
        return [row for block in self.blocks for row in block]

    @property
    def numeric(self) -> list[bool]:
        return [any(cell.data for cell in column) for column in zip(*self.rows, strict=True)]


def number(value: float | None, pattern: str = "") -> Cell:
    return Cell(DASH if value is None else format(value, pattern).replace("-", "−"), data={"": value})


def sample_cell(sample: Sample | None, kind: Spread, usual_n: int) -> Cell:
    """Mean ± spread, with its own n if that is not `usual_n`, and with any gaps."""
    known = sample or Sample()
    mean, deviation, n = known.mean, spread(known.values.values(), kind), len(known.values)
    data = {"": mean, kind: deviation, "n": n, "gaps": ", ".join(known.flaws) if sample else "not run"}
    if mean is None:
        return Cell(", ".join(known.flaws) or (DASH if sample else "not run"), data=data)
    notes = [f"n={n}", *known.flaws] if n != usual_n else known.flaws
    return Cell(f"{mean:.1f}" + ("" if deviation is None else f" ± {deviation:.1f}"), ", ".join(notes), data)


def ranked(column: Sequence[Cell]) -> list[Cell]:
    """Marks the best and second mean as printed, so that cells that read alike are marked alike.

    A mark needs something to beat: the lowest value never has one.
    """
    printed = [round(mean, 1) if isinstance(mean := cell.data[""], float) else None for cell in column]
    leaders = sorted({mean for mean in printed if mean is not None}, reverse=True)[:-1][:2]
    ranks: dict[float | None, int] = {mean: rank for rank, mean in enumerate(leaders, 1)}
    return [replace(cell, rank=ranks.get(mean, 0)) for cell, mean in zip(column, printed, strict=True)]
