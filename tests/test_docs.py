"""The manual's examples run, and its links lead somewhere."""

import re

import pytest
from support import ROOT, toml

PAGES = [ROOT / "README.md", ROOT / "workers" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page):
    text = page.read_text(encoding="utf-8")
    names = {}
    for language, code in re.findall(r"```(python|toml)\n(.*?)```", text, re.DOTALL):
        exec(code, names) if language == "python" else toml(code)
    targets = re.findall(r"\]\(([^)#]+)", text)
    assert [each for each in targets if not (page.parent / each).exists()] == []
