"""Decode files that lie in memory with libsndfile, many in one call and without the GIL.

soundfile would call back into Python for each block of such a file. It also seeks after each read, which makes an MP3
decoder lose its state. So kernels call the library that soundfile has loaded.
"""

from functools import cache

import numpy as np

from lengthwise.base.checks import optional
from lengthwise.base.jit import call_c, callback, carray, copy_bytes, inline, kernel, pointer

# What to decode. The library is told that the file has `stated_size` bytes.
JOB = np.dtype(
    [(name, np.int64) for name in ("address", "size", "stated_size", "position")]
    + [(name, np.int64) for name in ("seek", "skip", "count", "channel", "out")]  # With the channel -1, their mean.
    + [(name, np.int64) for name in ("decoded", "error", "frames", "rate", "channels", "format")]  # The answer.
)
_ADDRESS, _SIZE, _STATED_SIZE, _POSITION = range(4)
_FUNCTIONS = ("sf_open_virtual", "sf_seek", "sf_readf_float", "sf_error", "sf_close")
_OPEN, _SEEK, _READ, _ERROR, _CLOSE = range(5)
_READ_MODE = 0x10
_BLOCK_VALUES = 1 << 14
NOT_OPENED = -1


def decode(jobs: np.ndarray) -> None:
    """Write up to `count` mono samples of each job to the address `out`, and fill in its answer."""
    functions, callbacks, _owner = _library()
    _decode_all(functions, callbacks, jobs)


def error_text(error: int) -> str:
    if error == NOT_OPENED:
        return "its format is not recognised, or its header is damaged"
    soundfile = optional("soundfile", "audio")
    return soundfile._ffi.string(soundfile._snd.sf_error_number(error)).decode().rstrip(".")


@cache
def _library() -> tuple[np.ndarray, np.ndarray, object]:
    """The addresses of its functions and of our callbacks, and what keeps the latter alive."""
    soundfile = optional("soundfile", "audio")
    functions = [int(soundfile._ffi.cast("intptr_t", getattr(soundfile._snd, name))) for name in _FUNCTIONS]
    length, seek, read, tell = compiled = [callback(each) for each in (_length, _seek, _read, _tell)]
    return np.array(functions), np.array([length.address, seek.address, read.address, 0, tell.address]), compiled


def _length(job: int) -> int:
    return carray(pointer(job), 4, np.int64)[_STATED_SIZE]


def _tell(job: int) -> int:
    return carray(pointer(job), 4, np.int64)[_POSITION]


def _seek(offset: int, whence: int, job: int) -> int:
    file = carray(pointer(job), 4, np.int64)
    whence &= 3  # It is a C int, so the rest of its register holds anything.
    origin = 0 if whence == 0 else file[_POSITION] if whence == 1 else file[_STATED_SIZE]
    if not 0 <= origin + offset < 1 << 60:
        return -1
    file[_POSITION] = origin + offset
    return file[_POSITION]


def _read(target: int, count: int, job: int) -> int:
    file = carray(pointer(job), 4, np.int64)
    position, real_size = file[_POSITION], file[_SIZE]
    count = max(min(count, (real_size if position <= real_size else file[_STATED_SIZE]) - position), 0)
    if position > real_size:  # An MP3 decoder looks for a tag at what it takes to be the end.
        zeros = carray(pointer(target), count, np.uint8)
        for at in range(count):
            zeros[at] = 0
    else:
        copy_bytes(target, file[_ADDRESS] + position, count)
    file[_POSITION] += count
    return count


@kernel
def _decode_all(functions: np.ndarray, callbacks: np.ndarray, jobs: np.ndarray) -> None:
    info = np.empty(8, np.int32)  # SF_INFO: the frames as int64, and then the rate, the channels and the format.
    block = np.empty(_BLOCK_VALUES, np.float32)
    for number in range(len(jobs)):
        job = jobs[number]
        info[:] = 0
        place = np.int64(jobs.ctypes.data) + number * jobs.strides[0]
        file = call_c(functions[_OPEN], np.int64(callbacks.ctypes.data), _READ_MODE, np.int64(info.ctypes.data), place)
        if not file:
            job.error = NOT_OPENED
            continue
        job.frames = info.view(np.int64)[0]
        job.rate, job.channels, job.format = info[2], info[3], info[4]
        if job.channel < job.channels and (not job.seek or call_c(functions[_SEEK], file, job.seek, 0, 0) == job.seek):
            job.decoded = _read_mono(functions, file, job.skip, job.count, job.channel, job.channels, job.out, block)
        job.error = np.int32(call_c(functions[_ERROR], file, 0, 0, 0))
        call_c(functions[_CLOSE], file, 0, 0, 0)


@inline
def _read_mono(
    functions: np.ndarray, file: int, skip: int, count: int, channel: int, channels: int, out: int, block: np.ndarray
) -> int:
    room, scratch = len(block) // channels, np.int64(block.ctypes.data)
    while skip:
        skipped = call_c(functions[_READ], file, scratch, min(skip, room), 0)
        if skipped <= 0:
            return 0
        skip -= skipped
    if channels == 1:
        return max(call_c(functions[_READ], file, out, count, 0), 0)
    done, share = 0, np.float32(1 / channels)
    while done < count:
        got = call_c(functions[_READ], file, scratch, min(count - done, room), 0)
        if got <= 0:
            break
        samples = carray(pointer(out + 4 * done), got, np.float32)
        for at in range(got):
            if channel >= 0:
                samples[at] = block[at * channels + channel]
                continue
            total = np.float32(0)
            for each in range(channels):
                total += block[at * channels + each]
            samples[at] = total * share
        done += got
        if np.int32(call_c(functions[_ERROR], file, 0, 0, 0)):  # The next read would clear it.
            break
    return done
