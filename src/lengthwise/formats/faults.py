"""Stop at a bad file or record or, if the user asked, pass over it and keep a note."""

from typing import Literal, get_args

from lengthwise.base.checks import one_of
from lengthwise.data.notes import Notes

OnError = Literal["raise", "skip"]


class Ambiguous(ValueError):
    """Input that is not bad, but has two readings. Only an option settles it, so it is never skipped."""


class Faults(Notes):
    def __init__(self, on_error: OnError, what: str) -> None:
        super().__init__()
        one_of("on_error", on_error, get_args(OnError))
        self._skips, self._what = on_error == "skip", what

    def add(self, fault: object) -> None:
        if isinstance(fault, Ambiguous):
            raise fault
        if not self._skips:
            kind = FileNotFoundError if isinstance(fault, FileNotFoundError) else ValueError
            way_out = f" To leave out bad {self._what}, pass on_error='skip' (--skip-bad)."
            # The fault of one line comes here again as that of its file.
            raise kind(str(fault).removesuffix(way_out) + way_out) from None
        self.left_out[f"bad {self._what}"] += 1
        self.skipped.append(str(fault))
