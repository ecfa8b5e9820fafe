import re
from pathlib import Path

import pytest

import luminal as lm

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(("page", "output"), [("graphs.md", "logits"), ("pytorch.md", "output")])
def test_the_examples_of_a_page_run_one_after_another(page, output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        exec(example, names)
    assert list(names.get("g", names.get("graph")).outputs) == [output]
    assert len(lm.load("graph.lmg").inputs) == 1
