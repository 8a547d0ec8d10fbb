"""Find a clip in its recording, and decode it once to learn its true length and that it is sound."""

import os
import re
import struct
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lengthwise.base import limits
from lengthwise.data.audio import ffmpeg, mp3, pieces, sndfile
from lengthwise.data.audio.pieces import PIECE
from lengthwise.formats import files
from lengthwise.formats.audio.clip import Clip
from lengthwise.formats.faults import Ambiguous

_OVERRUN = 0.5  # seconds by which a segment may end after its recording, as in Kaldi
_CODEC_SLACK = 0.06  # seconds by which an encoder may lengthen a clip
_MP3_SLACK = 3  # Encoders disagree by so many frames on what a header's count includes.
_SHORT = 1 << 22  # Samples.
_UNKNOWN = 1 << 60  # A header that states more frames than this states none.
_STREAMED = 0x7FF00000  # A program that writes WAV to a pipe states 0 bytes, or at least so many.
_HEADER_BYTES = 44  # Some programs count these among the samples of a WAV.
_MPEG, _OGG, _OPUS, _FLOATS = 0x23, 0x20, 0x64, (6, 7)  # These are libsndfile's codes.


class Decoded(NamedTuple):
    piece: np.ndarray
    samples: np.ndarray  # At the recording's own rate.
    recording: np.ndarray


class _Header(NamedTuple):
    rate: int
    channels: int
    frames: int
    codec: int
    slack: int  # The stated frames may be so many too many.
    places: mp3.Frames | ffmpeg.Frames | None = None
    format: int = 0


def decode(clips: list[Clip], channel: int | None, rate: int | None) -> list[Decoded | Exception]:
    """Each clip, or what is wrong with it. `rate` is the one that they will be brought to, if that is not their own.

    Each stage takes all clips at once, since a call for each would cost more than decoding a short one.
    """
    faults: dict[int, Exception] = {}

    def each[Found](stage: Callable[[int], Found], numbers: Iterable[int]) -> dict[int, Found]:
        found = {}
        for number in numbers:
            try:
                found[number] = stage(number)
            except (ValueError, OSError) as error:
                faults[number] = _placed(error, clips[number])
        return found

    data = each(lambda at: _bytes_of(clips[at]), range(len(clips)))
    plain = [at for at in data if not clips[at].is_shared]
    answers = dict(zip(plain, _answers([data[at] for at in plain])))
    headers = each(lambda at: _header(data[at], answers[at]) if at in answers else _header_of_shared(clips[at]), data)
    cut = each(lambda at: _piece(clips[at], headers[at], channel, rate or headers[at].rate), headers)
    # Room for long clips, or for what damaged headers state, is made one at a time. FFmpeg raises for a bad one.
    together = [at for at in cut if headers[at].codec != pieces.FFMPEG and cut[at]["frames"] <= _SHORT]
    sounds, jobs = pieces.decoded(np.array([cut[at] for at in together], PIECE), [data[at] for at in together])
    done = dict(zip(together, zip(sounds, jobs["error"].tolist())))

    def finished(at: int) -> Decoded:
        clip, header, piece = clips[at], headers[at], cut[at]
        if at not in done:
            (samples,), (job,) = pieces.decoded(piece[None], [data[at]])
            done[at] = samples, int(job["error"])
        samples, error = done[at]
        _check_samples(clip, header, int(piece["frames"]), samples, error, rate or header.rate)
        piece["frames"] = piece["length"] = len(samples)
        if rate not in (None, header.rate):
            piece["length"] = max(pieces.resampled_length(len(samples), header.rate, rate), 1)
        piece["offset"], piece["size"] = clip.member or (0, len(data[at]))
        return Decoded(piece, samples, data[at])

    good = each(finished, cut)
    return [good[at] if at in good else faults[at] for at in range(len(clips))]


