"""Turn recordings into rows of aligned channels, with their labels."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from lengthwise.base.aliases import Json
from lengthwise.base.checks import listed
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.field import Field
from lengthwise.data.notes import Notes
from lengthwise.data.rows import Rows
from lengthwise.data.vocab import IGNORE, Vocab
from lengthwise.formats.faults import Ambiguous, Faults, OnError
from lengthwise.formats.table.dialect import plain
from lengthwise.formats.traces import align
from lengthwise.formats.traces.stream import Cuts, Labels, Stream, Take
from lengthwise.formats.vocabs import label_ids

_SETTLING_TAKES = 64


class Task(Protocol):
    @property
    def notes(self) -> Notes: ...

    def takes(self, faults: Faults, only_start: bool = False) -> Iterator[Take]:
        """With `only_start`, the start of each recording will do."""


class _Row(NamedTuple):
    values: np.ndarray
    labels: Labels | None
    fields: dict[str, Json]
    cuts: Cuts  # It is one row of the dataset, but for a take of many series.


def _by_number(name: str) -> list[str | int]:
    """A sort key by which "ch2" comes before "ch10"."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", plain(name))]


@dataclass(frozen=True)
class RowMaker:
    channels: tuple[str, ...]
    are_chosen: bool  # By the user, so that other channels are no fault.
    rate: float | None
    resamples: bool  # The user has asked for that rate.
    source_rate: float | None
    max_gap: float | None
    keep_time: bool
    classes: Vocab | None
    one_hot: bool
    on_error: OnError

    def settled(self, task: Task) -> RowMaker:
        """With the channels and the rate of the first good recording that has a rate, or else of the first."""
        found = self
        for _, take in zip(range(_SETTLING_TAKES), task.takes(Faults("skip", ""), only_start=True)):
            is_clocked = self.rate is None and take.streams and all(each.times is not None for each in take.streams)
            try:
                rate = align.own_rate(align.tracks_of(take.streams, None, Counter())) if is_clocked else None
            except ValueError:
                continue  # The task that holds it will say why.
            names = sorted((name for stream in take.streams for name in stream.names), key=_by_number)
            found = replace(self, channels=self.channels or tuple(names), rate=self.rate or rate or self.source_rate)
            if rate or not is_clocked:
                break
        return found

    def __call__(self, task: Task) -> Rows:
        faults = Faults(self.on_error, "recordings")
        faults.update(task.notes)
        rows: list[_Row] = []
        for take in task.takes(faults):
            try:
                rows += list(self._rows(take, faults.left_out))
            except ValueError as error:
                for _ in take.cuts.places if take.cuts else [take.where]:
                    faults.add(error)
        return Rows(self._columns(rows, faults) if rows else {}, faults)

    def _order(self, streams: list[Stream], where: str) -> list[int] | None:
        """The place of each of our channels among those of `streams`, unless they are in order."""
        names = [name for stream in streams for name in stream.names]
        if tuple(names) == self.channels and len(set(names)) == len(names):
            return None
        exact = len(set(map(plain, names))) < len(names)  # There may be both "x" and "X".
        places = {name if exact else plain(name): at for at, name in enumerate(names)}
        order = [places.get(name if exact else plain(name), -1) for name in self.channels]
        if len(places) < len(names):
            raise ValueError(f"{where}: two channels have one name among {listed(names)}. Add {{sensor}} to `pattern`.")
        if not names:
            raise ValueError(f"{where} has none of the channels {listed(self.channels)}. Check their names.")
        if -1 in order or (len(names) > len(order) and not self.are_chosen):
            raise ValueError(
                f"{where}: the recording has the channels {listed(names)}, where {listed(self.channels)} were "
                "expected. Choose those that all have with `channels` (--channel)."
            )
        return order

    def _rows(self, take: Take, left_out: Counter[str]) -> Iterator[_Row]:
        streams, fields, where, cuts = take
        order = self._order(streams, where)
        if self.source_rate:
            streams = [align.clocked(stream, self.source_rate) for stream in streams]
        labelled = next((stream for stream in streams if stream.labels is not None), None)
        for values, times in self._aligned(streams, where, left_out):
            values = values if order is None else values[:, order]
            labels = labelled and labelled.labels
            if times is not None and labelled and labels:
                labels = labels._replace(codes=labels.codes[align.nearest(labelled, streams[0].origin, times)])
            if times is not None and self.keep_time:
                values = np.column_stack([values, times - times[0]])
            label = str(fields["label"]) if "label" in fields else None
            yield _Row(values, labels, fields, cuts or Cuts(np.array([len(values)]), [label], [where]))

    def _aligned(self, streams: list[Stream], where: str, left_out: Counter[str]) -> list[align.Stretch]:
        if any(stream.times is None for stream in streams):
            if self.keep_time or len({(stream.values.shape[1], stream.times is None) for stream in streams}) > 1:
                raise ValueError(f"{where}: this needs a clock, and a file has none. Pass `time` or `source_rate`.")
            values = streams[0].values if len(streams) == 1 else np.concatenate([each.values for each in streams])
            return [(values.T, None)]
        tracks = align.tracks_of(streams, self.max_gap, left_out)
        if not self.resamples:
            own = align.own_rate(tracks)
            if own and not (self.rate and align.is_near(own, self.rate)):
                raise ValueError(f"{where} is at {own:g} Hz, and the first recording at {self.rate}. Pass `rate`.")
            if stretches := align.as_recorded(streams, tracks, left_out):
                return stretches
        return align.resampled(where, tracks, self.rate or 1, left_out)

    def _columns(self, rows: list[_Row], notes: Notes) -> dict[str, ArrowColumn]:
        values = np.concatenate([row.values for row in rows]) if len(rows) > 1 else rows[0].values
        offsets = arrays.starts_of(np.concatenate([row.cuts.lengths for row in rows]))
        signal = arrays.sequences(np.ascontiguousarray(values, np.float32), offsets)
        channels = [*self.channels, "time"] if self.keep_time else list(self.channels)
        notes.settle(channels=channels, rate=self.rate)
        columns = {"signal": ArrowColumn(signal, Field("signal", rate=self.rate, settings={"channels": channels}))}
        if rows[0].labels is not None:
            ids, vocab = self._tags(rows, notes)
            columns["label"] = ArrowColumn(arrays.sequences(ids, offsets), Field("tags", vocab=vocab))
        elif any("label" in row.fields for row in rows):
            names = [name or None for row in rows for name in row.cuts.labels]
            places = [place for row in rows for place in row.cuts.places]
            ids, vocab = label_ids(names, self.classes, places.__getitem__)
            labels = (ids[:, None] == np.arange(len(vocab))).astype(np.float32) if self.one_hot else ids
            columns["label"] = ArrowColumn(arrays.from_numpy(labels), Field("class", vocab=vocab))
        repeated = arrays.from_numpy(np.repeat(np.arange(len(rows)), [len(row.cuts.lengths) for row in rows]))
        for name in dict.fromkeys(["file", *rows[0].fields]):
            found = [row.fields.get(name, "") for row in rows]
            if name not in columns:
                array = arrays.strings(found) if isinstance(found[0], str) else arrays.from_numpy(np.array(found))
                columns[name] = ArrowColumn(array.take(repeated))
        return columns

    def _tags(self, rows: list[_Row], notes: Notes) -> tuple[np.ndarray, Vocab]:
        """The class of each sample, and -100 where it has none."""
        labelled = [(row.labels, row.cuts.places[0]) for row in rows if row.labels is not None]
        lists = {id(labels.names): (labels.names, where) for labels, where in reversed(labelled)}
        firsts = dict(zip(lists, arrays.starts_of([len(names) for names, _ in lists.values()]).tolist()))
        codes = np.concatenate([labels.codes + firsts[id(labels.names)] for labels, _ in labelled])
        named = [(name, where) for names, where in lists.values() for name in names]
        used = np.flatnonzero(np.bincount(codes, minlength=len(named)))
        table = np.empty(len(named), np.int64)
        names = [named[code][0] or IGNORE for code in used]
        if self.classes is None and (scores := [name for name in names if re.fullmatch(r"-?\d*[.,]\d+", str(name))]):
            raise Ambiguous(
                f"{labelled[0][1]}: `label` names a column of classes, and it holds {listed(scores, 3)}. To predict a "
                "measurement, keep it as a channel. If these are classes, list them in `vocab`."
            )
        table[used], vocab = label_ids(names, self.classes, lambda at: named[used[at]][1])
        ids = table[codes]
        notes.left_out["samples with no label, marked -100"] += int(np.count_nonzero(ids == IGNORE))
        return ids, vocab
