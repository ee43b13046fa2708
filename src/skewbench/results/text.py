"""Keeps a user's text as text in each format that a report is written in."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from itertools import chain, count

from skewbench.core.text import csv_cell

_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi πpi ρrho "
    "σsigma τtau υupsilon φvarphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi "
    "ΩOmega"
)
_SYMBOLS = "\\backslash ±pm ×times √surd ≤leq ≥geq →to ·cdot"
_LATEX = {
    **{entry[0]: f"$\\{entry[1:]}$" for entry in f"{_GREEK} {_SYMBOLS}".split()},
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # After a row's end, LaTeX would read these as options of the line break.
    **{char: f"{{{char}}}" for char in "[]*"},
    **{char: f"${char}$" for char in "<>|"},
    **{char: char for char in "–—‘’“”…ßæÆœŒøØłŁ¡¿"},
    **{char: f"\\{char}{{}}" for char in "~^`"},
    '"': r"\texttt{\char34}",
    "−": "$-$",
    "°": r"$^\circ$",
}
_ACCENTS = {
    unicodedata.normalize("NFD", example)[1]: command
    for example, command in zip("àáâãāăżäåőčç", "`'^~=u.\"rHvc", strict=True)
}


def one_line(text: str) -> str:
    """Without line breaks, terminal escapes or other control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def markdown(text: str) -> str:
    # An underscore inside a word marks nothing, and names such as art_painting stay searchable.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def latex(text: str) -> str:
    """For plain pdflatex. A character that its fonts lack is written as its code point."""
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", one_line(text))))
    return re.sub(r"-(?=-)", "-{}", escaped)


def _latex_character(char: str) -> str:
    if char in _LATEX or char.isascii():
        return _LATEX.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(
        [csv_cell(one_line(value)) if isinstance(value, str) else value for value in row] for row in rows
    )
    return file.getvalue()


def slug(text: str) -> str:
    """A part of a file name, which cannot leave its folder."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return re.sub(r"[^a-z0-9_.]+", "-", plain.lower())[:60].strip("-.") or "unnamed"


class FileNames:
    """File stems: the same for the same words, and numbered where different words would share one."""

    def __init__(self) -> None:
        self._stems: dict[tuple[str, ...], str] = {}

    def __call__(self, *words: str) -> str:
        if words not in self._stems:
            stem = "-".join(map(slug, words))
            candidates = chain([stem], (f"{stem}-{number}" for number in count(2)))
            self._stems[words] = next(name for name in candidates if name not in self._stems.values())
        return self._stems[words]
