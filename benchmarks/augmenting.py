"""Speech that is decoded, augmented and turned into features as it is read."""

import json
import os
import warnings
from functools import partial

import lhotse
import numpy as np
import soundfile
import torch
from lhotse import dataset as theirs
from torch.utils.data import DataLoader

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import drain, figure, medians, race, wanted

CODECS = {"flac": {}, "mp3": {}, "opus": {"format": "OGG", "subtype": "OPUS"}, "wav": {}}
BATCH_SECONDS = 200


def corpus(folder, codec, count, seconds):
    folder.mkdir()
    sound = inputs.voice(1.5 * seconds)
    for number, length in enumerate(inputs.rng().uniform(0.5, 1.5, count) * seconds):
        samples = np.roll(sound, 999 * number)[: int(length * 16000)]
        soundfile.write(folder / f"{number}.{codec}", samples, 16000, **CODECS[codec])
    recordings = lhotse.RecordingSet([lhotse.Recording.from_file(path) for path in sorted(folder.iterdir())])
    said = [lhotse.SupervisionSegment(each.id, each.id, 0, each.duration, text="some words") for each in recordings]
    return lhotse.CutSet.from_manifests(recordings, lhotse.SupervisionSet(said))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def our_loader(speech, noises, threads):
    effects = lw.Speed(0.9, 1.0, 1.1), lw.Noise(noises, snr=(10, 20), p=0.5), lw.LogMel("kaldi")
    options = {"max_seconds": BATCH_SECONDS, "transform": lw.SpecAugment(), "output": "torch", "threads": threads}
    return lw.Loader(speech.apply("audio", *effects), lw.Transducer(), **options)


def lhotse_loader(cuts, noises, workers):
    """Its noises are in memory, it warps no time, and it does not stretch a short cut to the batch's length."""
    mixing = theirs.CutMix(noises, snr=(10, 20), p=0.5, pad_to_longest=False)
    dataset = theirs.K2SpeechRecognitionDataset(
        cut_transforms=[theirs.PerturbSpeed([0.9, 1.1], p=2 / 3), mixing],
        input_strategy=theirs.OnTheFlyFeatures(lhotse.Fbank()),
        input_transforms=[theirs.SpecAugment(time_warp_factor=None, num_frame_masks=2, p=1.0)],
    )
    sampler = theirs.DynamicBucketingSampler(cuts, max_duration=BATCH_SECONDS, num_buckets=4, shuffle=True)
    return DataLoader(dataset, None, sampler=sampler, num_workers=workers, persistent_workers=workers > 0)


def augmented(title, speech, cuts, noises, cores):
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(everywhere)[:cores])
    ours = our_loader(speech, noises[0], 0 if cores == 1 else None)
    peers = [partial(drain, lhotse_loader(cuts, noises[1], n)) for n in ([0] if cores == 1 else [cores, cores + 1])]
    target = {"Lhotse": 3.5} if "flac" in title else None
    seconds = race(f"{title}, {cores} core(s)", partial(drain, ours), {"Lhotse": peers}, target)
    os.sched_setaffinity(0, everywhere)
    if seconds:
        figure("    hours of audio a second on each core", speech.seconds().sum() / 3600 / seconds / cores, form=".2f")


def ways_of_storing(title, source, folder):
    ways = {store: {"store": store} for store in ("encoded", "paths", "samples")}
    for name, options in (ways | {"features": {"features": lw.LogMel(), "dtype": "float16"}}).items():
        stored = lw.read_audio(source, text=lambda _: "some words", out=folder / name, overwrite=True, **options)
        size = size_of(folder / name) / size_of(source)
        figure(f"{title}, {name}: disk over the files", size, 1.05 if name == "encoded" else None, form=".3f")
        loader = lw.Loader(stored, max_seconds=BATCH_SECONDS, threads=0)
        hours = stored.seconds().sum() / 3600 / medians([partial(drain, loader)])[0]
        figure("    hours of audio a second on one core", hours, form=".2f")


def segments(folder, scale):
    seconds = int(1800 * scale)
    soundfile.write(folder / "long.mp3", np.tile(inputs.voice(30), seconds // 30), 16000)
    starts = inputs.rng().permutation(seconds // 5) * 5
    lines = (json.dumps({"audio": "long.mp3", "offset": int(start), "duration": 5}) for start in starts)
    (folder / "long.jsonl").write_text("\n".join(lines))
    peers = {"decoding it once": partial(soundfile.read, folder / "long.mp3", dtype="float32")}
    ours = partial(lw.read_audio, folder / "long.jsonl", store="samples", workers=1)
    race(f"{len(starts)} shuffled segments of one MP3, one core", ours, peers)


def run(scale, folder):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # Lhotse advises this.
    noise_cuts = corpus(folder / "noises", "wav", 8, 20).drop_supervisions()
    noises = lw.read_audio(folder / "noises"), noise_cuts.map(lambda cut: cut.move_to_memory("wav")).to_eager()
    for codec in CODECS:
        for name, count, seconds in [("long", 150 * scale, 12), ("short", 800 * scale, 1.5)]:
            title, source = f"{name.capitalize()} {codec} clips", folder / f"{name}-{codec}"
            if not wanted(f"{title}, 1 core(s); {title}, 2 core(s)"):
                continue
            cuts = corpus(source, codec, int(count), seconds)
            speech = lw.read_audio(source, text=lambda _: "some words", out=folder / f"{name}-{codec}.store")
            for cores in (1, 2) if codec == "flac" else (1,):
                augmented(title, speech, cuts, noises, cores)
            if name == "long":
                ways_of_storing(title, source, folder)
    if wanted("shuffled segments of one MP3"):
        segments(folder, scale)
