import json
import os
import pickle

import numpy as np
import pytest
from helpers import ROOT, python
from speech.sounds import chirp, encoded

import lengthwise as lw


def clips(seeds):
    rows = lw.from_rows({"audio": chirp(0.5, seed=seed)} for seed in seeds)
    return rows.with_fields({"audio": lw.Field("audio", rate=16000)})


def features():
    return clips(range(20)).apply("audio", lw.Speed(0.9, 1.1), lw.Noise(clips([99])), lw.LogMel(n_mels=8))


def resume(saved, resumed, *layout):
    first, second = (lw.Loader(each, *layout, batch_size=1) for each in (saved, resumed))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    return len(list(second))


def test_a_run_resumes_on_a_processor_that_rounds_otherwise(tmp_path):
    code = """
import json, lengthwise as lw
from speech.test_resuming import features
loader = lw.Loader(features(), batch_size=1)
next(iter(loader))
print(json.dumps(loader.state_dict()))
"""
    plainest = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    loader = lw.Loader(features(), batch_size=1)
    loader.load_state_dict(json.loads(python(code, env=os.environ | plainest, cwd=ROOT / "tests").stdout))
    assert len(list(loader)) == 19


@pytest.mark.parametrize(
    "view",
    [
        lambda rows: rows,
        lambda rows: rows.select([3, 2, 1, 0]),
        lambda rows: lw.concat(rows.select([0, 1]), clips([7, 8])),
        lambda rows: rows.split_time(0.5, 0.5)[1],
    ],
)
def test_a_run_resumes_under_a_function_that_draws_for_itself(view):
    def made(seeds):
        return view(clips(seeds).apply("audio", lambda values: values * np.random.default_rng().random()))

    assert resume(made(range(4)), made(range(4))) == 3
    with pytest.raises(ValueError, match="another job: dataset"):
        resume(made(range(4)), made(range(1, 5)))


def test_and_where_its_rows_are_truncated():
    def made(first):
        rows = lw.from_rows({"input_ids": [first + row] * 9} for row in range(4))
        return rows.apply("input_ids", lambda ids: ids + np.random.default_rng().integers(1000))

    layout = lw.ModelInputs("input_ids", truncate=5, pad_id=0)
    assert resume(made(3), made(3), layout) == 3
    with pytest.raises(ValueError, match="another job: dataset"):
        resume(made(3), made(4), layout)


def test_encoded_recordings_of_one_length_are_told_apart_wherever_they_lie(write):
    def read(folder, seeds, store):
        paths = [write(f"{folder}-{at}.flac", encoded(chirp(0.5, seed=seed))) for at, seed in enumerate(seeds)]
        return lw.read_audio(paths, text=False, sample_rate=8000, store=store)

    assert resume(read("a", range(4), "paths"), read("b", range(4), "encoded")) == 3
    with pytest.raises(ValueError, match="another job: dataset"):
        resume(read("a", range(4), "paths"), read("c", range(1, 5), "paths"))


def test_pickling_features_keeps_the_array_layouts_that_kernels_are_compiled_for():
    original = lw.LogMel()
    original(chirp(0.1))
    for each in (original, pickle.loads(pickle.dumps(original))):
        assert all(table.flags.c_contiguous for table in each._tables[1])
