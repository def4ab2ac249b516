"""Building HTML so that a string is always text, and only `tag` makes markup."""

import html

from .._base.text import plain


class Markup(str):
    """HTML that has been escaped already."""


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """In an attribute's name, `class_` stands for `class` and `aria_label` for `aria-label`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(plain(value))}"'
        for key, value in attributes.items()
        if value != ""
    )
    inside = "".join(it if isinstance(it, Markup) else html.escape(plain(it)) for it in children)
    return Markup(f"<{name}{pairs}>{inside}</{name}>")
