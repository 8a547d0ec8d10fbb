"""TFRecord, beside TensorFlow."""

from functools import partial

import numpy as np
import pyarrow as pa
import tensorflow as tf

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import drain, race


def tf_write(path, rows):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()  # filling one in place is quicker than the documented constructors
            for name, values in row.items():
                feature = example.features.feature[name]
                (feature.float_list if name == "x" else feature.int64_list).value.extend(values)
            writer.write(example.SerializeToString())


def tf_read(path, features, sizes, compression=""):
    def pipeline(size):
        records = tf.data.TFRecordDataset(str(path), compression, buffer_size=8 << 20).batch(size)
        return records.map(lambda batch: tf.io.parse_example(batch, features), tf.data.AUTOTUNE).prefetch(2)

    return [partial(drain, pipeline(size)) for size in sizes]


def run(scale, folder):
    random, count = inputs.rng(), int(100_000 * scale)
    lengths = random.integers(5, 50, count)
    small = {
        "ids": inputs.ragged(lengths, random.integers(0, 32000, lengths.sum())),
        "label": random.integers(0, 10, count),
    }
    count = int(400 * scale)
    large = {
        "x": inputs.ragged(np.full(count, 80_000), random.random(count * 80_000, np.float32)),
        "label": np.arange(count),
    }
    label = tf.io.FixedLenFeature((), tf.int64)
    cases = [
        ("small", small, {"ids": tf.io.RaggedFeature(tf.int64), "label": label}, (512, 4096), 3),
        ("large", large, {"x": tf.io.FixedLenFeature((80_000,), tf.float32), "label": label}, (4, 32), 1),
    ]
    for name, columns, features, sizes, target in cases:
        dataset, path = lw.from_arrow(pa.table(columns)), folder / name
        rows = [
            {key: np.ravel(value).tolist() for key, value in row.items()}
            for row in dataset.select(slice(len(dataset) // 10))
        ]
        peers = {"TensorFlow": (lambda rows=rows: tf_write(folder / "theirs", rows), len(rows))}
        race(
            f"Write {name} records, each",
            lambda dataset=dataset, path=path: dataset.to_tfrecord(path),
            peers,
            {"TensorFlow": 10} if name == "small" else {},
            len(dataset),
        )
        for compression in ("", "GZIP") if name == "small" else ("",):
            dataset.to_tfrecord(path, compression=compression)
            peers = {"tf.data": tf_read(path, features, sizes, compression)}
            race(
                f"Read {name} records {compression}",
                lambda path=path: lw.read_tfrecord(path),
                peers,
                {} if compression else {"tf.data": target},
                len(dataset),
            )
