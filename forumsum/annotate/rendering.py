"""Templates of the files that a project writes. The page has Flask's own."""

import re
from typing import Any

import jinja2
from markupsafe import Markup

_NOT_PLAIN = re.compile(r"[^A-Za-z0-9 .,:!?()/]")


def inert(text: str) -> Markup:
    """One line of ASCII that shows as `text` in HTML or Markdown."""
    return Markup("<br>".join(_NOT_PLAIN.sub(lambda found: f"&#{ord(found[0])};", line) for line in text.splitlines()))


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("forumsum.annotate"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["inert"] = inert
    return environment.get_template(template).render(values)
