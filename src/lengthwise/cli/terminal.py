"""Lay out text for a terminal."""

from collections.abc import Sequence


def printable(text: object) -> str:
    """With control characters spelled out, so that nothing from a file acts on the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Lines in which the first `left` columns are aligned left, and the others right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    aligned = ([c.ljust(w) if at < left else c.rjust(w) for at, (c, w) in enumerate(zip(row, widths))] for row in rows)
    return ["  ".join(row).rstrip() for row in aligned]
