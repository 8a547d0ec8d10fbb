"""Make every NumPy array end where a page begins that may not be touched.

Numba checks no copy between raw addresses. With this, one that runs past its source or its target ends the process.
"""

import ctypes
import mmap
from ctypes import c_int64, c_void_p

import numba
import numpy as np

from lengthwise.base.compiler import copy_bytes, pointer

PAGE, HEAD = mmap.PAGESIZE, 16  # The size of an array is kept just before it.
FLAGS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
SET_HANDLER = 304  # The place of PyDataMem_SetHandler in NumPy's C API.


def from_libc(name, arguments):
    return ctypes.CFUNCTYPE(c_int64, *[c_int64] * arguments)(
        ctypes.cast(getattr(ctypes.CDLL(None), name), c_void_p).value
    )


map_pages, unmap_pages, protect = from_libc("mmap", 6), from_libc("munmap", 2), from_libc("mprotect", 3)


@numba.njit
def room_for(size):
    return (size + HEAD + PAGE - 1) // PAGE * PAGE


@numba.njit
def size_of(address):
    return numba.carray(pointer(address - HEAD), 1, np.int64)


@numba.cfunc("i8(i8, i8)")
def malloc(_, size):
    end = map_pages(0, room_for(size) + PAGE, mmap.PROT_READ | mmap.PROT_WRITE, FLAGS, -1, 0) + room_for(size)
    protect(end, PAGE, 0)
    size_of(end - size)[0] = size
    return end - size


@numba.cfunc("void(i8, i8, i8)")
def free(_, address, __):
    if address:
        size = size_of(address)[0]
        unmap_pages(address + size - room_for(size), room_for(size) + PAGE)


@numba.cfunc("i8(i8, i8, i8)")
def calloc(context, count, size):
    return malloc(context, count * size)


@numba.cfunc("i8(i8, i8, i8)")
def realloc(context, address, size):
    moved = malloc(context, size)
    if address:
        copy_bytes(moved, address, min(size, size_of(address)[0]))
        free(context, address, 0)
    return moved


class Handler(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("functions", c_void_p * 5))


HANDLER = Handler(b"fence", 1, (None, malloc.address, calloc.address, realloc.address, free.address))
NAME = b"mem_handler"


def put_up():
    """For the arrays that this thread makes from now on."""
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
        ("PyCapsule_New", ctypes.pythonapi)
    )
    content = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_void_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = ctypes.cast(content(np._core._multiarray_umath._ARRAY_API, None), ctypes.POINTER(c_void_p))
    ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(table[SET_HANDLER])(
        new_capsule(ctypes.addressof(HANDLER), NAME, None)
    )
