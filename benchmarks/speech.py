"""Log-mel features, preparing a corpus, and augmented batches."""

import os
import shutil
import warnings
from contextlib import redirect_stderr
from functools import partial

import lhotse
import librosa
import numpy as np
import scipy.fft
import soundfile
import torch
import torchaudio
from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset, SpecAugment
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import drain, race, wanted
from lengthwise.base.checks import cores


def log_mel(scale):
    sound = inputs.voice(12 * scale)
    tensor, mel = torch.from_numpy(sound), torchaudio.transforms.MelSpectrogram(16000, 400, hop_length=160, n_mels=80)
    bank, window = mel.mel_scale.fb.numpy(), mel.spectrogram.window.numpy()

    def with_scipy():
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, 200, "reflect"), 400)[::160]
        spectra = scipy.fft.rfft(frames * window)
        return np.log(np.maximum((spectra.real**2 + spectra.imag**2) @ bank, 1e-10))

    peers = {
        "torch.stft": lambda: mel(tensor).clamp_(1e-10).log_(),
        "SciPy lines": with_scipy,
        "librosa": lambda: np.log(
            librosa.feature.melspectrogram(y=sound, sr=16000, n_fft=400, hop_length=160, n_mels=80) + 1e-10
        ),
    }
    name = f"Log-mel of {12 * scale:g} s, one core"
    with threadpool_limits(1):
        race(name, partial(lw.LogMel(), sound), peers, {"torch.stft": 3, "SciPy lines": 1.4})
        kaldi = {"torchaudio": lambda: torchaudio.compliance.kaldi.fbank(tensor[None], num_mel_bins=80)}
        race(f"{name}, Kaldi style", partial(lw.LogMel("kaldi"), sound), kaldi)


def corpus(folder, count, seconds):
    folder.mkdir()
    lengths = inputs.rng().uniform(0.5, 1.5, count) * seconds
    sound = inputs.voice(1.5 * seconds)
    for number, length in enumerate(lengths):
        soundfile.write(folder / f"{number}.flac", np.roll(sound, 999 * number)[: int(length * 16000)], 16000)
        (folder / f"{number}.txt").write_text("some words " * int(length + 1))
    recordings = [lhotse.Recording.from_file(path) for path in sorted(folder.glob("*.flac"))]
    texts = [
        lhotse.SupervisionSegment(each.id, each.id, 0, each.duration, text=(folder / f"{each.id}.txt").read_text())
        for each in recordings
    ]
    return lhotse.CutSet.from_manifests(lhotse.RecordingSet(recordings), lhotse.SupervisionSet(texts))


def lhotse_features(cuts, out, jobs):
    shutil.rmtree(out, ignore_errors=True)
    with open(os.devnull, "w") as quiet, redirect_stderr(quiet):
        return cuts.compute_and_store_features(
            lhotse.Fbank(), out, jobs, storage_type=lhotse.NumpyFilesWriter, progress_bar=False
        ).to_eager()


def run(scale, folder):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # as Lhotse advises
    log_mel(scale)
    for name, count, seconds in [("short", 1000 * scale, 1.5), ("long", 200 * scale, 15)]:
        if not wanted(f"Prepare {name} FLAC clips; SpecAugment batches; in the loader"):
            continue
        cuts = corpus(folder / name, int(count), seconds)
        settings = [
            lambda jobs=jobs, cuts=cuts: lhotse_features(cuts, folder / "theirs", jobs) for jobs in (1, cores())
        ]

        def ours(name=name):
            return lw.read_audio(folder / name, lw.LogMel("kaldi"), out=folder / "ours", overwrite=True)

        race(f"Prepare {len(cuts):,} {name} FLAC clips", ours, {"Lhotse": settings}, {"Lhotse": 2})
    if not wanted("SpecAugment batches; in the loader"):
        return
    loader = lw.Loader(ours(), lw.Transducer(), max_tokens=30_000, transform=lw.SpecAugment(), output="torch")
    cuts = lhotse_features(cuts, folder / "theirs", 1)
    dataset = K2SpeechRecognitionDataset(
        input_transforms=[SpecAugment(time_warp_factor=None, num_frame_masks=2, p=1.0)]
    )
    sampler = DynamicBucketingSampler(
        cuts, max_duration=300, num_buckets=max(min(len(cuts) // 80, 30), 2), shuffle=True
    )
    theirs = [DataLoader(dataset, None, sampler=sampler, num_workers=n, persistent_workers=n > 0) for n in (0, cores())]
    race(
        "SpecAugment batches, an epoch",
        lambda: drain(loader),
        {"Lhotse": [lambda each=each: drain(each) for each in theirs]},
        {"Lhotse": 5},
    )
    samples = lw.read_audio(folder / "long", store="samples", out=folder / "samples")
    loader, plain = (
        lw.Loader(samples, lw.Padded("audio"), max_tokens=4_800_000, transform=t, output="torch")
        for t in (lw.LogMel().on(), None)
    )
    mel = torchaudio.transforms.MelSpectrogram(16000, 400, hop_length=160, n_mels=80)
    torch.set_num_threads(cores())
    race(
        "Log-mel in the loader, an epoch",
        lambda: drain(loader),
        {"torchaudio": lambda: drain(mel(b["audio"]).clamp_(1e-10).log_() for b in plain)},
    )
