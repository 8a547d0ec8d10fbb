"""JAX, TensorFlow and Keras, and the libraries that open our stores."""

import numpy as np
import pytest
from helpers import contents, free_port, need, numbered, python, streamed, texts

import lengthwise as lw

jax, tf = need("jax"), need("tensorflow")
DATASET = numbered(range(1, 201), [3] * 200)


@pytest.mark.parametrize("output", ["torch", "jax", "tensorflow"])
@pytest.mark.parametrize(
    "layout",
    [lw.Padded(), lw.NextToken("x", bos_id=1, eos_id=2), lw.Transducer("x", "y"), lw.Packed("x", 300, boundaries=True)],
)
@pytest.mark.parametrize("budget", [900, 90_000])
def test_all_outputs_have_the_same_values(output, layout, budget):
    options = {"max_tokens": budget, "transform": lambda batch, rng: batch | {"noise": rng.random(2, np.float32)}}
    assert contents(list(lw.Loader(DATASET, layout, output=output, **options))) == contents(
        lw.Loader(DATASET, layout, **options)
    )


@pytest.mark.parametrize("output", ["jax", "tensorflow"])
def test_large_batches_are_shared_and_stay_the_callers(output):
    dataset, addresses = lw.from_rows({"x": np.full(99_999, row, np.float32)} for row in range(30)), []
    loader = lw.Loader(
        dataset,
        batch_size=1,
        order="sequential",
        output=output,
        threads=0,
        transform=lambda b, _: addresses.append(b["x"].ctypes.data) or b,
    )
    kept = [batch["x"] for batch in loader]
    assert [np.from_dlpack(each).ctypes.data for each in kept] == addresses
    assert [float(np.asarray(each + 1).min()) for each in kept] == list(range(1, 31))
    with pytest.raises(ValueError, match="device='gpu:9' is not available"):
        lw.Loader(dataset, batch_size=1, output=output, device="gpu:9")


def test_jax_never_wraps():
    with pytest.raises(ValueError, match="jax_enable_x64"):
        list(lw.Loader(lw.from_rows([{"x": [2**40]}]), batch_size=1, output="jax"))


@pytest.mark.parametrize("budget", [{"max_tokens": 1000}, {"batch_size": 7}])
def test_max_shapes_bounds_the_traces_of_jit(budget):
    traces = []
    step = jax.jit(lambda batch: traces.append(1) or (batch["x_lengths"] > 0).sum())
    loader = lw.Loader(DATASET, max_shapes=4, output="jax", **budget)
    assert sum(step(batch) for _ in range(2) for batch in loader) == 400 and 1 < len(traces) <= 4


def test_ranks_come_from_jax():
    code = """
import subprocess, sys
if len(sys.argv) < 4:
    runs = [subprocess.Popen([sys.executable, "-c", sys.argv[1], "", sys.argv[2], str(rank)]) for rank in range(2)]
    sys.exit(max(run.wait() for run in runs))
import jax, lengthwise as lw
sampler = lw.BatchSampler([1] * 4, batch_size=1, order="sequential")
address = "127.0.0.1:" + sys.argv[2]
options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
jax.distributed.initialize(address, 2, int(sys.argv[3]), **options)
sys.stdout.write(f"share {sys.argv[3]} {list(sampler)}\\n")
"""
    shown = python(code, code, free_port()).stdout
    assert "share 0 [[0], [2]]" in shown and "share 1 [[1], [3]]" in shown


def test_keras_fits_on_the_tf_dataset():
    keras = need("keras")
    dataset = lw.from_rows(
        {"x": np.full((n % 9 + 1, 3), n % 2, np.float32), "label": n % 2, "id": str(n)} for n in range(64)
    )
    loader = lw.Loader(dataset, max_tokens=40, keep="id")
    spec = loader.to_tf_dataset().element_spec
    assert spec == {
        "x": tf.TensorSpec((None, None, 3)),
        "x_lengths": tf.TensorSpec((None,), tf.int64),
        "label": tf.TensorSpec((None,), tf.int64),
        "id": tf.TensorSpec((None,), tf.string),
    }
    assert lw.Loader(dataset, lw.Windows("x", 4, pad_last=True), batch_size=5).to_tf_dataset().element_spec[
        "x"
    ].shape == (None, 4, 3)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.GlobalMaxPool1D(), keras.layers.Dense(2)])
    model.compile(
        keras.optimizers.Adam(0.1), keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
    )
    history = model.fit(
        loader.to_tf_dataset(lambda batch: (batch["x"], batch["label"])), epochs=4, verbose=0, shuffle=False
    ).history
    assert history["accuracy"][-1] == 1 and int(model.optimizer.iterations) == 4 * len(loader) and loader.epoch >= 4


def test_other_libraries_open_the_shards(tmp_path):
    DATASET.save(tmp_path / "s", shard_bytes=50_000)
    files = sorted(map(str, (tmp_path / "s").glob("*.arrow")))
    assert need("polars").concat(map(need("polars").read_ipc, files)).to_dicts() == contents(DATASET)
    opened = need("datasets").load_dataset("arrow", data_files=files, split="train", cache_dir=tmp_path / "cache")
    assert opened.to_list() == contents(DATASET)


def test_a_hugging_face_dataset_with_its_views_and_labels():
    datasets = need("datasets")
    features = datasets.Features(x=datasets.Array2D((None, 2), "float32"), label=datasets.ClassLabel(names=["z", "a"]))
    source = datasets.Dataset.from_dict({"x": [[[n, n]] * (n + 1) for n in range(6)], "label": [0, 1] * 3}, features)
    for each in (source, source.shuffle(seed=0), source.select(range(2, 5)), source.filter(lambda row: row["label"])):
        dataset = lw.from_arrow(each)
        assert contents(dataset) == list(each) and texts(dataset, "label") == ["za"[row["label"]] for row in each]


def test_jax_never_overflows():
    with pytest.raises(ValueError, match="the most that float32 holds"):
        list(lw.Loader(lw.from_rows([{"x": [1e300]}]), batch_size=1, output="jax"))


@pytest.mark.parametrize("output", ["torch", "jax", "tensorflow"])
def test_device_0_is_a_gpu_and_never_the_cpu(output):
    if need("torch").cuda.is_available():
        pytest.skip("there is such a device")
    with pytest.raises(ValueError, match="device=0 is not available"):
        lw.Loader(DATASET, batch_size=1, output=output, device=0)


def test_torch_batches_ignore_the_default_device_and_keep_strings():
    torch = need("torch")
    loader = lw.Loader(DATASET, batch_size=1, output="torch", transform=lambda b, _: b | {"s": np.array(["a"])})
    with torch.device("meta"):
        batch = next(iter(loader))
    assert batch["x"].device.type == "cpu" and batch["s"].tolist() == ["a"]


@pytest.mark.parametrize("layout", [lw.Padded("x"), lw.Packed("x", 64)])
def test_a_streamed_store_as_a_tf_dataset(layout):
    dataset = streamed(numbered(range(1, 60)))
    batches = lw.Loader(dataset, layout, batch_size=7).to_tf_dataset().as_numpy_iterator()
    assert contents(batches) == contents(lw.Loader(dataset, layout, batch_size=7))
