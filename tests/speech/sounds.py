import io
import tarfile

import numpy as np
import soundfile

CODECS = {
    "wav": {},
    "flac": {},
    "mp3": {},
    "ogg": {},
    "opus": {"format": "OGG", "subtype": "OPUS"},
    "m4a": ("mp4", "aac"),
    "webm": ("webm", "libopus"),
}


def chirp(seconds, rate=16000, seed=0):
    """No two stretches of it are alike."""
    time = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(seed).normal(0, 0.03, len(time))
    return (0.3 * np.sin(2 * np.pi * (200 + 20 * time) * time) * (1.2 + np.sin(3 * time)) + noise).astype(np.float32)


def encoded(samples, codec="flac", rate=16000, **options):
    file = io.BytesIO()
    if isinstance(CODECS[codec], dict):
        with soundfile.SoundFile(
            file, "w", rate, samples[0].size, **{"format": codec} | CODECS[codec] | options
        ) as out:
            for start in range(0, len(samples), 1 << 16):  # The Vorbis encoder keeps a whole block on its stack.
                out.write(samples[start : start + (1 << 16)])
        return file.getvalue()
    import av

    with av.open(file, "w", CODECS[codec][0]) as container:
        stream = container.add_stream(CODECS[codec][1], rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def tar(members, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in members:
            content = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
