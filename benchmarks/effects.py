"""Each effect alone, the inputs of speech models, and corpora in containers."""

import io
import tarfile
import warnings
from functools import partial

import datasets
import lhotse
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import scipy.signal
import soundfile
import soxr
import torch
import torchaudio
import transformers
from threadpoolctl import threadpool_limits
from torch.nn.utils.rnn import pad_sequence

import lengthwise as lw
from benchmarks import inputs, speech
from benchmarks.harness import drain, race, wanted

RATE, BATCH = 16000, 16


def of_sounds(sounds):
    rows = lw.from_rows([{"audio": each, "text": "SOME WORDS"} for each in sounds], text="text")
    return rows.with_fields({"audio": lw.Field("audio", rate=RATE)})


def in_batches(rows):
    order = inputs.rng().permutation(len(rows)).tolist()
    return ([rows[at] for at in order[start : start + BATCH]] for start in range(0, len(rows), BATCH))


def effects(sounds):
    """An epoch of padded batches from samples in memory, on one core. A peer changes each row, and pads the batch."""
    random, dataset = inputs.rng(), of_sounds(sounds)
    noise = random.standard_normal(2 * max(map(len, sounds)), np.float32)
    room = random.standard_normal(RATE // 2, np.float32) * np.exp(-np.arange(RATE // 2, dtype=np.float32) / 900)

    def with_noise(row):
        part = noise[random.integers(len(noise) - len(row)) :][: len(row)]
        return row + part * np.sqrt(row @ row / (part @ part) / np.float32(30))

    def in_room(convolve):
        def convolved(row):
            wet = np.asarray(convolve(row, room))[: len(row)]
            return wet * np.sqrt(row @ row / (wet @ wet))

        return convolved

    def with_torch(function):
        return lambda *rows: function(*map(torch.from_numpy, rows)).numpy()

    def epoch(change):
        return lambda: drain(
            pad_sequence([torch.from_numpy(change(row)) for row in rows], True) for rows in in_batches(sounds)
        )

    through_fft = with_torch(torchaudio.functional.fftconvolve)
    faster = with_torch(torchaudio.transforms.Resample(11, 10))
    cases = {
        "Speed": (lw.Speed(1.1), {"soxr": lambda row: soxr.resample(row, 11, 10), "torchaudio": faster}),
        "Noise": (lw.Noise(of_sounds([noise])), {"NumPy by hand": with_noise}),
        "Reverb": (
            lw.Reverb(of_sounds([room])),
            {"SciPy": in_room(scipy.signal.oaconvolve), "torchaudio": in_room(through_fft)},
        ),
        "Gain": (lw.Gain(), {"NumPy by hand": lambda row: row * np.float32(random.uniform(0.5, 2))}),
        "Crop": (lw.Crop(0.2), {"NumPy by hand": lambda row: row[random.integers(len(row) - 3199) :][:3200]}),
        "A function": (np.negative, {"NumPy by hand": np.negative}),
    }
    for name, (effect, peers) in cases.items():
        changed = dataset.apply("audio", effect)
        loader = lw.Loader(changed, lw.Padded("audio"), batch_size=BATCH, output="torch", threads=0)
        with threadpool_limits(1):
            race(name, partial(drain, loader), {peer: epoch(each) for peer, each in peers.items()}, per=len(loader))


def model_inputs(sounds):
    dataset = of_sounds(sounds)
    for name, model in {"Whisper": "openai/whisper-tiny", "wav2vec2": "facebook/wav2vec2-base-960h"}.items():
        processor = transformers.AutoProcessor.from_pretrained(model)
        padding = "max_length" if name == "Whisper" else True
        extract = partial(processor.feature_extractor, sampling_rate=RATE, padding=padding, return_tensors="pt")
        loader = lw.Loader(dataset, lw.AudioInputs(processor), batch_size=BATCH, output="torch")
        peers = {"the processor": lambda extract=extract: drain(map(extract, in_batches(sounds)))}
        race(f"AudioInputs, {name}", partial(drain, loader), peers, per=len(loader))


def containers(count, folder):
    """Each peer also decodes every clip once, which is how we find true lengths and damage. It writes nothing."""
    cuts = speech.corpus(folder / "clips", count, 4)
    cuts.to_file(folder / "cuts.jsonl.gz")
    files = sorted((folder / "clips").iterdir())
    with tarfile.open(folder / "clips.tar", "w") as archive:
        for file in files:
            archive.add(file, file.name)
    clips = [{"bytes": file.read_bytes(), "path": file.name} for file in files if file.suffix == ".flac"]
    pyarrow.parquet.write_table(pa.table({"audio": clips, "text": ["some words"] * count}), folder / "clips.parquet")

    def decoded(data):
        return len(soundfile.read(io.BytesIO(data), dtype="float32")[0])

    def from_tar():
        with tarfile.open(folder / "clips.tar") as archive:
            return [decoded(archive.extractfile(each).read()) for each in archive if each.name.endswith("flac")]

    def from_parquet():
        rows = datasets.Dataset(pyarrow.parquet.read_table(folder / "clips.parquet"))
        return [decoded(row["audio"]["bytes"]) for row in rows]

    def from_cuts():
        return [cut.load_audio().shape for cut in lhotse.load_manifest_lazy(folder / "cuts.jsonl.gz")]

    for file, peers in {
        "clips.tar": {"tarfile and soundfile": from_tar},
        "clips.parquet": {"datasets and soundfile": from_parquet},
        "cuts.jsonl.gz": {"Lhotse": from_cuts},
    }.items():
        race(f"read_audio, {count:,} in {file}", partial(lw.read_audio, folder / file), peers)


def run(scale, folder):
    warnings.simplefilter("ignore")
    seconds = {0.1: 0.7, 1: 4, 10: 19}[scale]  # Here it is the rows that grow.
    sound = inputs.voice(1.5 * seconds)
    sounds = [sound[: int(RATE * seconds * share)].copy() for share in inputs.rng().uniform(0.5, 1.5, 160)]
    effects(sounds)
    if wanted("AudioInputs, Whisper; AudioInputs, wav2vec2"):
        model_inputs(sounds)
    if wanted("read_audio"):
        containers(int(300 * scale), folder)
