"""Every other layout, order, transform and output, beside hand-written code for the same batches."""

import random

import jax
import numpy as np
import tensorflow as tf
import torch
import torchaudio
from torch.nn.utils.rnn import pad_sequence

import lengthwise as lw
from benchmarks import inputs
from benchmarks.batches import shift
from benchmarks.harness import drain, race


def case(name, dataset, layout, collate, peer="pad_sequence", **options):
    """Our whole epoch, against `collate` on the row numbers of our own batches, which it gets for nothing."""
    loader = lw.Loader(dataset, layout, **{"output": "torch"} | options)
    plan = lw.Loader(
        dataset, layout, keep="row", **{k: v for k, v in options.items() if k not in ("transform", "output")}
    )
    lists = [batch["row"].tolist() for batch, _ in zip(plan, range(300))]
    race(name, lambda: drain(loader), {peer: (lambda: drain(map(collate, lists)), len(lists))}, per=len(loader))


def numbered(dataset):
    numbers = iter(range(len(dataset)))
    return dataset.map(lambda row: {"row": next(numbers)})


def text(scale, folder):
    store = numbered(
        lw.read_text(inputs.write_lines(folder / "lines.txt", inputs.names(20_000 * scale, 3.8)), out=folder / "text")
    )
    rows = [torch.from_numpy(np.concatenate([[1], row["text"], [2]])) for row in store]

    def collate(chosen):
        return shift([rows[at] for at in chosen])

    layout = lw.NextToken("text")
    for order in ["length", "shuffle", "sequential", "blocks", lw.Nearby()]:
        case(f"order={order}", store, layout, collate, max_tokens=4096, order=order)
    case("batch_size=1", store, layout, collate, batch_size=1)
    for option in [
        {"max_shapes": 4},
        {"pad_to_multiple": 8},
        {"weights": inputs.rng().random(len(store))},
        {"rank": 0, "world_size": 8},
    ]:
        case(next(iter(option)), store, layout, collate, max_tokens=4096, **option)
    case("max_attention", store, layout, collate, max_attention=250_000)
    for output, convert in {"numpy": np.asarray, "jax": jax.device_put, "tensorflow": tf.constant}.items():
        case(
            f"output={output}",
            store,
            layout,
            lambda chosen, to=convert: [to(each.numpy()) for each in collate(chosen)],
            max_tokens=4096,
            output=output,
        )
    loader = lw.Loader(store, layout, max_tokens=4096)
    data, spec = loader.to_tf_dataset(), tf.TensorSpec((None,), tf.int64)
    slices = (
        tf.data.Dataset.from_generator(lambda: (row.numpy() for row in rows), output_signature=spec)
        .cache()
        .shuffle(len(rows))
    )
    edges = [20, 30, 40, 50, 60, 80, 100, 140, 210]
    slices = slices.bucket_by_sequence_length(
        lambda row: tf.shape(row)[0], edges, [4096 // edge for edge in [*edges, 210]]
    )
    race("to_tf_dataset", lambda: drain(data), {"bucket_by_sequence_length": lambda: drain(slices)}, per=len(loader))

    def next_fit():
        pack, room = [], 8 * 1024
        for row in random.sample(rows, len(rows)):
            if len(row) > room:
                ids = torch.cat(pack)
                yield ids, ids.clone(), torch.cat([torch.arange(len(each)) for each in pack])
                pack, room = [], 8 * 1024
            pack.append(row)
            room -= len(row)

    packed = lw.Loader(store, lw.Packed("text", 1024), batch_size=8, output="torch")
    race("Packed", lambda: drain(packed), {"torch.cat": lambda: drain(next_fit())}, per=len(packed))


def speech(scale, folder):
    store, arrays = inputs.features(inputs.rng().integers(200, 1500, int(600 * scale)), 80, folder / "speech")
    store, rows = numbered(store), [torch.from_numpy(each) for each in arrays]
    texts = [torch.from_numpy(row["text"]).int() for row in store]

    def pad(chosen):
        return pad_sequence([rows[at] for at in chosen], True)

    def transducer(chosen):
        targets = pad_sequence([texts[at] for at in chosen], True)
        return pad(chosen), targets, torch.nn.functional.pad(targets, (1, 0))

    frequency, time = torchaudio.transforms.FrequencyMasking(27, True), torchaudio.transforms.TimeMasking(100, True)
    normalize = lw.Normalize(store, "audio")
    mean, std = torch.tensor(normalize.mean).float(), torch.tensor(normalize.std).float()
    layout = lw.Padded("audio")
    case("Transducer", store, lw.Transducer(), transducer, max_tokens=30_000)
    case(
        "dtype=float16",
        store,
        lw.Padded("audio", dtype="float16"),
        lambda chosen: pad(chosen).half(),
        max_tokens=30_000,
    )
    halves, small = store.map(lambda row: {"audio": row["audio"].astype(np.float16)}), [row.half() for row in rows]
    case(
        "float16 to float32",
        halves,
        lw.Padded("audio", dtype="float32"),
        lambda chosen: pad_sequence([small[at] for at in chosen], True).float(),
        max_tokens=30_000,
    )
    case(
        "SpecAugment",
        store,
        layout,
        lambda chosen: time(time(frequency(frequency(pad(chosen).mT)))),
        "torchaudio",
        max_tokens=30_000,
        transform=lw.SpecAugment(),
    )
    case(
        "Normalize",
        store,
        layout,
        lambda chosen: pad(chosen).sub_(mean).div_(std),
        "torch",
        max_tokens=30_000,
        transform=normalize,
    )
    whole = torch.cat(rows)
    race(
        "Normalize, statistics",
        lambda: lw.Normalize(store, "audio"),
        {"torch": lambda: (whole.mean(0), whole.square().mean(0))},
    )
    race(
        "fits_ctc",
        lambda: lw.fits_ctc(store),
        {"a loop": lambda: [len(a) >= len(t) + (t[1:] == t[:-1]).sum() for a, t in zip(rows, texts)]},
    )


def run(scale, folder):
    text(scale, folder)
    speech(scale, folder)
