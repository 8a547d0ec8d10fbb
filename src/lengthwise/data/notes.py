"""What a reader has to say about some rows."""

from collections import Counter
from dataclasses import dataclass, field

from lengthwise.base.aliases import Json

_MOST_READINGS = 8


@dataclass
class Notes:
    left_out: Counter[str] = field(default_factory=Counter)  # What it did not keep, by reason.
    skipped: list[str] = field(default_factory=list)  # A message for each bad file or record that it passed over.
    settled: dict[str, list[Json]] = field(default_factory=dict)  # How it read the files, which need not all agree.

    def settle(self, **readings: Json) -> None:
        for name, reading in readings.items():
            known = self.settled.setdefault(name, [])
            if reading not in known and len(known) < _MOST_READINGS:
                known.append(reading)

    def update(self, *others: Notes) -> Notes:
        for other in others:
            self.left_out.update({reason: int(count) for reason, count in other.left_out.items() if count})
            self.skipped += other.skipped
            for name, readings in other.settled.items():
                for reading in readings:
                    self.settle(**{name: reading})
        return self
