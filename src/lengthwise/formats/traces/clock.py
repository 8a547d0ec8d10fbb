"""Find the clock of a table, and read it as seconds."""

import re
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import brief
from lengthwise.data import arrays

NANOS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNITS = {
    "ms": "ms msec millis millisecond milliseconds",
    "us": "us µs μs usec micros microsecond microseconds",
    "ns": "ns nsec nanos nanosecond nanoseconds",
    "s": "s sec secs second seconds",
}
_CLOCK_WORDS = {"time", "timestamp", "timestamps", "datetime", "date", "epoch", "elapsed", "uptime", "unixtime", "zeit"}
_BARE_CLOCKS = {"t", "ts", "seconds", "sec", "secs", "millis", "ms", "micros", "nanos", "milliseconds", "clock"}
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


def from_numbers(stamps: np.ndarray, unit: str | None, rate: float | None, path: str) -> tuple[np.ndarray, int]:
    """Seconds after the first stamp, and that one in nanoseconds."""
    first = stamps[0].item()
    after = (stamps - first).astype(np.float64, copy=False)
    unit = unit or _guess_unit(first, after, rate, path)
    after *= NANOS[unit] / 1e9
    return after, int(first) * NANOS[unit] + round(first % 1 * NANOS[unit])


def _guess_unit(first: float, after: np.ndarray, rate: float | None, path: str) -> str:
    steps = np.abs(np.diff(after[:64]))
    steps = np.sort(steps[steps > 0])
    step = float(steps[len(steps) // 2]) if len(steps) else 0.0
    for unit, nanos in NANOS.items():
        if is_epoch(first, unit) and step * nanos <= 600e9 and not (rate and step * nanos * rate > 1000e9):
            return unit
    if step < 1 or (step == 1 and not rate):
        return "s"
    for unit, nanos in NANOS.items():  # only a unit that gives about the rate asked for is believed
        if rate and 1 / 4.5 < step * nanos * rate / 1e9 < 4.5:
            return unit
    raise ValueError(
        f"{path}: its clock starts at {first} and steps by {step:g}, which does not tell its unit. Pass "
        "time_unit='s', 'ms', 'us' or 'ns' (--time-unit)."
    )


def from_text(texts: pa.Array, form: str | None, where: Callable[[int], str]) -> tuple[np.ndarray, int]:
    """As `from_numbers`, for dates and times of day."""
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")) if form is None else ():
        try:
            return from_numbers(arrays.to_numpy(texts.cast(kind).cast(pa.int64())), "ns", None, "")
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
        raise ValueError(
            f"{where(0)}: {brief(texts[0].as_py())} may have the day or the month first. Pass time_format "
            "(--time-format), as in '%d/%m/%Y %H:%M:%S'."
        )
    if forms[0] in _HOURS:  # past midnight
        readings[0][1:] += np.cumsum(np.diff(readings[0]) < -23 * 3600 * 10**9) * 24 * 3600 * 10**9
    return from_numbers(readings[0], "ns", None, "")


def _parse(texts: pa.Array, form: str) -> pa.Array:
    return pc.strptime(texts, form, "s", error_is_null=True)
