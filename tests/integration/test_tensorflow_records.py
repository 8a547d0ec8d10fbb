import io

import numpy as np
import pytest
from helpers import contents, need

import lengthwise as lw

tf = need("tensorflow")


def values(feature):
    return list(getattr(feature, feature.WhichOneof("kind")).value) if feature.WhichOneof("kind") else []


def flat(value):
    return [leaf for each in value for leaf in flat(each)] if isinstance(value, list) else [value]


def parsed(path, compression=""):
    """Each record's features, flattened, as TensorFlow reads them; without the empty ones."""
    for raw in tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator():
        record = tf.train.SequenceExample.FromString(raw)
        row = {name: values(feature) for name, feature in record.context.feature.items()}
        row |= {name: flat(list(map(values, each.feature))) for name, each in record.feature_lists.feature_list.items()}
        yield {name: found for name, found in row.items() if found}


def flattened(dataset):
    return [{name: flat(value) for name, value in row.items() if flat(value)} for row in contents(dataset)]


def test_real_files_record_by_record_both_ways(data, tmp_path):
    files = [*(data / "tfrecord-tfx").rglob("*.gz"), *(data / "tfrecord-lingvo").glob("[tw]*")]
    assert len(files) == 7
    for path in files:
        dataset, expected = lw.read_tfrecord(path), list(parsed(path, "GZIP" * (path.suffix == ".gz")))
        dataset.to_tfrecord(tmp_path / "again")
        assert flattened(dataset) == expected == list(parsed(tmp_path / "again"))
    odd = data / "tfrecord-lingvo/en_fr.tfrecord"
    assert [row["record"] for row in lw.read_tfrecord(odd, raw=True)] == list(
        tf.data.TFRecordDataset(str(odd)).as_numpy_iterator()
    )


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_sequence_examples_both_ways(tmp_path, compression):
    record = tf.train.SequenceExample()
    record.context.feature["n"].int64_list.value.append(-1)
    record.context.feature["none"].float_list.SetInParent()
    for frame, word in zip(([0.5, 1], [2, 3]), (b"a\0", b"")):
        record.feature_lists.feature_list["frames"].feature.add().float_list.value.extend(frame)
        record.feature_lists.feature_list["words"].feature.add().bytes_list.value.append(word)
    for ids in ([1], [], [2, 3]):
        record.feature_lists.feature_list["ragged"].feature.add().int64_list.value.extend(ids)
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), compression) as writer:
        writer.write(record.SerializeToString())
    dataset = lw.read_tfrecord(tmp_path / "theirs")
    assert contents(dataset) == [
        {"n": -1, "none": [], "frames": [[0.5, 1], [2, 3]], "words": [b"a\0", b""], "ragged": [[1], [], [2, 3]]}
    ]
    dataset.to_tfrecord(tmp_path / "ours", compression=compression)
    raw = next(iter(tf.data.TFRecordDataset(str(tmp_path / "ours"), compression)))
    context, lists = tf.io.parse_single_sequence_example(
        raw,
        {"n": tf.io.FixedLenFeature((), tf.int64), "none": tf.io.RaggedFeature(tf.float32)},
        {
            "frames": tf.io.FixedLenSequenceFeature((2,), tf.float32),
            "words": tf.io.FixedLenSequenceFeature((), tf.string),
            "ragged": tf.io.RaggedFeature(tf.int64),
        },
    )
    assert [
        {
            name: each.to_list() if name == "ragged" else np.asarray(each).tolist()
            for name, each in (context | lists).items()
        }
    ] == contents(dataset)


def test_windows_parse_with_fixed_shapes(tmp_path):
    signals = np.random.default_rng(0).random((2, 10, 3))
    dataset = lw.from_rows(({"signal": signal, "label": name} for signal, name in zip(signals, "ba")), label="label")
    paths = dataset.to_tfrecord(tmp_path / "w", windows=lw.Windows("signal", 4, 3), one_hot="label", shards=2)
    features = {"signal": tf.io.FixedLenFeature((4, 3), tf.float32), "label": tf.io.FixedLenFeature((2,), tf.float32)}
    batch = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(paths).batch(99))), features)
    assert np.array_equal(batch["signal"], np.float32([signal[at : at + 4] for signal in signals for at in (0, 3, 6)]))
    assert batch["label"].numpy().tolist() == [[0, 1]] * 3 + [[1, 0]] * 3


@pytest.mark.parametrize("maker", ["np.save", "tf.io.serialize_tensor"])
def test_a_header_is_never_read_as_values(tmp_path, maker):
    values, saved = np.ones((300, 2), np.float32), io.BytesIO()
    np.save(saved, values)
    example = tf.train.Example()
    data = saved.getvalue() if maker == "np.save" else tf.io.serialize_tensor(values).numpy()
    example.features.feature["x"].bytes_list.value.append(data)
    with tf.io.TFRecordWriter(str(tmp_path / "a")) as writer:
        writer.write(example.SerializeToString())
    with pytest.raises(ValueError, match=maker):
        lw.read_tfrecord(tmp_path / "a", decode={"x": ("uint8", (-1,))})
