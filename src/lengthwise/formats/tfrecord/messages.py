"""Parse `Example` and `SequenceExample` messages from untrusted bytes.

Every read goes through `_field` or `_varint`, which never pass the end that they are given.
"""

import numpy as np

from lengthwise.base.jit import copy_bytes, inline, kernel

FEATURES, FEATURE_LISTS, EXACT, SCHEMA = 1, 2, 14, 15  # fields of a record; TensorFlow skips the last two, ours
BYTES, FLOATS, INTS = 1, 2, 3  # fields of a Feature
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def varint_value(data: bytes) -> int:
    """Of the bytes of one whole varint, outside a kernel."""
    return sum((byte & 127) << 7 * at for at, byte in enumerate(data))


@inline
def _byte(data: np.ndarray, at: int) -> int:
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@inline
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The value and the place after it; -1 for the place if it is malformed."""
    value = shift = 0
    while at < end and shift < 70:
        byte = _byte(data, at)
        value |= (byte & 127) << shift
        at, shift = at + 1, shift + 7
        if byte < 128:
            return value, at
    return 0, -1


@inline
def _field(data: np.ndarray, at: int, end: int) -> tuple[int, int, int]:
    """The tag of the field at `at`, and the start and stop of its value. The tag is 0 if it is malformed."""
    if at + 2 <= end:  # nearly always a short tag, and often a short length
        tag, size = _byte(data, at), _byte(data, at + 1)
        if tag & 0x87 == _DELIMITED and tag > 7 and size < 128 and at + 2 + size <= end:
            return tag, at + 2, at + 2 + size
    tag, start = _varint(data, at, end)
    if start < 0 or not 7 < tag < 1 << 32:
        return 0, end, end
    wire = tag & 7
    size = -1
    if wire == _FIXED64 or wire == _FIXED32:
        size = 8 if wire == _FIXED64 else 4
    elif wire == _DELIMITED:
        size, start = _varint(data, start, end)
    elif wire == _VARINT:
        size = _varint(data, start, end)[1] - start
    if start < 0 or not 0 <= size <= end - start:
        return 0, end, end
    return tag, start, start + size


@inline
def _is_key(data: np.ndarray, keys: np.ndarray, key: int, section: int, start: int, stop: int) -> bool:
    first = keys[key, 1]
    if keys[key, 0] != section or keys[key, 2] - first != stop - start:
        return False
    differs = 0
    for at in range(stop - start):
        differs |= data[np.uint64(first + at)] ^ data[np.uint64(start + at)]
    return differs == 0


@kernel
def scan(
    data: np.ndarray, spans: np.ndarray, ours: bool, keys: np.ndarray, values: np.ndarray, good: np.ndarray
) -> int:
    """Find the features of each good record, and mark the malformed records.

    `keys` gets the section, start and stop of each name; `values[key, record]`, zeros so far, the span of its
    value. Returns the number of keys, or -1 if there is no room for them.
    """
    count = 0
    slots = np.full(4 * len(keys), -1)  # a hash table over the keys
    for record in range(len(spans)):
        at, end = spans[record, 0], spans[record, 1]
        fine, known, key = good[record], at == end, -1
        while fine and at < end:
            tag, entry, at = _field(data, at, end)
            section, fine = tag >> 3, tag != 0
            known |= ours
            if section != FEATURES and section != FEATURE_LISTS and not (ours and section == EXACT):
                continue
            fine, known = tag & 7 == _DELIMITED, True
            while fine and entry < at:
                tag, part, entry = _field(data, entry, at)
                fine = tag != 0
                if tag != 1 << 3 | _DELIMITED:
                    continue
                name = name_stop = value = value_stop = 0
                while fine and part < entry:
                    tag, start, part = _field(data, part, entry)
                    fine = tag != 0
                    if tag == 1 << 3 | _DELIMITED:
                        name, name_stop = start, part
                    elif tag == 2 << 3 | _DELIMITED:
                        value, value_stop = start, part
                if not fine:
                    break
                key += 1  # most writers keep one order
                if key == count or not _is_key(data, keys, key, section, name, name_stop):
                    slot = np.uint64(section)
                    for place in range(name, name_stop):
                        slot = (slot ^ data[np.uint64(place)]) * np.uint64(0x100000001B3)
                    free = np.int64(slot >> np.uint64(24)) & len(slots) - 1
                    while slots[free] >= 0 and not _is_key(data, keys, slots[free], section, name, name_stop):
                        free = free + 1 & len(slots) - 1
                    if slots[free] < 0:
                        if count == len(keys):
                            return -1
                        keys[count, 0], keys[count, 1], keys[count, 2] = section, name, name_stop
                        slots[free], count = count, count + 1
                    key = slots[free]
                values[key, record, 0], values[key, record, 1] = value, value_stop
        good[record] = fine and known
    return count


@kernel
def frames_of(data: np.ndarray, spans: np.ndarray, counts: np.ndarray, frames: np.ndarray) -> None:
    """Count the features in each FeatureList (-1 if malformed) and, as far as there is room, note their spans."""
    total = 0
    for row in range(len(spans)):
        at, end, first = spans[row, 0], spans[row, 1], total
        tag = 1
        while at < end:
            tag, start, at = _field(data, at, end)
            if tag == 1 << 3 | _DELIMITED:
                if total < len(frames):
                    frames[total, 0], frames[total, 1] = start, at
                total += 1
        counts[row] = total - first if tag else -1


@kernel
def read_features(
    data: np.ndarray, spans: np.ndarray, kinds: np.ndarray, counts: np.ndarray, numbers: np.ndarray, raw: np.ndarray
) -> tuple[int, int]:
    """Note the kind (0 for none, -1 if malformed) and the number of values of each Feature.

    Ints, and the ends of byte strings, go to `numbers`; floats and byte strings go to `raw`. Returns how much
    of each is used. Neither can need more entries than the spans have bytes.
    """
    used = filled = 0
    for row in range(len(spans)):
        at, end, kind, count = spans[row, 0], spans[row, 1], 0, 0
        while at < end and kind >= 0:
            tag, item, at = _field(data, at, end)
            if tag >> 3 > INTS:
                continue
            kind = tag >> 3 if tag & 7 == _DELIMITED and (kind == 0 or kind == tag >> 3) else -1
            while item < at and kind > 0:
                tag, start, item = _field(data, item, at)
                wire, size = tag & 7, item - start
                if tag >> 3 > 1:
                    continue
                if kind == INTS and tag and (wire == _DELIMITED or wire == _VARINT):
                    while 0 <= start < item:
                        numbers[np.uint64(used)], start = _varint(data, start, item)
                        used, count = used + 1, count + 1
                    kind = kind if start >= 0 else -1
                elif (kind == BYTES and wire == _DELIMITED) or (
                    kind == FLOATS and (wire == _DELIMITED or wire == _FIXED32) and not size % 4
                ):
                    if size:
                        raw[filled + size - 1] = data[item - 1]  # so that a run with bounds checks covers the copy
                        copy_bytes(np.int64(raw.ctypes.data) + filled, np.int64(data.ctypes.data) + start, size)
                    filled, count = filled + size, count + (1 if kind == BYTES else size // 4)
                    if kind == BYTES:
                        numbers[used], used = filled, used + 1
                else:
                    kind = -1
        kinds[row], counts[row] = kind, count
    return used, filled
