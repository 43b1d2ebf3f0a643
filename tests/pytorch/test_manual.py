import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/pytorch.md"


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code in re.findall(r"^```python\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL):
        exec(code, namespace)
    assert (tmp_path / "libmodule.so").exists()
    assert namespace["a"].grad.any()
