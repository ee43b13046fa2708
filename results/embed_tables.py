"""Copies report tables into the pages, between `<!-- table: PATH -->` and `<!-- end -->`."""

import re
from pathlib import Path

RESULTS = Path(__file__).parent
BLOCK = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill(block: re.Match[str]) -> str:
    return block[1] + (RESULTS / block[2]).read_text(encoding="utf-8") + block[3]


for page in (RESULTS.parent / "README.md", RESULTS / "README.md"):
    page.write_text(BLOCK.sub(fill, page.read_text(encoding="utf-8")), encoding="utf-8")