def _placed(error: Exception, clip: Clip) -> Exception:
    place = clip.where if clip.path in clip.where or clip.data is not None else f"{clip.where}: {clip.path}"
    if not isinstance(error, OSError):
        return (Ambiguous if isinstance(error, Ambiguous) else ValueError)(f"{place}: {error}")
    if not os.path.isfile(clip.path):
        return FileNotFoundError(f"{place}: there is no such file. If the corpus has moved, pass `root`.")
    return ValueError(f"{place}: it cannot be read ({error.strerror}).")


def _bytes_of(clip: Clip) -> np.ndarray:
    if clip.data is not None:
        return np.frombuffer(clip.data, np.uint8)
    if not os.path.isfile(clip.path):  # Opening a pipe would wait for ever.
        raise FileNotFoundError
    data = pieces.bytes_in(clip.path, *clip.member or ())
    if clip.member and len(data) < clip.member[1]:
        raise ValueError("the archive is cut short in the middle of it.")
    return data


def _header_of_shared(clip: Clip) -> _Header:
    """Finding the frames of a recording reads all of it, which must not happen for each of its segments."""
    return _cached_header(clip.path, clip.member, files.stamp(clip.path))


@lru_cache(maxsize=4096)
def _cached_header(path: str, member: tuple[int, int] | None, stamp: object) -> _Header:
    data = pieces.bytes_in(path, *member or ())
    return _header(data, _answers([data])[0])


def _answers(recordings: list[np.ndarray]) -> list[tuple[int, ...]]:
    """What libsndfile says of each: its error, rate, channels, frames and format."""
    shown = [data[:0] if ffmpeg.format_of(data) else data for data in recordings]
    _, jobs = pieces.decoded(np.zeros(len(shown), PIECE), shown)
    return jobs[["error", "rate", "channels", "frames", "format"]].tolist()


def _header(data: np.ndarray, answer: tuple[int, ...]) -> _Header:
    error, rate, channels, frames, format = answer
    if error and ffmpeg.format_of(data):
        found = ffmpeg.frames_of(data)
        return _Header(found.rate, found.channels, found.samples, pieces.FFMPEG, 0, found)
    if error:
        raise ValueError(f"it cannot be decoded ({sndfile.error_text(error)}). Convert it to WAV or FLAC.")
    if format >> 16 != _MPEG:
        _check_whole(data, frames, format)
        codec = pieces.OPUS if format & 0xFFFF == _OPUS else pieces.SEEKING
        return _Header(rate, channels, frames, codec, frames if frames > _UNKNOWN else 0, None, format)
    places = mp3.frames_of(data)
    if places is None:
        return _Header(rate, channels, 1 << 62, pieces.MP3_WITHOUT_LENGTH, 1 << 62)
    slack, counted = _MP3_SLACK * places.samples_each, places.total * places.samples_each
    if places.states_length and frames > counted - 2 * slack:  # Else more was joined on after it was encoded.
        return _Header(rate, channels, frames, pieces.MP3, slack, places)
    return _Header(rate, channels, counted, pieces.MP3_WITHOUT_LENGTH, counted, places)


def _check_whole(data: np.ndarray, frames: int, format: int) -> None:
    """libsndfile gives what there is of a file that ends early, and says nothing."""
    head, is_cut = bytes(data[:4096]), False
    if head.startswith((b"RIFF", b"FORM")):
        at, chunk = 12, struct.Struct("<4sI" if head.startswith(b"RIFF") else ">4sI")
        while at + 8 <= len(data) and (found := chunk.unpack_from(data.data, at))[0] not in (b"data", b"SSND"):
            at += 8 + found[1] + found[1] % 2
        is_cut = at + 8 <= len(data) and len(data) - at - 8 + _HEADER_BYTES < found[1] < _STREAMED
    elif head.startswith(b"NIST") and (stated := re.search(rb"sample_count -i (\d+)", head)):
        is_cut = frames < int(stated[1]) != 2 * frames  # Some count the samples of both channels.
    elif format >> 16 == _OGG:
        tail = bytes(data[-(1 << 16) - 512 :])
        page = tail[tail.rfind(b"OggS\0") :]
        is_cut = len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    if is_cut:
        raise ValueError("it is cut short: it ends before its header says that it does.")


