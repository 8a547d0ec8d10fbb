"""A record is its length (8 bytes), that length's CRC (4), its data, and the data's CRC (4)."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from lengthwise.base.compiler import Intrinsic, has_feature
from lengthwise.base.jit import copy_bytes, inline, kernel

HEADER, FOOTER = 12, 4
MORE, BAD_LENGTH, TOO_LONG, FULL = range(4)  # why `find_records` stopped


def _crc_table() -> np.ndarray:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * np.uint32(0x82F63B78)
    return table


_TABLE = _crc_table()


@intrinsic
def _crc_words(_: object, crc: types.Type, address: types.Type, words: types.Type) -> Intrinsic:
    """Run some 8-byte words through the processor's CRC-32C, if it has one. Gives the CRC and the words done."""

    def build(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        word = ir.IntType(64)
        if not has_feature("sse4.2"):
            return context.make_tuple(builder, signature.return_type, [args[0], word(0)])
        step = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(word, [word, word]), "llvm.x86.sse42.crc32.64.64"
        )
        state, first = cgutils.alloca_once_value(builder, args[0]), builder.inttoptr(args[1], word.as_pointer())
        with cgutils.for_range(builder, args[2]) as loop:
            value = builder.load(builder.gep(first, [loop.index]), align=1)
            builder.store(builder.call(step, [builder.load(state), value]), state)
        return context.make_tuple(builder, signature.return_type, [builder.load(state), args[2]])

    return types.UniTuple(types.int64, 2)(types.int64, types.int64, types.int64), build


@inline
def _masked_crc(data: np.ndarray, start: int, stop: int) -> int:
    crc, words = _crc_words(0xFFFFFFFF, np.int64(data.ctypes.data) + start, (stop - start) >> 3)
    for at in range(start + 8 * words, stop):
        crc = _TABLE[(crc ^ data[at]) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@inline
def _load(data: np.ndarray, at: int) -> np.int64:
    value = np.int64(0)
    for byte in range(4):
        value |= np.int64(data[at + byte]) << 8 * byte
    return value


@inline
def _store(data: np.ndarray, at: int, value: int) -> None:
    for byte in range(4):
        data[at + byte] = value >> 8 * byte & 0xFF


@kernel
def find_records(data: np.ndarray, at: int, limit: int, spans: np.ndarray) -> tuple[int, int, int, int]:
    """Fill `spans` with the start and stop of whole records' data.

    Returns how many, where the next begins, why it stopped, and the bytes that the next needs.
    """
    for count in range(len(spans)):
        if at + HEADER > len(data):
            return count, at, MORE, HEADER
        if _masked_crc(data, at, at + 8) != _load(data, at + 8):
            return count, at, BAD_LENGTH, 0
        size = _load(data, at)
        if size > limit or _load(data, at + 4):
            return count, at, TOO_LONG, 0
        if at + HEADER + size + FOOTER > len(data):
            return count, at, MORE, HEADER + size + FOOTER
        spans[count, 0], spans[count, 1] = at + HEADER, at + HEADER + size
        at += HEADER + size + FOOTER
    return len(spans), at, FULL, 0


@kernel
def intact(data: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Whether the data of each record matches its CRC."""
    good = np.empty(len(spans), np.bool_)
    for record in range(len(spans)):
        good[record] = _masked_crc(data, spans[record, 0], spans[record, 1]) == _load(data, spans[record, 1])
    return good


@kernel
def frame(data: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Write `data[offsets[i] : offsets[i + 1]]` as records."""
    at = 0
    for record in range(len(offsets) - 1):
        size = offsets[record + 1] - offsets[record]
        _store(out, at, size)
        _store(out, at + 4, 0)
        _store(out, at + 8, _masked_crc(out, at, at + 8))
        at += HEADER
        copy_bytes(np.int64(out.ctypes.data) + at, np.int64(data.ctypes.data) + offsets[record], size)
        _store(out, at + size, _masked_crc(out, at, at + size))
        at += size + FOOTER
