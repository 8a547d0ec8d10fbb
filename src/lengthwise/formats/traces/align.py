"""Put the streams of a recording on one clock."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lengthwise.base import limits
from lengthwise.base.checks import optional
from lengthwise.base.jit import kernel
from lengthwise.formats.traces.stream import Stream

_SAME_RATE = 1.05  # clocks drift, so rates within this factor are one rate
_GAP_SECONDS, _GAP_STEPS = 0.5, 5  # a pause is longer than both
_EDGE = 128  # samples of the result that the low-pass filter reaches over
_COARSE = 3  # samples to a stamp from which the clock is taken to be too coarse for them


Stretch = tuple[np.ndarray, np.ndarray | None]  # The (samples, channels) of a row, and their times if it has a clock.


class Track(NamedTuple):
    """A stream with rising times and no missing values."""

    values: np.ndarray  # (channels, samples)
    times: np.ndarray
    step: float  # the usual one
    pauses: np.ndarray  # the samples that follow one


def clocked(stream: Stream, rate: float) -> Stream:
    return stream._replace(times=np.arange(stream.values.shape[1]) / rate) if stream.times is None else stream


def _times_after(origin: int, stream: Stream) -> np.ndarray:
    assert stream.times is not None
    return stream.times if stream.origin == origin else stream.times + (stream.origin - origin) / 1e9


def nearest(stream: Stream, origin: int, times: np.ndarray) -> np.ndarray:
    """The sample of a stream that lies nearest to each time. Labels go by this, since no class lies between two."""
    own = _times_after(origin, stream)
    order = np.argsort(own, kind="stable")
    own = own[order]
    if _is_coarse(own):
        own = _spread(own)
    return order[np.searchsorted((own[1:] + own[:-1]) / 2, times)]


def tracks_of(streams: list[Stream], max_gap: float | None, left_out: Counter[str]) -> list[Track]:
    tracks = []
    for stream in streams:
        times = _times_after(streams[0].origin, stream)
        if stream.whole:
            tracks.append(_track(stream.path, stream.values, times, max_gap, left_out))
            continue
        for channel in stream.values:  # each has its own gaps
            known = ~np.isnan(channel)
            left_out["missing values, bridged"] += len(known) - int(known.sum())
            tracks.append(_track(stream.path, channel[None, known], times[known], max_gap, left_out))
    return tracks


def _track(path: str, values: np.ndarray, times: np.ndarray, max_gap: float | None, left_out: Counter[str]) -> Track:
    steps = times[1:] - times[:-1]
    if not len(steps):
        return Track(values, times, math.inf, np.empty(0, np.int64))
    if steps.min() <= 0:
        return _track(path, *_rising(path, values, times, steps, left_out), max_gap, left_out)
    step = _usual_step(steps[:: len(steps) // 1024 | 1].copy())
    gap = max(_GAP_SECONDS, _GAP_STEPS * step) if max_gap is None else max(max_gap, step * _SAME_RATE)
    return Track(values, times, step, (steps > gap).nonzero()[0] + 1)


def _usual_step(steps: np.ndarray) -> float:
    """The mean without gaps. The median alone is off where stamps are rounded, as 128 Hz is to 7 and 8 ms."""
    steps.sort()
    usual = steps[: steps.searchsorted(steps[(len(steps) - 1) // 2] * 1.9)]
    return float(usual.sum()) / len(usual)


def _rising(
    path: str, values: np.ndarray, times: np.ndarray, steps: np.ndarray, left_out: Counter[str]
) -> tuple[np.ndarray, np.ndarray]:
    back = np.flatnonzero(steps < -max(_GAP_SECONDS, _GAP_STEPS * np.median(np.abs(steps))))
    if 0 < len(back) <= len(steps) // 100 + 1 and np.median(steps) >= 0:
        raise ValueError(
            f"{path}, sample {back[0] + 2}: the clock jumps back by {-steps[back[0]]:g} s, so this may be two "
            "recordings. Split the file there."
        )
    if min((steps < 0).sum(), (steps > 0).sum()) > len(steps) / 5:
        raise ValueError(
            f"{path}: its clock runs both ways. Sort the rows by time, name the right column with `time`, or pass "
            "time=False (--no-clock)."
        )
    order = np.argsort(times, kind="stable")
    values, times = values[:, order], times[order]
    stamps, firsts, counts = np.unique(times, return_index=True, return_counts=True)
    if len(stamps) == 1:
        raise ValueError(f"{path}: its clock stands still. Pass time=False (--no-clock) to read it without one.")
    if _is_coarse(times):
        return values, _spread(times)
    left_out["samples with a repeated stamp, averaged"] += len(times) - len(stamps)
    return (np.add.reduceat(values, firsts, axis=1, dtype=np.float64) / counts).astype(np.float32), stamps


def _is_coarse(times: np.ndarray) -> bool:
    """Whether the stamps of a sorted clock mostly have several samples each."""
    counts = np.diff(np.flatnonzero(np.diff(times, prepend=-np.inf, append=np.inf)))
    return 1 < len(counts) < len(times) and np.median(counts) >= _COARSE


def _spread(times: np.ndarray) -> np.ndarray:
    """Spread the samples over their tick. The first and last ticks are seldom full, so they get the usual step."""
    stamps, firsts, counts = np.unique(times, return_index=True, return_counts=True)
    tick = np.median(np.diff(stamps))
    spans = np.minimum(np.diff(stamps, append=np.inf), tick)
    slots = counts.astype(np.float64)
    slots[[0, -1]] = np.maximum(slots[[0, -1]], np.median(counts))
    places = np.arange(len(times)) - np.repeat(firsts, counts) + (times == stamps[0]) * (slots[0] - counts[0])
    return times + places * np.repeat(spans / slots, counts)


def own_rate(tracks: list[Track]) -> float | None:
    """That of the fastest track. A rate, or a step of whole seconds, is taken to be round if it is nearly so."""
    step = min(track.step for track in tracks)
    if step == math.inf:
        return None
    if step > 1 and abs(round(step) - step) < step / 100:
        return 1 / round(step)
    rounded = float(f"{1 / step:.2g}")
    return rounded if abs(rounded * step - 1) < 0.01 else float(f"{1 / step:.3g}")


def is_near(rate: float, other: float) -> bool:
    return 1 / _SAME_RATE <= rate / other <= _SAME_RATE


def as_recorded(streams: list[Stream], tracks: list[Track], left_out: Counter[str]) -> list[Stretch] | None:
    """The rows, if all streams have one clock already. Only missing values are interpolated."""
    clock = tracks[0].times
    if all(np.array_equal(track.times, clock) for track in tracks[1:]) and all(stream.whole for stream in streams):
        values = np.concatenate([track.values for track in tracks]).T
        return list(zip(np.split(values, tracks[0].pauses), np.split(clock, tracks[0].pauses)))
    clock, *others = (_times_after(streams[0].origin, stream) for stream in streams)
    clock = np.sort(clock)
    if not np.diff(clock).all() or not all(np.array_equal(np.sort(other), clock) for other in others):
        return None
    rows: list[Stretch] = []
    for start, stop, _ in _shared(tracks):
        times = clock[clock.searchsorted(start) : clock.searchsorted(stop, "right")]
        channels = [np.interp(times, track.times, channel) for track in tracks for channel in track.values]
        rows.append((np.stack(channels, axis=1, dtype=np.float32), times))
    left_out["samples before, after or in a long gap of a channel"] += len(clock) - sum(len(row) for row, _ in rows)
    return rows


def resampled(path: str, tracks: list[Track], rate: float, left_out: Counter[str]) -> list[Stretch]:
    """One row for each stretch of time in which no track pauses."""
    rows: list[Stretch] = []
    unused = sum(len(track.times) for track in tracks)
    channels = sum(len(track.values) for track in tracks)
    for start, stop, parts in _shared(tracks):
        count = int((stop - start) * rate + 1e-3) + 1
        if count * channels > limits.ROW_VALUES:
            raise ValueError(
                f"{path}: {stop - start:g} s at {rate:g} Hz are over the limit of {limits.ROW_VALUES:,} values a "
                "row. Check `rate` and `time_unit`."
            )
        out, first = np.empty((count, channels), np.float32), 0
        for track, part in zip(tracks, parts):
            times, values = track.times[part], track.values[:, part]
            unused -= _resample(times, values, start, stop, rate, track.step, out, first)
            first += len(values)
        rows.append((out, start + np.arange(count) / rate))
    if not rows:
        raise ValueError(f"{path}: its sensors share no span of time. Check that they have one clock.")
    left_out["samples outside the span that all sensors share"] += max(unused, 0)
    return rows


def _shared(tracks: list[Track]) -> Iterator[tuple[float, float, list[slice]]]:
    """Each span of time that all tracks cover, and the unbroken part of each that does."""
    edges = [[0, *track.pauses.tolist(), len(track.times)] for track in tracks]
    at = [0] * len(tracks)
    while all(number + 1 < len(each) for number, each in zip(at, edges)):
        parts = [slice(each[number], each[number + 1]) for number, each in zip(at, edges)]
        ends = [track.times[part.stop - 1] for track, part in zip(tracks, parts)]
        start, stop = max(track.times[part.start] for track, part in zip(tracks, parts)), min(ends)
        if start <= stop:
            yield float(start), float(stop), parts
        at[ends.index(stop)] += 1


def _resample(
    times: np.ndarray,
    values: np.ndarray,
    start: float,
    stop: float,
    rate: float,
    step: float,
    out: np.ndarray,
    first: int,
) -> int:
    """Fill the channels of `out` from `first` on. Returns how many samples lie within the span."""
    if 1 / step <= rate * _SAME_RATE or len(out) == 1:
        return _interpolate(times, values, start, stop, 1 / rate, out, first)
    # Going down: onto a finer even grid, then through a low-pass filter. The line between the two ends is
    # taken out and the rest mirrored, so that the filter meets no jump there.
    factor = math.ceil(1 / (step * rate) / _SAME_RATE)
    if (len(out) + 2 * _EDGE) * factor * len(values) > limits.ROW_VALUES:
        raise ValueError(f"Going from {1 / step:g} Hz to {rate:g} Hz is over the limit. Check `rate` and `time_unit`.")
    fine = np.empty(((len(out) - 1) * factor + 1, len(values)), np.float32)
    inside = _interpolate(times, values, start, stop, 1 / (rate * factor), fine, 0)
    reach = min(len(fine) // 2, factor)  # the ends are means, or one noisy sample would show through
    head, tail = (_end_of(each[: 2 * reach + 1]) for each in (fine, fine[::-1]))
    mirrored = np.empty((len(fine) + 2 * _EDGE * factor, len(values)), np.float32)
    _mirror(fine, head, tail, mirrored)
    smooth = optional("soxr").resample(mirrored, factor, 1)[_EDGE : _EDGE + len(out)]
    out[:, first : first + len(values)] = (
        smooth + head + np.arange(len(out))[:, None] * ((tail - head) / (len(out) - 1))
    )
    return inside


def _end_of(samples: np.ndarray) -> np.ndarray:
    """Where the straight line that fits some samples best begins."""
    count = len(samples)
    return ((4 * count - 2 - 6 * np.arange(count)) / (count * (count + 1))) @ samples


@kernel
def _mirror(fine: np.ndarray, head: np.ndarray, tail: np.ndarray, out: np.ndarray) -> None:
    last = len(fine) - 1
    place, direction = (-((len(out) - len(fine)) // 2)) % (2 * last), 1
    if place >= last:
        place, direction = 2 * last - place, -1
    for row in range(len(out)):
        sign = 1 if 0 <= row - (len(out) - len(fine)) // 2 <= last else direction
        for channel in range(fine.shape[1]):
            line = head[channel] + (tail[channel] - head[channel]) * (place / last)
            out[row, channel] = sign * (fine[place, channel] - line)
        place += direction
        direction = -direction if place in (0, last) else direction


@kernel
def _interpolate(
    times: np.ndarray, values: np.ndarray, start: float, stop: float, step: float, out: np.ndarray, first: int
) -> int:
    one, last = np.uint64(1), np.uint64(len(times) - 1)  # unsigned, which spares each index a check for its sign
    after = min(one, last)
    for row in range(len(out)):
        time = start + row * step
        while after < last and times[after] < time:
            after += one
        before = after - min(one, last)
        share = min((time - times[before]) / (times[after] - times[before]), 1.0) if last else 0.0
        for channel in range(len(values)):
            out[row, np.uint64(first + channel)] = (
                values[channel, before] * (1 - share) + values[channel, after] * share
            )
    return int(np.searchsorted(times, stop, "right") - np.searchsorted(times, start))
