"""What manifests and list files share: their encoding, and paths as people type them."""

import io
from pathlib import Path

from skewbench.core.errors import InputError


def read_lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8")
    return io.StringIO(text).readlines()


def slashed(path: str) -> str:
    return path.strip().replace("\\", "/").removeprefix("./")
