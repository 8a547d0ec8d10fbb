"""Batches on a CUDA device, beside `DataLoader(pin_memory=True)`."""

from time import perf_counter

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import drain, figure, medians, race
from lengthwise.base.checks import cores


def pad(rows):
    return pad_sequence(rows, batch_first=True)


def epoch(batches, step=None):
    start = perf_counter()
    drain(batches if step is None else map(step, batches))
    torch.cuda.synchronize()
    return perf_counter() - start


def run(scale, folder):
    if not torch.cuda.is_available():
        print("(no CUDA device)")
        return
    store, arrays = inputs.features(inputs.rng().integers(900, 1300, int(1280 * scale)), 80, folder / "speech")
    rows = [torch.from_numpy(each) for each in arrays]
    loader = lw.Loader(store, lw.Padded("audio"), batch_size=32, output="torch", device="cuda")
    counts = [count for count in (0, 2, 4, 8) if count <= cores()]
    theirs = [
        DataLoader(rows, 32, True, collate_fn=pad, num_workers=n, pin_memory=True, persistent_workers=n > 0)
        for n in counts
    ]
    ours, *others = [lambda: (batch["audio"] for batch in loader)] + [
        lambda each=each: (batch.cuda(non_blocking=True) for batch in each) for each in theirs
    ]
    race(
        "A batch on the device",
        lambda: epoch(ours()),
        {"DataLoader": [lambda each=each: epoch(each()) for each in others]},
        {"DataLoader": 2},
        len(loader),
    )

    model = torch.nn.Sequential(torch.nn.Linear(80, 2048), *[torch.nn.Linear(2048, 2048) for _ in range(2)]).cuda()

    def step(audio):
        model(audio).square().mean().backward()

    # Waiting is what an epoch takes beyond the same steps on batches that are on the device already.
    loader.set_epoch(0)
    ready = list(ours())
    ways = [lambda: ready, lambda: loader.set_epoch(0) or ours(), *others]
    unfed, fed, *theirs = medians([lambda way=way: epoch(way(), step) for way in ways])
    figure("Time that the step waits", 1 - unfed / fed, at_most=0.02)
    figure("The same for DataLoader", 1 - unfed / min(theirs))
