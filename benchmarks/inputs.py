"""Seeded inputs of any size."""

import numpy as np
import pyarrow as pa

import lengthwise as lw

LETTERS = np.array(list("eeeeaaaiiinnnssrrlloouuttcdmbvgphfy--é è'zxqjkw"))


def rng():
    return np.random.default_rng(7)


def names(count, mean=2.3):
    """Words of long-tailed lengths, some with accents."""
    lengths = rng().lognormal(mean, 0.45, int(count)).clip(2, 4.5 * np.exp(mean)).astype(int)
    ends = np.cumsum(lengths + 1)
    letters = rng().choice(LETTERS, ends[-1])
    letters[ends - 2], letters[ends - 1], letters[ends - lengths - 1] = "e", "\n", "s"
    return letters.tobytes().decode("utf-32-le").split("\n")[:-1]


def write_lines(path, lines):
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def ragged(lengths, values):
    steps = pa.array(values) if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), steps)


def of_lengths(*columns):
    """A dataset with these lengths, in the columns "a" and "b"."""
    return lw.from_arrow(
        pa.table({name: ragged(each, np.ones(each.sum(), np.uint8)) for name, each in zip("ab", columns)})
    )


def features(lengths, width, out):
    """A store of random features with transcripts and labels, and its rows as arrays in memory."""
    values = rng().random((lengths.sum(), width), np.float32)
    tokens = lengths // 8 + 1
    text = ragged(tokens, rng().integers(3, 30, tokens.sum(), np.uint8))
    table = pa.table({"audio": ragged(lengths, values), "text": text, "label": np.arange(len(lengths)) % 6})
    return lw.from_arrow(table, out=out), np.split(values, np.cumsum(lengths)[:-1])


def voice(seconds, rate=16000, seed=0):
    """A sound that is about as hard to compress as speech."""
    random = np.random.default_rng(seed)
    t = np.arange(int(seconds * rate)) / rate
    pitch = 2 * np.pi * (random.uniform(90, 220) * t + 4 * np.sin(3 * t))
    tone = sum(np.sin(k * pitch) / k for k in (1, 2, 3, 5, 8))
    return (
        0.1 * np.sin(5 * t) ** 2 * (tone + 0.1 * random.standard_normal(len(t))) + 1e-3 * random.standard_normal(len(t))
    ).astype(np.float32)
