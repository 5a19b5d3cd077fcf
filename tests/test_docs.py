"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import segue

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    )
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(project, name):
    project.repository().write(EXAMPLES[name], header="")
    if "def test_" in EXAMPLES[name]:
        assert (
            "1 passed"
            in project.segue("flow.py", "--basetemp", project.root / "tests", program=["-m", "pytest"]).stdout
        )
    else:
        assert "Dry run completed" in project.run("--dry-run").stderr


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text("utf-8") + (ROOT / "docs/flows.md").read_text("utf-8").split("## Errors")[1]
    assert [name for name in segue.__all__ if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text("utf-8"))):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