def _channel(count: int, listed: int | str | None) -> int | None:
    if count == 1:
        return None
    if isinstance(listed, str):
        raise Ambiguous(
            f"its channel {listed} may be counted from 0 or from 1. Pass first_channel=0 or first_channel=1 "
            "(--first-channel), or columns={'channel': None} (--column channel=) for the mean."
        )
    return listed


def _span(clip: Clip, header: _Header) -> tuple[int, int | None]:
    """The clip's first sample, and how many it has."""
    scale = 1 if clip.in_samples else header.rate
    first = round(clip.start * scale)
    return first, None if clip.end is None else round(clip.end * scale) - first


def _most_frames(header: _Header, rate: int) -> int:
    return min(limits.AUDIO_SECONDS * header.rate, limits.ROW_VALUES * header.rate // max(rate, header.rate))


def _too_long(header: _Header, rate: int) -> ValueError:
    seconds = _most_frames(header, rate) // header.rate
    return ValueError(f"it lasts over {seconds:,} s, which is the limit. Cut it into shorter files.")


def _piece(clip: Clip, header: _Header, channel: int | None, rate: int) -> np.ndarray:
    channel = _channel(header.channels, clip.channel) if channel is None else channel
    if channel is not None and not 0 <= channel < header.channels:
        raise ValueError(f"it has {header.channels} channel(s), so there is no channel {channel}.")
    first, wanted = _span(clip, header)
    start, end = first / header.rate, (first + (wanted or 0)) / header.rate
    if first and wanted and abs(header.frames - wanted) <= min(first / 2, _CODEC_SLACK * header.rate):
        raise Ambiguous(
            f"it is as long as its segment from {start:g} s to {end:g} s, so it may be cut already. If so, "
            "pass columns={'start': None} (--column start=). If not, correct the segment's end."
        )
    if first >= max(header.frames, 1):
        raise ValueError(f"its segment starts at {start:g} s, and the audio ends at {header.frames / header.rate:g} s.")
    left = max(min(header.frames - first, header.frames if wanted is None else wanted), 0)
    if _most_frames(header, rate) < left and header.frames < _UNKNOWN:
        raise _too_long(header, rate)
    piece = np.zeros((), PIECE)
    piece["frames"] = min(left, _most_frames(header, rate) + 1)
    piece["rate"], piece["codec"], piece["channel"] = header.rate, header.codec, -1 if channel is None else channel
    pieces.move_start(piece, first, header.places)
    if isinstance(header.places, mp3.Frames):
        piece["head"] = header.places.places[0]
    return piece


def _check_samples(clip: Clip, header: _Header, frames: int, samples: np.ndarray, error: int, rate: int) -> None:
    first, wanted = _span(clip, header)
    if len(samples) > _most_frames(header, rate):
        raise _too_long(header, rate)
    if error or len(samples) < frames - header.slack:
        cause = f" ({sndfile.error_text(error)})" if error else ""
        end, stated = (first + len(samples)) / header.rate, header.frames / header.rate
        raise ValueError(f"it is cut short or damaged: it can be decoded up to {end:g} s of {stated:g} s{cause}.")
    if not len(samples):
        raise ValueError("it holds no samples.")
    if wanted is not None and wanted - len(samples) > _OVERRUN * header.rate:
        end = (first + len(samples)) / header.rate
        raise ValueError(f"its segment ends at {(first + wanted) / header.rate:g} s, and the audio at {end:g} s.")
    if header.format & 0xFFFF in _FLOATS and not np.isfinite(samples).all():
        raise ValueError("it holds samples that are NaN or infinite.")
