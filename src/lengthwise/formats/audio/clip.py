"""One utterance, and how to decode it."""

import os
from typing import NamedTuple

import numpy as np

from lengthwise.base import limits
from lengthwise.base.aliases import Foreign, Json
from lengthwise.base.checks import optional
from lengthwise.formats.audio import mp3
from lengthwise.formats.faults import Ambiguous

SUFFIXES = tuple(f".{name}" for name in "wav flac mp3 ogg opus sph oga aif aiff au caf w64 nist".split())  # noqa: SIM905
UNREADABLE = (".m4a", ".aac", ".wma", ".webm", ".mp4", ".amr")  # audio too, so they are errors and not ignored
_BLOCK_VALUES = 1 << 22
_OVERRUN = 0.5  # seconds by which a segment may end after its recording, as in Kaldi
_CODEC_SLACK = 0.06  # seconds by which an encoder may lengthen a clip


class Clip(NamedTuple):
    path: str
    fields: dict[str, Json]  # "id", and any of "text", "label", "speaker" and others
    where: str  # its line in a manifest, or its path
    start: float = 0.0  # seconds
    end: float | None = None
    # As its manifest says, and as text if that may count from 0 or 1. A mono file may be that channel on its own.
    channel: int | str | None = None


def decode(clip: Clip, channel: int | None, rate: int | None) -> tuple[np.ndarray, int]:
    """Mono float32 samples, at `rate` if that is given, and the file's own rate."""
    soundfile = optional("soundfile", "audio")
    place = clip.path if clip.where == clip.path else f"{clip.where}: {clip.path}"
    try:
        unstated = mp3.without_length(clip.path)
        with soundfile.SoundFile(unstated or (os.fsencode(clip.path) if os.name == "posix" else clip.path)) as file:
            samples, own_rate = _read(file, clip, channel, rate, unstated is None), file.samplerate
    except (soundfile.SoundFileError, TypeError, OSError) as error:
        if not os.path.isfile(clip.path):
            raise FileNotFoundError(f"{place}: there is no such file. If the corpus has moved, pass `root`.") from None
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise ValueError(f"{place}: it cannot be decoded ({cause}). Convert it to WAV or FLAC.") from None
    except ValueError as error:
        raise (Ambiguous if isinstance(error, Ambiguous) else ValueError)(f"{place}: {error}") from None
    if rate not in (None, own_rate):
        samples = optional("soxr").resample(samples, own_rate, rate)
    return samples, own_rate


def _channel(count: int, listed: int | str | None) -> int | None:
    if count == 1:
        return None
    if isinstance(listed, str):
        raise Ambiguous(
            f"its channel {listed} may be counted from 0 or from 1. Pass first_channel=0 or first_channel=1 "
            "(--first-channel), or columns={'channel': None} (--column channel=) for the mean."
        )
    return listed


def _read(file: Foreign, clip: Clip, channel: int | None, rate: int | None, stated: bool) -> np.ndarray:
    own_rate = file.samplerate
    channel = _channel(file.channels, clip.channel) if channel is None else channel
    if channel is not None and not 0 <= channel < file.channels:
        raise ValueError(f"it has {file.channels} channel(s), so there is no channel {channel}.")
    first = round(clip.start * own_rate)
    wanted = None if clip.end is None else round(clip.end * own_rate) - first
    most = min(limits.AUDIO_SECONDS * own_rate, limits.ROW_VALUES * own_rate // max(rate or 0, own_rate))
    if first and wanted and abs(file.frames - wanted) <= min(first / 2, _CODEC_SLACK * own_rate):
        raise Ambiguous(
            f"it is as long as its segment from {clip.start:g} s to {clip.end:g} s, so it may be cut already. If so, "
            "pass columns={'start': None} (--column start=). If not, correct the segment's end."
        )
    if first >= max(file.frames, 1):
        raise ValueError(f"its segment starts at {clip.start:g} s, and the audio ends at {file.frames / own_rate:g} s.")
    left = min(file.frames - first, file.frames if wanted is None else wanted)
    too_long = ValueError(f"it lasts over {most // own_rate:,} s, which is the limit. Cut it into shorter files.")
    if stated and left > most:
        raise too_long
    if first:
        file.seek(first)
    blocks, count = [], 0
    mean = np.full(file.channels, 1 / file.channels, np.float32) if channel is None and file.channels > 1 else None
    while count < left:
        block = file.read(min(left - count, _BLOCK_VALUES // file.channels), "float32", always_2d=True)
        if not len(block):
            break
        blocks.append(block[:, channel or 0] if mean is None else block @ mean)
        count += len(block)
        if count > most:
            raise too_long
    if not blocks:
        raise ValueError("it holds no samples.")
    samples = np.ascontiguousarray(blocks[0]) if len(blocks) == 1 else np.concatenate(blocks)
    if wanted is not None and wanted - len(samples) > _OVERRUN * own_rate:
        end = (first + len(samples)) / own_rate
        raise ValueError(f"its segment ends at {clip.end:g} s, and the audio at {end:g} s.")
    if file.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(samples).all():
        raise ValueError("it holds samples that are NaN or infinite.")
    return samples


def seconds(value: object, name: str, where: str) -> float:
    try:
        parts = str(value).replace(",", ".").rsplit(":", 2)  # as in 1:02:03.5
        number = sum(float(part) * 60**at for at, part in enumerate(reversed(parts)))
    except ValueError:
        number = np.nan
    if not 0 <= number < 1e9:
        raise ValueError(f"{where}: {name} is {value!r}, not a number of seconds.")
    return number
