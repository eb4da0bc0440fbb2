import re
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["settings.md", "commands.md", "from-huggingface.md"])
def test_generated_tables_are_current(name):
    update_regions = runpy.run_path(str(ROOT / "scripts/generate_reference.py"))["update_regions"]
    text = (ROOT / "docs" / name).read_text(encoding="utf-8")
    without_tables = re.sub(r"(<!-- generated: \S+ -->\n).*?(?=<!-- end generated)", r"\1", text, flags=re.DOTALL)
    assert without_tables != text
    assert update_regions(without_tables) == text, "Run scripts/generate_reference.py."
