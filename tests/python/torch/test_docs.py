import re
from pathlib import Path

import pytest
from harness import Child, assert_sound

DOCS = Path(__file__, "../../../../docs").resolve()


@pytest.mark.not_installed
@pytest.mark.skipif(not DOCS.is_dir(), reason="needs the checkout")
@pytest.mark.parametrize("page", ["hosts.md", "buffers.md", "overflow.md"])
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    examples = [example for example in examples if "unfrag.torch" in example]
    assert examples
    for example in examples:
        Child(lambda code: (exec(code, {}), assert_sound()), example).result()
