"""The manual's pages, and the examples and tables in them."""

import re

from needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def rows(heading, text):
    """The cells of each table row, under a heading, that starts with a code span."""
    section = text.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in re.findall(r"^\| `.*", section, re.M)]
