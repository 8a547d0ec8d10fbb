"""Find the clock of a table, and read it as seconds."""

import re
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import brief, listed
from lengthwise.data import arrays
from lengthwise.formats.faults import Ambiguous

NANOS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1, "min": 60 * 10**9, "h": 3600 * 10**9, "d": 86400 * 10**9}
EPOCH_UNITS = "s", "ms", "us", "ns"
_UNITS = {
    "ms": "ms msec millis millisecond milliseconds",
    "us": "us µs μs usec micros microsecond microseconds",
    "ns": "ns nsec nanos nanosecond nanoseconds",
    "s": "s sec secs second seconds",
    "min": "min mins minute minutes",
    "h": "h hr hrs hour hours",
    "d": "d day days",
}
_CLOCK_WORDS = {"time", "timestamp", "timestamps", "datetime", "date", "epoch", "elapsed", "uptime", "unixtime", "zeit"}
_BARE_CLOCKS = {"t", "ts", "seconds", "sec", "secs", "millis", "ms", "micros", "nanos", "milliseconds", "clock"}
_BARE_CLOCKS |= {"tiempo", "tijd", "tid", "czas", "zaman", "время", "时间", "時間", "시간"}
_LONGEST_STEP = 86400  # seconds
_RATE_LEEWAY = 4.5  # A unit is believed if it gives the rate that was asked for, to within this factor.
_EPOCH_SECONDS = 6e8, 4.2e9  # 1989 to 2103
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_HOURS = ("%H:%M:%S", "%I:%M:%S %p", "%H:%M")
_FORMATS = (*(f"{date} {hour}" for date in _DATES for hour in _HOURS), *_DATES, *_HOURS)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def clock_rank(name: str) -> int:
    """0 if this is not the name of a clock. One that all sensors share ranks above one that each starts anew."""
    words = _words(name)
    known = _CLOCK_WORDS.union(_BARE_CLOCKS, *map(str.split, _UNITS.values()), ("unix", "utc", "stamp"))
    plain = known.issuperset(words)
    if "elapsed" in words:
        return 1
    if _CLOCK_WORDS.intersection(words):
        return 3 if plain else 2
    return int(plain and bool(_BARE_CLOCKS.intersection(words)) and not re.search(r"\d", name))


@lru_cache(maxsize=1024)
def unit_in(name: str) -> str | None:
    words = set(_words(name))
    return next((unit for unit, names in _UNITS.items() if words.intersection(names.split())), None)


def is_epoch(first: float, unit: str) -> bool:
    return _EPOCH_SECONDS[0] <= first * NANOS[unit] / 1e9 <= _EPOCH_SECONDS[1]


def from_numbers(stamps: np.ndarray, unit: str) -> tuple[np.ndarray, int]:
    """Seconds after the first stamp, and that one in nanoseconds."""
    first = stamps[0].item()
    after = (stamps - first).astype(np.float64, copy=False)
    after *= NANOS[unit] / 1e9
    return after, int(first) * NANOS[unit] + round(first % 1 * NANOS[unit])


def only_unit(stamps: np.ndarray, rate: float | None, path: str) -> str:
    """The unit of a clock whose name gives none, where its values leave one."""
    first = stamps[0].item()
    steps = np.abs(np.diff(stamps[:64]))
    steps = np.sort(steps[steps > 0])
    step = float(steps[len(steps) // 2]) if len(steps) else 0.0
    for unit in EPOCH_UNITS:
        seconds = step * NANOS[unit] / 1e9
        if is_epoch(first, unit) and seconds <= _LONGEST_STEP and not (rate and seconds * rate > 1000):
            return unit
    # Fractions are of seconds, unless that would stretch the samples far beyond what `rate` can have meant.
    if step <= 1 and step * (rate or 1) < _RATE_LEEWAY and (step < 1 or not rate):
        return "s"
    for unit in EPOCH_UNITS:
        if rate and 1 / _RATE_LEEWAY < step * NANOS[unit] * rate / 1e9 < _RATE_LEEWAY:
            return unit
    raise Ambiguous(
        f"{path}: its clock starts at {first} and steps by {step:g}, which may be seconds or another unit. Pass "
        f"time_unit (--time-unit), one of {listed(NANOS)}."
    )


def from_text(texts: pa.Array, form: str | None, where: Callable[[int], str]) -> tuple[np.ndarray, int]:
    """As `from_numbers`, for dates and times of day."""
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")) if form is None else ():
        try:
            return from_numbers(arrays.to_numpy(texts.cast(kind).cast(pa.int64())), "ns")
        except pa.ArrowInvalid:
            pass
    texts = pc.replace_substring_regex(texts, "^0 days ", "")  # pandas writes a time span so
    # strptime has no fractions of a second.
    parts = pc.extract_regex(
        texts, r"^(?P<head>.*?)(?:(?P<seconds>:\d\d:\d\d)[.,:](?P<fraction>\d{1,9})\d*(?P<tail>.*))?$"
    )
    whole = pc.binary_join_element_wise(
        *(parts.field(name) for name in ("head", "seconds", "tail")), pa.scalar("", texts.type)
    )
    whole = whole if form else pc.replace_substring_regex(whole, r"(\d)T(\d)", r"\1 \2")
    nanos = arrays.to_numpy(pc.utf8_rpad(parts.field("fraction"), 9, "0").cast(pa.int64()))
    forms = (
        [re.sub(r"[.,:]%f", "", form)] if form else [each for each in _FORMATS if _parse(whole[:1], each)[0].is_valid]
    )
    parsed = [_parse(whole, each) for each in forms]
    readings = [arrays.to_numpy(each.cast(pa.int64())) * 10**9 + nanos for each in parsed if not each.null_count]
    if not readings:
        row = max((arrays.first_true(each.is_null()) for each in parsed), default=0)
        raise ValueError(
            f"{where(row)}: the time {brief(texts[row].as_py())} cannot be read. Fix it, or pass time_format "
            "(--time-format), as in '%d/%m/%Y %H:%M:%S'."
        )
    if any((np.diff(each) != np.diff(readings[0])).any() for each in readings):
        raise Ambiguous(
            f"{where(0)}: {brief(texts[0].as_py())} may have the day or the month first. Pass time_format "
            "(--time-format), as in '%d/%m/%Y %H:%M:%S'."
        )
    if forms[0] in _HOURS:  # past midnight
        readings[0][1:] += np.cumsum(np.diff(readings[0]) < -23 * 3600 * 10**9) * 24 * 3600 * 10**9
    return from_numbers(readings[0], "ns")


def _parse(texts: pa.Array, form: str) -> pa.Array:
    return pc.strptime(texts, form, "s", error_is_null=True)
