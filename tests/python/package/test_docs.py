"""Runs the Python examples of the manual that need neither PyTorch nor a kernel."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[3] / "docs"


@pytest.mark.parametrize("page", ["api.md", "buffers.md", "cupy.md"])
def test_examples_run(python_with_cupy, page):
    examples = re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    examples = [example for example in examples if "import torch" not in example]
    assert examples
    for example in examples:
        python_with_cupy(script=example)
