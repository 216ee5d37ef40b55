"""HTML in which text stays text: whatever is not an `Html` is escaped."""

import html
from collections.abc import Iterable, Sequence
from importlib.resources import files


class Html(str):
    """Markup that is already safe."""


def joined(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(str(part)) for part in parts))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """In an attribute's name, a last `_` is dropped and any other becomes `-`."""
    pairs = (f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"' for key, value in attributes.items())
    opening = f"<{name}{''.join(pairs)}>"
    return Html(opening if name in ("img", "meta", "link") else f"{opening}{joined(children)}</{name}>")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> Html:
    """A heading that starts with `#` marks a column of numbers."""
    classes = ["number" if heading.startswith("#") else "" for heading in headings]

    def row(cell: str, values: Sequence[object]) -> Html:
        return tag("tr", *(tag(cell, value, class_=kind) for value, kind in zip(values, classes, strict=True)))

    body = [row("td", values) for values in rows]
    if not body:
        return tag("p", empty, class_="quiet")
    head = row("th", [heading.removeprefix("#") for heading in headings])
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="scroll")


def page(title: str, *body: object, head: Sequence[Html] = ()) -> str:
    """A whole document that needs no other file."""
    style = Html(files(__package__).joinpath("page.css").read_text("utf-8"))
    fixed = (
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
    )
    return "<!doctype html>" + tag(
        "html", tag("head", *fixed, *head, tag("title", title), tag("style", style)), tag("body", *body), lang="en"
    )
