"""The docs against the code."""

import re
import runpy

import pytest
from places import ROOT

from histocl.methods.catalogue import METHODS, resolve_settings


def test_the_settings_page_lists_exactly_the_settings():
    real = {name for m in METHODS for name in resolve_settings(m, "default", {})}
    page = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`([a-z]+\.[a-z_]{3,})`", page)) == real


def test_the_help_and_the_methods_page_name_every_method(run):
    page = (ROOT / "docs/methods/others.md").read_text(encoding="utf-8")
    words = set(re.findall(r"[\w-]+", run("learn", "--help").out))
    assert [m for m in METHODS if f"`{m}`" not in page or m not in words] == []


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")], ids=lambda p: str(p.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
    for name, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / name if name else page).read_text(encoding="utf-8").lower()
        titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_papers_table_names_real_code_and_tests():
    page = (ROOT / "docs/methods/papers.md").read_text(encoding="utf-8")
    rows = re.findall(r": `(\S+)`, `(\S+)::(\w+)`", page)
    assert len(rows) == page.count("::") > 40
    for code, file, test in rows:
        assert (ROOT / "src/histocl" / code).is_file() or (ROOT / code).is_file()
        assert f"def {test}(" in (ROOT / "tests" / file).read_text(encoding="utf-8")


def test_the_reference_is_that_of_the_source():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run `make docs`."


def test_the_contents_name_every_page():
    contents = (ROOT / "docs/README.md").read_text(encoding="utf-8")
    pages = {path.relative_to(ROOT / "docs").as_posix() for path in ROOT.glob("docs/*/*.md")}
    assert set(re.findall(r"\]\((.*?)\)", contents)) == pages
