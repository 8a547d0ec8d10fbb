"""Does the order harm the model? A character GRU, trained on each order over four seeds, on one core each."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, product
from time import perf_counter

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import nn

import lengthwise as lw
from benchmarks.harness import figure, real_data, wanted
from lengthwise.base.checks import cores

SEEDS = 4
CORPORA = {"villes": ("villes/villes.txt", 128, 5), "multi30k": ("multi30k/train.en.gz", 64, 2)}  # rows, epochs
SHUFFLE, USUAL, DEFAULT, FOUR = "shuffled", "by length, mean loss", "default", "default, 4 batches a step"
LONGER = {"default, 1.2x the steps": 1.2, "default, 1.4x the steps": 1.4}


def loader_for(way, train, rows, seed):
    options = {"seed": seed, "output": "torch"}
    if way in (SHUFFLE, USUAL):
        return lw.Loader(
            train, lw.NextToken(), batch_size=rows, order="shuffle" if way == SHUFFLE else "length", **options
        )
    # The least budget that needs no more steps an epoch than the shuffle.
    batches, budget = -(-len(train) // rows) * (4 if way == FOUR else 1), int(train.lengths().max()) + 1
    while len(loader := lw.Loader(train, lw.NextToken(), max_tokens=budget, **options)) > batches:
        budget += budget // 200 + 1
    return loader


def trial(path, rows, epochs, way, seed):
    """The validation loss, the seconds of training, and the padding."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    data = lw.read_text(path)
    train, val = data.select(np.unique(data.codes("text"), return_index=True)[1]).split(0.9, seed=0)
    loader, ids = loader_for(way, train, rows, seed), len(data.vocab())
    embed, gru, head = nn.Embedding(ids, 32), nn.GRU(32, 96, batch_first=True), nn.Linear(96, ids)
    steps, parts = round(-(-len(train) // rows) * epochs * LONGER.get(way, 1)), 4 if way == FOUR else 1
    optimizer = torch.optim.AdamW(nn.ModuleList([embed, gru, head]).parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)

    def loss(batch, reduction):
        logits = head(gru(embed(batch["inputs"]))[0])
        return F.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten(), reduction=reduction)

    batches, targets = loader.endless(), loader.targets_per_batch * parts
    start = perf_counter()
    for _ in range(steps):
        optimizer.zero_grad()
        for batch in islice(batches, parts):
            (loss(batch, "mean") if way in (SHUFFLE, USUAL) else loss(batch, "sum") / targets).backward()
        optimizer.step()
        schedule.step()
    seconds = perf_counter() - start
    with torch.no_grad():
        total = sum(
            loss(batch, "sum").item() for batch in lw.Loader(val, lw.NextToken(), max_tokens=8192, output="torch")
        )
    return total / (val.lengths() + 1).sum(), seconds, loader.report().padding


def run(scale, folder):
    ways = [SHUFFLE, USUAL, DEFAULT, FOUR, *LONGER]
    picture = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (name, (file, rows, epochs)) in zip(picture.subplots(1, 2), CORPORA.items()):
        if not wanted(name) or not (path := real_data(file)):
            continue
        with ProcessPoolExecutor(cores(), multiprocessing.get_context("fork")) as pool:
            runs = [pool.submit(trial, path, rows, epochs, way, seed) for way, seed in product(ways, range(SEEDS))]
        results = np.array([each.result() for each in runs]).reshape(len(ways), SEEDS, 3)
        means, errors = dict(zip(ways, results.mean(axis=1))), results[:, :, 0].std(axis=1, ddof=1) / SEEDS**0.5
        for (way, (loss, seconds, padding)), error in zip(means.items(), errors):
            print(f"{name}, {way}: loss {loss:.4f} +- {error:.4f}, {seconds:.1f} s, padding {padding:.1%}")
            axes.errorbar(seconds, loss, error, fmt="s" if way in (SHUFFLE, USUAL) else "o", label=way)
        goal, time = means[SHUFFLE][:2]
        figure(f"{name}, default minus shuffle", means[DEFAULT][0] - goal, at_most=0.015, form=".4f")
        figure(f"{name}, 4 batches a step minus shuffle", means[FOUR][0] - goal, at_most=0.005, form=".4f")
        sooner = max((time / means[way][1] for way in ways[2:] if means[way][0] <= goal), default=0)
        figure(f"{name}, times sooner at the shuffle's loss", sooner, at_least=1.5, form=".2f")
        axes.axhline(goal, color="C0", linewidth=0.8, linestyle=":")
        axes.set(title=name, xlabel="seconds of training", ylabel="validation loss", xlim=(0, None))
    if path := os.environ.get("LENGTHWISE_PLOT"):
        picture.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
        picture.savefig(path, dpi=110)
