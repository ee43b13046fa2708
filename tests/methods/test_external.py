import re
import shutil
from pathlib import Path

import pytest

import skewbench
from skewbench.benchmark.engine.execute import CodeChangedError
from skewbench.core.store import Store
from tests.training import plan_of, train, write_grid

DOCS = Path(__file__).parents[2] / "docs"
ON_TOP_OF_CE = """
from scaling import FACTOR
from skewbench.methods import Adjust, CrossEntropy, Method, Train

class Scaled(Method):
    def stages(self):
        return [Train(CrossEntropy), Adjust(lambda weight, bias, counts: (FACTOR * weight, bias))]
"""


def test_the_documented_example_runs(tmp_path):
    page, example = (DOCS / "extending.md").read_text(), DOCS / "examples" / "focal.py"
    assert f"```python\n{example.read_text()}```" in page
    shutil.copy(example, tmp_path)
    (tmp_path / "focal.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert skewbench.run(tmp_path / "focal.toml", tmp_path, seeds=[0], jobs=1) == 0
    table = skewbench.load_results(out=tmp_path).query("group == 'all'")
    assert sorted(table.method) == ["Focal"] * 3 + ["ce"]
    assert table.accuracy.min() > 50


@pytest.mark.parametrize("reference", ["mine.py:Scaled", "mine:Scaled"])
def test_an_edit_to_an_imported_file_changes_only_the_users_own_stages(tmp_path, monkeypatch, reference):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text(ON_TOP_OF_CE)
    (tmp_path / "scaling.py").write_text("FACTOR = 2\n")
    grid, store = write_grid(tmp_path, ["ce", reference], rest="[set]\nmain.steps = 2"), Store(tmp_path)
    before = plan_of(grid)
    (tmp_path / "scaling.py").write_text("FACTOR = 3\n")
    ce, scaled = plan_of(grid).manifest.runs
    assert scaled.stages[0] == ce.key
    assert scaled.key != before.manifest.runs[1].key
    with pytest.raises(CodeChangedError):
        train(before, store)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "there is no file"),
        ("x = (", "SyntaxError"),
        ("\n\n1 / 0", "mine.py, line 3"),
        ("x = 1", "defines no subclass"),
        ("from skewbench.methods import Method\nclass Mines(Method): ...", "Did you mean 'Mines'"),
        ("from skewbench.methods import Method\nclass Mine(Method): ...", "has no stages()"),
        (
            "from skewbench.methods import Method\nclass Mine(Method):\n  def stages(self): return []",
            "must return",
        ),
    ],
)
def test_a_broken_method_is_refused_with_the_cause(tmp_path, code, message):
    if code:
        (tmp_path / "mine.py").write_text(code)
    with pytest.raises(skewbench.InputError, match=re.escape(message)):
        plan_of(write_grid(tmp_path, ["mine.py:Mine"]))
