"""The docs against the code."""

import re

import pytest
from places import ROOT

from histocl.methods.catalogue import METHODS, resolve_settings


def test_the_settings_pages_list_exactly_the_settings():
    real = {name for m in METHODS for name in resolve_settings(m, "default", {})}
    pages = "".join(
        (ROOT / f"docs/{n}.md").read_text(encoding="utf-8") for n in ("settings", "panel")
    )
    assert set(re.findall(r"`([a-z]+\.[a-z_]{3,})`", pages)) == real


def test_the_help_and_the_methods_page_name_every_method(run):
    page = (ROOT / "docs/methods.md").read_text(encoding="utf-8")
    words = set(re.findall(r"[\w-]+", run("learn", "--help").out))
    assert [m for m in METHODS if f"`{m}`" not in page or m not in words] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
    for name, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / name if name else page).read_text(encoding="utf-8").lower()
        titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_papers_table_names_real_code_and_tests():
    page = (ROOT / "docs/papers.md").read_text(encoding="utf-8")
    rows = re.findall(r"\| `(\S+)` \| `(\S+)::(\w+)` \|", page)
    assert len(rows) == page.count("::") > 40
    for code, file, test in rows:
        assert (ROOT / "src/histocl" / code).is_file() or (ROOT / code).is_file()
        assert f"def {test}(" in (ROOT / "tests" / file).read_text(encoding="utf-8")
