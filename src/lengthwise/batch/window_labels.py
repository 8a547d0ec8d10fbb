"""One class for each window, from the classes of its samples."""

from typing import Literal

import numpy as np

from lengthwise.base.checks import listed
from lengthwise.base.jit import kernel
from lengthwise.batch.key import Key
from lengthwise.data import arrays
from lengthwise.data.dataset import Dataset
from lengthwise.data.vocab import IGNORE

Rule = Literal["majority", "last", "pure"]
_STEPS_AT_ONCE = 1 << 20


def source_of(dataset: Dataset, targets: str | None) -> str:
    """The column of classes: the one that is named as the targets, or the only one of tags, or `label`."""
    tags = [name for name in dataset.columns if dataset.field(name).kind == "tags"]
    if targets is None and len(tags) != 1 and "label" not in dataset.columns:
        way_out = f"Name one of {listed(tags)} in `targets`" if tags else "Name one in `targets`, or leave `label` out"
        raise ValueError(f"`label` needs a column of classes, and there are {listed(dataset.columns)}. {way_out}.")
    return targets or (tags[0] if len(tags) == 1 else "label")


class WindowLabels:
    def __init__(self, dataset: Dataset, name: str, size: int, rule: Rule) -> None:
        self.name, self.column = name, dataset.column(name)
        if not self.column.holds_ids:
            raise ValueError(f"Column {name!r} holds {self.column.type}, and the label of a window needs class ids.")
        self._key = Key(name, self.column, width=size, dtype=arrays.INT64)
        self._is_last = rule == "last"

    def __call__(self, rows: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The class of each window, and whether all its samples have that one."""
        labels, are_pure = np.empty(len(rows), arrays.INT64), np.empty(len(rows), bool)
        size = self._key.width or 1
        at_once = max(_STEPS_AT_ONCE // size, 1)
        for first in range(0, len(rows), at_once):
            some = slice(first, first + at_once)
            values = self.column.fetch(rows[some])
            windows = np.empty((len(values[0]), size), arrays.INT64)
            self._key.write(rows[some], values, starts[some], None, windows)
            _vote(windows, values[1], starts[some], self._is_last, labels[some], are_pure[some])
        return labels, are_pure


@kernel
def _vote(
    windows: np.ndarray,
    lengths: np.ndarray,
    starts: np.ndarray,
    is_last: bool,
    labels: np.ndarray,
    are_pure: np.ndarray,
) -> None:
    """Padding has no vote. Among equal counts the smallest id wins, and -100 only where it has the most."""
    for item in range(len(windows)):
        window = windows[item, : lengths[item] - starts[item]]
        labels[item] = last = window[-1]
        agreeing = 0
        for label in window:
            agreeing += label == last
        are_pure[item] = agreeing == len(window)
        if is_last or 2 * agreeing > len(window):
            continue
        window.sort()
        most = run = 0
        for at in range(len(window)):
            run = run + 1 if at and window[at] == window[at - 1] else 1
            if run > most or (run == most and labels[item] == IGNORE):
                most, labels[item] = run, window[at]
