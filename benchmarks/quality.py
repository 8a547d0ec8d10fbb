"""Does the order harm the model? A character GRU, trained on each order over four seeds, on one core each."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, product
from operator import itemgetter
from tempfile import mkdtemp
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
# These stream a store that is sorted by a key of its texts. The last makes neighbours as alike as they can be.
SORTED = {"streamed, sorted by length": len, "streamed, sorted by first letter": itemgetter(0), "streamed, sorted": str}
SCHEDULES = 0.8, 1, 1.2, 1.4  # Times the usual steps. The shuffle and the default each get all of them.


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


def streamed(train, key, folder):
    """Ballast makes the store large enough to have its usual number of blocks."""
    train = train.select(np.random.default_rng(0).permutation(len(train)))
    keys = [key(train.vocab().decode(row["text"])) for row in train]
    os.environ["LENGTHWISE_CACHE"] = f"{folder}/cache"
    ballast = np.zeros(1400, np.uint8)
    train.select(np.argsort(keys, kind="stable")).map(lambda row: {"ballast": ballast}, out=f"{folder}/store")
    return lw.load(f"{folder}/store", cache_bytes=15 << 20)


def trial(path, rows, epochs, folder, way, schedule, seed):
    """The validation loss, the seconds of training, and the padding."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    data = lw.read_text(path)
    train, val = data.select(np.unique(data.codes("text"), return_index=True)[1]).split(0.9, seed=0)
    train = streamed(train, SORTED[way], mkdtemp(dir=folder)) if way in SORTED else train
    loader, ids = loader_for(way, train, rows, seed), len(data.vocab())
    embed, gru, head = nn.Embedding(ids, 32), nn.GRU(32, 96, batch_first=True), nn.Linear(96, ids)
    steps, parts = round(-(-len(train) // rows) * epochs * schedule), 4 if way == FOUR else 1
    optimizer = torch.optim.AdamW(nn.ModuleList([embed, gru, head]).parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)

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
        rates.step()
    seconds = perf_counter() - start
    with torch.no_grad():
        total = sum(
            loss(batch, "sum").item() for batch in lw.Loader(val, lw.NextToken(), max_tokens=8192, output="torch")
        )
    return total / (val.lengths() + 1).sum(), seconds, loader.report().padding


def trials(name, jobs, *task):
    """The mean loss and the median time of each job."""
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("fork")) as pool:
        runs = [pool.submit(trial, *task, *job, seed) for seed in range(SEEDS) for job in jobs]
    results = dict(zip(jobs, np.array([each.result() for each in runs]).reshape(SEEDS, -1, 3).swapaxes(0, 1)))
    losses = {job: found[:, 0].mean() for job, found in results.items()}
    times = {job: np.median(found[:, 1]) for job, found in results.items()}
    for job, found in results.items():
        error, padding = found[:, 0].std(ddof=1) / SEEDS**0.5, found[:, 2].mean()
        print(f"{name}, {job}: loss {losses[job]:.4f} +- {error:.4f}, {times[job]:.1f} s, padding {padding:.1%}")
    return losses, times


def run(scale, folder):
    file, rows, epochs = CORPORA["villes"]
    if wanted("sorted stores") and (path := real_data(file)):
        trials("villes", list(product(SORTED, [1])), path, rows, epochs, folder)
    jobs = [*product([SHUFFLE, DEFAULT], SCHEDULES), *product([USUAL, FOUR], [1])]
    picture = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (name, (file, rows, epochs)) in zip(picture.subplots(1, 2), CORPORA.items()):
        if not wanted(name) or not (path := real_data(file)):
            continue
        losses, times = trials(name, jobs, path, rows, epochs, folder)
        for way, most in [(DEFAULT, 0.015), (FOUR, 0.005)]:
            figure(f"{name}, {way} minus shuffle", losses[way, 1] - losses[SHUFFLE, 1], at_most=most, form=".4f")
        for schedule in SCHEDULES[:2]:  # To reach the loss of a longer one, the default may need one longer still.
            goal = losses[SHUFFLE, schedule]
            theirs, ours = (
                min((times[way, each] for each in SCHEDULES if losses[way, each] <= goal), default=np.inf)
                for way in (SHUFFLE, DEFAULT)
            )
            figure(f"{name}, times sooner at the loss of {schedule}x the steps", theirs / ours, None, 1.5, ".2f")
        for way, label in [(SHUFFLE, "shuffled"), (DEFAULT, "lengthwise")]:
            axes.plot(*zip(*((times[way, each], losses[way, each]) for each in SCHEDULES)), "o-", label=label)
        axes.plot(times[USUAL, 1], losses[USUAL, 1], "s", label=USUAL)
        axes.set(title=name, xlabel="seconds of training", ylabel="validation loss", xlim=(0, None))
    if (path := os.environ.get("LENGTHWISE_PLOT")) and axes.has_data():
        picture.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
        picture.savefig(path, dpi=110)
