"""Decode the whole of an MP3 that does not state its length.

libsndfile guesses that length from the file's size and its first frame, and stops there, which at a variable bit rate
can be a fraction of the audio. Told a far larger size, it decodes until the data ends.
"""

import io
import os

_BIT_RATE_RANGE = 41  # from 8 to 320 kbit/s


class _Overstated(io.BytesIO):
    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return super().seek(super().seek(0, os.SEEK_END) * _BIT_RATE_RANGE + offset)
        return super().seek(offset, whence)

    def readinto(self, out: memoryview) -> int:  # type: ignore[override]
        if self.tell() <= len(self.getbuffer()):
            return super().readinto(out)
        out[:] = bytes(len(out))  # the decoder looks for a tag at what it takes to be the end
        self.seek(len(out), os.SEEK_CUR)
        return len(out)


def without_length(path: str) -> io.BytesIO | None:
    """What to decode in place of `path`, if that is such an MP3."""
    if not path.lower().endswith(".mp3"):
        return None
    with open(path, "rb") as file:
        tag = file.read(10)
        file.seek(10 + sum(byte << 7 * at for at, byte in enumerate(tag[:5:-1])) if tag.startswith(b"ID3") else 0)
        head = file.read(64)
        if b"Xing" in head or b"Info" in head or head.startswith((b"RIFF", b"fLaC", b"OggS")):
            return None
        return _Overstated(head + file.read())
