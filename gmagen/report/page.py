"""The page as one file. Its content goes in as JSON, and its scripts only ever show it as text."""

from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps

MAX_BYTES = 19_000_000


def size_of(content: Any) -> int:
    """The bytes that something takes up in the page, with the comma after it."""
    return len(htmlsafe_json_dumps(content)) + 2


def room_left(content: dict[str, Any]) -> int:
    return MAX_BYTES - len(render(content))


def render(content: dict[str, Any]) -> bytes:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("page.html").render(content=content).encode(errors="replace")
