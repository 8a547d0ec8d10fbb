"""Numba's side of `jit.py`: compile kernels, and give them the few machine operations that Numba lacks."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numba
from llvmlite import ir
from numba import carray as carray
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.extending import intrinsic

from lengthwise.base.kernel_cache import KernelCache

Kernel = Callable[..., Any]
Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]  # Its types, and the function that writes its code.


def kernel(function: Kernel, fastmath: set[str] | bool) -> Kernel:
    compiled = numba.njit(function, nogil=True, error_model="numpy", fastmath=fastmath)
    with suppress(RuntimeError):  # A read-only install may have no folder for a cache.
        compiled._cache = KernelCache(function)
    return compiled


def callback(function: Kernel) -> CFunc:
    signature = (types.int64,) * function.__code__.co_argcount, types.int64
    compiled = CFunc(function, signature, locals={}, options={"error_model": "numpy"})
    with suppress(RuntimeError):
        compiled._cache = KernelCache(function)
    compiled.compile()
    return compiled


def inline(function: Kernel) -> Kernel:
    return numba.njit(function, error_model="numpy", forceinline=True, no_cpython_wrapper=True)


def for_types_of(compiled: Any, bound: tuple[object, ...], args: tuple[object, ...]) -> Kernel:
    return partial(compiled.compile(tuple(map(numba.typeof, (*bound, *args)))), *bound)


@cache
def has_feature(name: str) -> bool:
    """Whether kernels are compiled for a processor with this LLVM feature."""
    return f"+{name}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _writing(signature: Signature, write: Callable[..., ir.Value | None]) -> Intrinsic:
    """`write` takes LLVM's builder and the arguments."""

    def generate(context: BaseContext, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]) -> ir.Value | None:
        return write(builder, *args)

    return signature, generate


@intrinsic
def pointer(_: object, address: types.Type) -> Intrinsic:
    """An integer address as a pointer, for `numba.carray`."""
    return _writing(types.voidptr(types.int64), lambda builder, at: builder.inttoptr(at, cgutils.voidptr_t))


@intrinsic
def call_c(_: object, address: types.Type, a: types.Type, b: types.Type, c: types.Type, d: types.Type) -> Intrinsic:
    """Call a C function of up to four integers or pointers. On 64-bit systems, all of those pass in registers."""

    def write(builder: ir.IRBuilder, address: ir.Value, *args: ir.Value) -> ir.Value:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 4)
        return builder.call(builder.inttoptr(address, kind.as_pointer()), args)

    return _writing(types.int64(*[types.int64] * 5), write)


@intrinsic
def count_ones(_: object, bits: types.Type) -> Intrinsic:
    """The number of set bits in a uint64."""
    return _writing(types.int64(types.uint64), ir.IRBuilder.ctpop)


@intrinsic
def copy_bytes(_: object, target: types.Type, source: types.Type, size: types.Type) -> Intrinsic:
    """C's memcpy between two addresses."""

    def write(builder: ir.IRBuilder, target: ir.Value, source: ir.Value, size: ir.Value) -> None:
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in (target, source)]
        cgutils.raw_memcpy(builder, *pointers, size, 1)

    return _writing(types.void(types.int64, types.int64, types.int64), write)


@intrinsic(prefer_literal=True)
def copy_lines(_: object, target: types.Type, source: types.Type, lines: types.Type, bypass: types.Type) -> Intrinsic:
    """Copy 64-byte lines with vector moves. If they `bypass` the cache, `target` must be aligned."""

    def write(builder: ir.IRBuilder, target: ir.Value, source: ir.Value, lines: ir.Value, _: ir.Value) -> None:
        line = ir.VectorType(ir.IntType(64), 8).as_pointer()
        target, source = builder.inttoptr(target, line), builder.inttoptr(source, line)
        with cgutils.for_range(builder, lines) as loop:
            value = builder.load(builder.gep(source, [loop.index]), align=1)
            store = builder.store(value, builder.gep(target, [loop.index]), align=64 if bypass.literal_value else 1)
            if bypass.literal_value:
                store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        if bypass.literal_value:
            builder.fence("seq_cst")

    return _writing(types.void(types.int64, types.int64, types.int64, bypass), write)


@intrinsic
def prefetch(_: object, address: types.Type) -> Intrinsic:
    """Start to load a cache line. Any address is safe."""

    def write(builder: ir.IRBuilder, address: ir.Value) -> None:
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(address, cgutils.voidptr_t), number(0), number(3), number(1)])

    return _writing(types.void(types.int64), write)


@intrinsic
def convert(_: object, value: types.Type, like: types.Array) -> Intrinsic:
    """A value in the type of an array.

    Numba has no float16, so beside a float a uint16 stands for the bits of one. That needs the feature "f16c".
    """
    result = like.dtype

    def generate(context: BaseContext, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]) -> ir.Value:
        if value == types.uint16 and isinstance(result, types.Float):
            return builder.fpext(builder.bitcast(args[0], ir.HalfType()), context.get_value_type(result))
        if result == types.uint16 and isinstance(value, types.Float):
            single = context.cast(builder, args[0], value, types.float32)
            return builder.bitcast(builder.fptrunc(single, ir.HalfType()), ir.IntType(16))
        return context.cast(builder, args[0], value, result)

    return result(value, like), generate
