"""The four main kinds of batch, from a store, planning included. Times are per batch."""

from itertools import islice

import numpy as np
import tensorflow as tf
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import drain, figure, peak_bytes, race, real_data, wanted


def epoch(dataset, layout, **options):
    """A function that runs the next epoch of one loader, and the number of batches in it."""
    loader = lw.Loader(dataset, layout, output="torch", **options)
    return lambda: drain(loader), len(loader)


def shuffled(count, size):
    return torch.randperm(count).split(size)


def indexing(tensors, size):
    """Peers that keep every item padded in memory."""

    def by(pick):
        return lambda: drain([pick(each, rows) for each in tensors] for rows in shuffled(len(tensors[0]), size))

    return {
        "indexing tensors in RAM": by(lambda each, rows: each[rows]),
        "index_select on them": by(lambda each, rows: each.index_select(0, rows)),
    }


def data_loader(rows, size, collate=None, most=40):
    """At its best number of workers, over the first batches."""
    rows = rows[: most * size]
    loaders = [
        DataLoader(rows, size, shuffle=True, collate_fn=collate, num_workers=n, persistent_workers=n > 0)
        for n in (0, 2)
    ]
    return [(lambda loader=loader: drain(loader), len(loader)) for loader in loaders]


def tf_gather(count, size, gather):
    data = tf.data.Dataset.range(1).flat_map(
        lambda _: tf.data.Dataset.from_tensor_slices(tf.random.shuffle(tf.range(count))).batch(size)
    )
    data = data.map(gather, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    return lambda: drain(data)


def shift(rows):
    return pad_sequence([row[:-1] for row in rows], True), pad_sequence([row[1:] for row in rows], True, -100)


def text(path, folder):
    store = lw.read_text(path, out=folder / "text")
    rows = [torch.from_numpy(np.concatenate([[1], row["text"], [2]])) for row in store]
    ragged = tf.RaggedTensor.from_row_lengths(torch.cat(rows).numpy(), [len(row) for row in rows])

    def gather(chosen):
        some = tf.gather(ragged, chosen)
        return some[:, :-1].to_tensor(), some[:, 1:].to_tensor(-100)

    ours, batches = epoch(store, lw.NextToken("text"), batch_size=512)
    peers = indexing(shift(rows), 512) | {
        "DataLoader": data_loader(rows, 512, shift),
        "tf.data": tf_gather(len(rows), 512, gather),
    }
    race("512 names", ours, peers, {"indexing tensors in RAM": 2, "DataLoader": 30}, batches)

    size = sum(file.stat().st_size for file in (folder / "text").glob("*.arrow"))
    sharded = store.save(folder / "shards", shard_bytes=size // 225)
    part = store.split(0.9)[0]
    for name, other in {f"{len(list((folder / 'shards').glob('*.arrow')))} shards": sharded, "a split": part}.items():
        function, _ = epoch(other, lw.NextToken("text"), batch_size=512)
        race(
            f"512 names from {name}",
            function,
            {"one shard": (ours, len(store) / 512)},
            {"one shard": 1 / 1.3},
            len(other) / 512,
        )

    def all_windows():
        padded = [torch.cat([torch.ones(7, dtype=torch.long), row]) for row in rows]
        windows = torch.cat([row.unfold(0, 9, 1) for row in padded])
        return windows[:, :8].contiguous(), windows[:, 8].contiguous()

    ours, batches = epoch(store, lw.Context("text", 8), batch_size=1024)
    windows = all_windows()
    race("1,024 contexts of 8", ours, indexing(windows, 1024), {"indexing tensors in RAM": 2}, batches)
    if wanted("contexts"):
        used = peak_bytes(lambda: drain(lw.Loader(lw.load(folder / "text"), lw.Context("text", 8), batch_size=1024)))
        figure(
            "1,024 contexts of 8, memory over that of the windows and their order",
            used / (len(windows[1]) * 80),
            at_most=0.1,
        )


def memcpy(source, size, count):
    """Copy `count` stretches of `size` bytes into one buffer."""
    source, target = source.reshape(-1).view(np.uint8), np.ones(size, np.uint8)
    starts = inputs.rng().integers(0, len(source) - size + 1, count) // 64 * 64
    return lambda: drain(np.copyto(target, source[start : start + size]) for start in starts)


def speech(count, folder):
    lengths = inputs.rng().integers(900, 1300, max(count, 64))
    store, arrays = inputs.features(lengths, 80, folder / "speech")
    rows = [torch.from_numpy(each) for each in arrays]
    ours, batches = epoch(store, lw.Padded("audio"), batch_size=32)
    cached = tf.data.Dataset.from_generator(lambda: iter(arrays), output_signature=tf.TensorSpec((None, 80))).cache()
    drain(cached)
    cached = cached.shuffle(len(rows)).padded_batch(32).prefetch(tf.data.AUTOTUNE)
    size = int(
        np.mean([batch["audio"].nbytes for batch in islice(lw.Loader(store, lw.Padded("audio"), batch_size=32), 2)])
    )
    peers = {
        "memcpy": memcpy(arrays[0].base, size, batches),
        "pad_sequence": lambda: drain(
            pad_sequence([rows[at] for at in some.tolist()], True) for some in shuffled(len(rows), 32)
        ),
        "tf.data cached": lambda: drain(cached),
    }
    race("32 utterances, 80 mels", ours, peers, {"memcpy": 0.9, "tf.data cached": 2}, batches)


def windows(count, folder):
    store, arrays = inputs.features(inputs.rng().integers(4000, 12000, count), 9, folder / "traces")
    built = torch.cat([torch.from_numpy(each).unfold(0, 128, 64).mT for each in arrays]).contiguous()
    constant = tf.constant(built.numpy())
    slices = tf.data.Dataset.from_tensor_slices(constant).shuffle(len(built)).batch(256).prefetch(2)
    ours, batches = epoch(store, lw.Windows("audio", 128, 64), batch_size=256)
    peers = indexing([built], 256) | {
        "memcpy": memcpy(arrays[0].base, 256 * 128 * 9 * 4, batches),
        "tf.data": tf_gather(len(built), 256, lambda rows: tf.gather(constant, rows)),
        "tf.data, slices batched": lambda: drain(slices),
        "DataLoader": data_loader(built, 256),
    }
    race("256 windows of 128 x 9", ours, peers, {"indexing tensors in RAM": 2, "tf.data, slices batched": 8}, batches)


def run(scale, folder):
    path = real_data("villes/villes.txt") if scale == 1 else None
    if any(map(wanted, ["512 names from 200 shards, a split", "1,024 contexts of 8"])):
        text(path or inputs.write_lines(folder / "names.txt", inputs.names(36_000 * scale)), folder)
    if wanted("32 utterances"):
        speech(int(640 * scale), folder)
    if wanted("256 windows"):
        windows(int(120 * scale), folder)
