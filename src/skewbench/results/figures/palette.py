"""One colour for each method, from the colour-blind-safe schemes of Okabe and Ito and of Paul Tol."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle

COLOURS = {
    "ce": "#555555",
    "supcon": "#E69F00",
    "dro-shared": "#56B4E9",
    "dro-sqrt": "#009E73",
    "dro-learned": "#0072B2",
    "pcl": "#D55E00",
    "pcl-no-head": "#CC79A7",
    "dro-control": "#AAAAAA",
    "dro-zero": "#999933",
    "ce-supcon": "#DDCC77",
    "ce-align": "#882255",
    "crt": "#117733",
    "tau-norm": "#AA4499",
    "logit-adjust": "#44AA99",
    "balanced-softmax": "#CC6677",
    "ldam-drw": "#997700",
    "coral": "#77AADD",
    "dro-released": "#332288",
    "pcl-released": "#EE8866",
}
SPARE_COLOURS = ("#EE3377", "#000000", "#BBCC33", "#33BBEE", "#663333", "#FFAABB", "#225555", "#F0E442")
MARKERS = "osD^vPX<>"


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    """No set of twenty colours can be told apart by colour alone."""


class Palette:
    """The built-in methods look the same in every report; others do within one."""

    def __init__(self, methods: Iterable[str]) -> None:
        present = set(methods)
        unused = [colour for method, colour in COLOURS.items() if method not in present and method != "ce"]
        others = dict(zip(sorted(present - COLOURS.keys()), cycle([*SPARE_COLOURS, *unused])))
        self._looks = {
            method: Look(colour, marker)
            for (method, colour), marker in zip((COLOURS | others).items(), cycle(MARKERS))
        }

    def __getitem__(self, method: str) -> Look:
        return self._looks[method]
