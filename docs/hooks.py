"""MkDocs builds only this folder, so a link to another file of the repository becomes its text."""

import re


def on_page_markdown(markdown, **_):
    return re.sub(r"\[([^]]*)\]\(\.\./[^)]*\)", r"\1", markdown)
