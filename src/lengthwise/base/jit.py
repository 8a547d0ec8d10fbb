"""Mark functions as kernels. Numba is imported only when the first one runs, since that is slow.

Until then, a kernel and all that it may call are stand-ins. The first call of one puts the real things in their places
in its module, where Numba looks for them, and where later calls then find them at no cost.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from threading import RLock
from types import CodeType, ModuleType
from typing import Any

Kernel = Callable[..., Any]
_LOCK = RLock()


def _compiler() -> ModuleType:
    return import_module("lengthwise.base.compiler")


class _StandIn:
    def __init__(self, make: Callable[[ModuleType], Any], function: Kernel | None = None) -> None:
        self._make, self._function = make, function
        self._made: Any = None
        self._ready: Any = None  # The same, once all that it calls is in place.

    def real(self) -> Any:
        with _LOCK:
            if self._made is None:
                self._made = self._make(_compiler())
                if self._function is not None:
                    _replace_stand_ins(self._function)
                self._ready = self._made
            return self._made

    def __call__(self, *args: object) -> Any:
        return (self._ready or self.real())(*args)


def _replace_stand_ins(function: Kernel) -> None:
    """Those that a function refers to. Each is replaced last, so that no thread finds a kernel that is not ready."""
    names = function.__globals__
    for name in (*_names_in(function.__code__), function.__name__):
        if isinstance(stand_in := names.get(name), _StandIn):
            names[name] = stand_in.real()


def _names_in(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each)]
    return [*code.co_names, *inner]


def kernel(function: Kernel, fastmath: set[str] | bool = False) -> Kernel:
    """Compile on first call, without the GIL, and keep the result on disk where that is possible.

    The disk cache misses edits to a callee in another file, so a kernel calls only its own file and `compiler.py`.
    """
    return _StandIn(lambda compiler: compiler.kernel(function, fastmath), function)


def float_kernel(function: Kernel) -> Kernel:
    """A kernel whose sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""
    return kernel(function, fastmath={"reassoc", "contract"})


def inline(function: Kernel) -> Kernel:
    """A helper that is compiled into each kernel that calls it."""
    return _StandIn(lambda compiler: compiler.inline(function), function)


def callback(function: Kernel) -> Any:
    """A function of int64s, compiled now for a C library to call."""
    _replace_stand_ins(function)
    return _compiler().callback(function)


def without_dispatch(call: Kernel, *args: object) -> Kernel:
    """A `partial` of a kernel, for the very types of `args` alone. Checking types is half of a short call."""
    if not isinstance(call, partial):
        return call
    compiled = call.func.real() if isinstance(call.func, _StandIn) else call.func
    return _compiler().for_types_of(compiled, call.args, args)


def _operation(name: str) -> Kernel:
    return _StandIn(lambda compiler: getattr(compiler, name))


# `compiler.py` describes these. All but the first are for kernels.
has_feature = _operation("has_feature")
call_c = _operation("call_c")
carray = _operation("carray")
convert = _operation("convert")
copy_bytes = _operation("copy_bytes")
copy_lines = _operation("copy_lines")
count_ones = _operation("count_ones")
pointer = _operation("pointer")
prefetch = _operation("prefetch")
