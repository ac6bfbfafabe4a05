import re
import runpy
from pathlib import Path

import pytest

from ordray import load_config

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def test_the_config_reference_is_current():
    page = runpy.run_path(str(PROJECT / "scripts/config_reference.py"))["page"]()
    assert (PROJECT / "docs/config.md").read_text() == page, "run: python scripts/config_reference.py > docs/config.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_yaml_examples_are_valid_configs(page, tmp_path):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", text):
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], file
    for example in re.findall(r"```yaml\n(.*?)```", text, re.S):
        (tmp_path / "example.yaml").write_text(example)
        load_config(tmp_path / "example.yaml")
