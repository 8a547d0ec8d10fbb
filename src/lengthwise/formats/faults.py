"""Stop at a bad file or record or, if the user asked, pass over it and keep a note."""

from collections import Counter
from typing import Literal

from lengthwise.base.checks import one_of

OnError = Literal["raise", "skip"]


class Faults:
    def __init__(self, on_error: OnError, what: str) -> None:
        one_of("on_error", on_error, ("raise", "skip"))
        self._skips, self._what = on_error == "skip", what
        self.left_out: Counter[str] = Counter()
        self.skipped: list[str] = []

    def add(self, fault: object) -> None:
        if not self._skips:
            kind = FileNotFoundError if isinstance(fault, FileNotFoundError) else ValueError
            raise kind(f"{fault} To leave out bad {self._what}, pass on_error='skip' (--skip-bad).") from None
        self.left_out[f"bad {self._what}"] += 1
        self.skipped.append(str(fault))
