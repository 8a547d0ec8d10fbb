"""Compile kernels, and give them the few machine operations that Numba lacks."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

Kernel = Callable[..., Any]


def kernel(function: Kernel, **options: Any) -> Kernel:
    """Compile on first call, without the GIL, and keep the result on disk where that is possible.

    The disk cache misses edits to a callee in another file, so a kernel calls only kernels of its own file.
    """
    try:
        return numba.njit(function, nogil=True, cache=True, error_model="numpy", **options)
    except RuntimeError:  # a read-only install with no cache folder
        return numba.njit(function, nogil=True, error_model="numpy", **options)


def float_kernel(function: Kernel) -> Kernel:
    """A kernel whose sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""
    return kernel(function, fastmath={"reassoc", "contract"})


def inline(function: Kernel) -> Kernel:
    """A helper that is compiled into each kernel that calls it."""
    return numba.njit(function, error_model="numpy", forceinline=True, no_cpython_wrapper=True)


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    """An integer address as a pointer, for `numba.carray`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), build


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    """C's memcpy between two addresses."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, to, start, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@intrinsic(prefer_literal=True)
def copy_lines(_: Any, target: Any, source: Any, lines: Any, streaming: Any) -> Any:
    """Copy 64-byte lines with vector moves. If `streaming`, they bypass the cache, and `target` must be aligned."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = ir.VectorType(ir.IntType(64), 8).as_pointer()
        to, start = (builder.inttoptr(address, line) for address in args[:2])
        with cgutils.for_range(builder, args[2]) as loop:
            value = builder.load(builder.gep(start, [loop.index]), align=1)
            store = builder.store(value, builder.gep(to, [loop.index]), align=64 if streaming.literal_value else 1)
            if streaming.literal_value:
                store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        if streaming.literal_value:
            builder.fence("seq_cst")

    return types.void(types.int64, types.int64, types.int64, streaming), build


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start to load a cache line. Any address is safe."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), number(0), number(3), number(1)])

    return types.void(types.int64), build


@intrinsic
def from_half(_: Any, bits: Any) -> Any:
    """The float32 of a float16's bits. Only a processor with the feature "f16c" is known to convert them."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(builder.bitcast(args[0], ir.HalfType()), ir.FloatType())

    return types.float32(types.uint16), build


@intrinsic
def to_half(_: Any, value: Any) -> Any:
    """The bits of the nearest float16, on the same processors."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fptrunc(args[0], ir.HalfType()), ir.IntType(16))

    return types.uint16(types.float32), build


@cache
def has_feature(name: str) -> bool:
    """Whether kernels are compiled for a processor with this LLVM feature."""
    return f"+{name}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


@intrinsic
def count_ones(_: Any, bits: Any) -> Any:
    """The number of set bits in a uint64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), build
