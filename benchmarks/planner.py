"""How good the plans are, beside Lhotse's, and how fast they are made."""

import warnings
from itertools import combinations

import numpy as np
from lhotse import CutSet, MonoCut
from lhotse.dataset import DynamicBucketingSampler
from transformers.trainer_pt_utils import LengthGroupedSampler

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import drain, figure, python, race, real_data, wanted

BUCKETS = 10, 20, 30, 50, 100
MEMORY = """
import threading, time, lengthwise as lw
from benchmarks.harness import status
def first_batch(path):
    next(iter(lw.Loader(lw.load(path), lw.NextToken("a", bos_id=1, eos_id=2), max_tokens=4096)))
first_batch({warm!r})
seen, job = [status("RssAnon")], threading.Thread(target=first_batch, args=[{path!r}])
start = time.perf_counter()
job.start()
while job.is_alive():
    seen.append(status("RssAnon"))
    time.sleep(0.002)
print(max(seen) - seen[0], time.perf_counter() - start)
"""


def quality(lengths, epochs, budget):
    """Padding, fill, and the pairs of batch mates that meet again; from the batches, not from any report."""
    pairs = [{pair for batch in batches for pair in combinations(sorted(batch), 2)} for batches in epochs]
    padded = sum(len(batch) * lengths[batch].max() for batch in epochs[0])
    return 1 - lengths.sum() / padded, lengths.sum() / budget / len(epochs[0]), len(pairs[0] & pairs[1]) / len(pairs[0])


def lhotse_epochs(lengths, budget, buckets):
    cuts = CutSet.from_cuts(MonoCut(str(row), 0, length / 100, 0) for row, length in enumerate(lengths.tolist()))
    sampler = DynamicBucketingSampler(
        cuts, max_duration=budget / 100, num_buckets=buckets, shuffle=True, buffer_size=len(cuts)
    )
    for epoch in range(2):
        sampler.set_epoch(epoch)
        yield [[int(cut.id) for cut in batch] for batch in sampler]


def against_lhotse(name, lengths, budget, bounds=(None, None, None)):
    if not wanted(f"Lhotse {name}"):
        return
    sampler = lw.BatchSampler(lengths, max_tokens=budget)
    ours = quality(lengths, [list(sampler), list(sampler)], budget)
    with warnings.catch_warnings(action="ignore"):
        tried = {count: quality(lengths, list(lhotse_epochs(lengths, budget, count)), budget) for count in BUCKETS}
    buckets = max(tried, key=lambda count: tried[count][1])  # The fullest batches make the shortest epoch.
    theirs = tried[buckets]
    for what, value, other, bound in zip(["padding", "fill", "mates again"], ours, theirs, bounds):
        figure(
            f"{name}, {what} (Lhotse, {buckets} buckets: {other:.1%})",
            value,
            **{"at_least" if what == "fill" else "at_most": bound},
        )


def real_lengths():
    if folder := real_data("speech-lengths"):
        train, test, kss = (
            np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
            for name in ("librispeech_train_clean_100", "librispeech_test_clean", "kss_korean")
        )
        against_lhotse(
            "LibriSpeech train-clean-100", (train[:, 0] * 100).round().astype(int), 30_000, (0.014, 0.95, 0.08)
        )
        against_lhotse("LibriSpeech test-clean", (test[:, 0] * 100).round().astype(int), 30_000)
        pairs = inputs.of_lengths((kss[:, 0] * 100).round().astype(int), kss[:, 2].astype(int))
        report = lw.Loader(pairs, lw.Transducer("a", "b"), max_tokens=5_900).report()
        figure(
            f"KSS, {report.items / report.batches:.1f} rows a batch, lattice padding",
            report.lattice_padding,
            at_most=0.08,
        )
    if path := real_data("multi30k/train.en.gz"):
        report = lw.Loader(lw.read_text(path), lw.Packed("text", 512), batch_size=8).report()
        figure("Multi30k characters packed in 512, fill", 1 - report.padding, at_least=0.995)


def hundred_million(folder):
    block = inputs.of_lengths(inputs.rng().integers(1, 8, 10**6))
    block.save(folder / "warm")
    lw.concat([block] * 100).save(folder / "huge")
    used, seconds = map(float, python(MEMORY.format(warm=str(folder / "warm"), path=str(folder / "huge"))).split())
    figure(
        f"100M rows, from opening to the first batch in {seconds:.1f} s, private bytes a row",
        used / 1e8,
        24,
        form=".1f",
    )


def run(scale, folder):
    random, count = inputs.rng(), int(30_000 * scale)
    if scale == 1:
        real_lengths()
    if scale == 1 and wanted("100M"):
        hundred_million(folder)
    kinds = {
        "log-normal": random.lognormal(6, 0.8, count).clip(20, 8000),
        "Pareto": ((random.pareto(1.5, count) + 1) * 200).clip(max=15_000),
        "uniform": random.uniform(50, 3000, count),
        "two peaks": np.where(
            random.random(count) < 0.7, random.normal(300, 60, count), random.normal(2000, 300, count)
        ).clip(20),
    }
    for name, lengths in kinds.items():
        against_lhotse(name, lengths.astype(int), 30_000)
        report = lw.Loader(inputs.of_lengths(lengths.astype(int)), lw.Packed("a", 16_384), batch_size=1).report()
        figure(f"{name}, packed in 16,384, fill", 1 - report.padding, at_least=0.995)

    lengths = random.lognormal(4, 0.7, int(2e6 * scale)).clip(1, 512).astype(int)
    dataset, as_list = inputs.of_lengths(lengths), lengths.tolist()
    peers = {"LengthGroupedSampler": lambda: drain(LengthGroupedSampler(32, lengths=as_list))}
    race(
        f"Plan {len(lengths):,} rows, from a new loader",
        lambda: len(lw.Loader(dataset, max_tokens=4096)),
        peers,
        {"LengthGroupedSampler": 10},
    )
    race("Plan them as lists, with BatchSampler", lambda: drain(lw.BatchSampler(lengths, max_tokens=4096)), peers)
    race("Plan them packed", lambda: len(lw.Loader(dataset, lw.Packed("a", 2048), batch_size=8)), peers)
    pairs = inputs.of_lengths(lengths, (lengths * random.uniform(0.1, 0.3, len(lengths))).astype(int))
    race("Plan them on two columns", lambda: len(lw.Loader(pairs, max_tokens=4096)), peers)
    loader = lw.Loader(dataset, max_tokens=4096)
    race("Plan: report", loader.report)
    race("Plan: resume", lambda: loader.load_state_dict(loader.state_dict()) or next(iter(loader)))
