import json
import mmap
import os
import pickle
import signal
import threading
from itertools import islice

import numpy as np
import pytest
from helpers import contents, linux_only, numbered, plain

import lengthwise as lw
from lengthwise.feed import read_ahead

DATASET = numbered(np.random.default_rng(0).integers(1, 30, 200))


def make(**options):
    return lw.Loader(DATASET, **{"max_tokens": 120} | options)


def epoch(number):
    loader = make()
    loader.set_epoch(number)
    return contents(loader)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("lengthwise")]


def test_each_pass_is_the_next_epoch_even_after_a_break():
    loader = make()
    assert contents(loader) == epoch(0) != epoch(1) == contents(loader)
    next(iter(loader))
    assert contents(loader) == epoch(3)


def test_iter_changes_nothing():
    loader = make()
    iter(loader)
    batches = iter(loader)
    loader.sampler.set_epoch(3)
    assert plain(next(batches)) == epoch(3)[0]
    loader.set_epoch(3)
    assert contents(loader) == epoch(3)


def test_set_epoch_keeps_a_loaded_position():
    loader, resumed = make(), make()
    list(islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(0)
    assert contents(resumed) == epoch(0)[5:] == contents(pickle.loads(pickle.dumps(loader)))
    assert len(resumed) == len(epoch(0))


def test_a_state_from_after_the_last_batch():
    loader = make()
    states = [[loader.state_dict() for _ in loader][-1], loader.state_dict()]
    for state in states:
        resumed = make()
        resumed.load_state_dict(state)
        assert contents(resumed) == epoch(1)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: make(seed=1), "seed was 0 and is now 1"),
        (lambda: make(max_tokens=99), "max_tokens was 120 and is now 99"),
        (lambda: make(order="shuffle"), "order was"),
        (lambda: make(layout=lw.NextToken("x", bos_id=1, eos_id=2)), "layout was"),
        (lambda: make(weights=np.arange(200)), "weights was"),
        (lambda: lw.Loader(DATASET.select(slice(1, None)), max_tokens=120), "dataset was '200 rows"),
        (lambda: lw.Loader(DATASET.map(lambda row: {"x": row["x"] + 1}), max_tokens=120), "dataset was"),
    ],
)
def test_a_state_from_another_job(other, message):
    with pytest.raises(ValueError, match=message):
        other().load_state_dict(make().state_dict())


def test_identical_rows_get_their_own_noise():
    loader = lw.Loader(numbered([2] * 8), batch_size=1, transform=lambda batch, rng: {"noise": rng.random()})
    assert len({batch["noise"] for _ in range(2) for batch in loader}) == 16


@pytest.mark.parametrize("threads", [0, 2])
def test_a_large_batch_is_the_callers(threads):
    dataset = lw.from_rows({"x": np.full(50_000, row, np.float32)} for row in range(60))
    loader = lw.Loader(dataset, batch_size=2, order="sequential", threads=threads)
    kept = [batch["x"][1, 5:9] for number, batch in enumerate(loader) if number % 3 == 0]  # views alone
    addresses = set()
    for batch in loader:
        batch["x"][:] = -1
        addresses.add(batch["x"].ctypes.data)
    assert [view.tolist() for view in kept] == [[row] * 4 for row in range(1, 60, 6)]
    assert dataset[7]["x"][0] == 7 and len(addresses) < 10


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_errors_reach_the_caller_and_no_thread_stays(error):
    def fail(batch, rng):
        raise error

    with pytest.raises(error):
        list(make(threads=2, transform=fail))
    assert not our_threads()
    with pytest.raises(error):
        for batch in make(threads=2):
            assert our_threads()
            fail(batch, None)
    for _ in make(threads=2).endless():
        break
    assert not our_threads()


@linux_only
def test_a_forked_child():
    loader = make(threads=2)
    running = iter(loader)
    next(running)
    expected = epoch(1)
    if not (child := os.fork()):
        os._exit(contents(loader) != expected)
    assert os.waitpid(child, 0)[1] == 0 and contents(running) == epoch(0)[1:]


@linux_only
@pytest.mark.parametrize(
    "layout", [lw.Padded("x"), lw.Context("x", 2, bos_id=1, eos_id=2), lw.Windows("x", 1), lw.Packed("x", 60)]
)
@pytest.mark.parametrize("order", [None, lw.Blocks(500, 5000)])
def test_reading_ahead_asks_for_every_page_and_changes_no_batch(tmp_path, monkeypatch, layout, order):
    stored = DATASET.save(tmp_path / "s")
    expected, asked = contents(lw.Loader(stored, layout, max_tokens=120, order=order)), set()
    advise = read_ahead._libc().madvise

    def noted(at, size, how):
        asked.update(range(at, at + size) if how in (mmap.MADV_WILLNEED, read_ahead._POPULATE_READ) else ())
        return advise(at, size, how)

    monkeypatch.setattr(read_ahead._libc(), "madvise", noted)
    monkeypatch.setattr(read_ahead._Pager, "lacks", lambda _, batches: len(batches.table))
    monkeypatch.setattr(read_ahead, "_SMALL_BYTES", 0)
    assert contents(lw.Loader(stored, layout, max_tokens=120, order=order)) == expected
    assert asked >= set(stored.column("x").fetch(np.arange(200))[0].tolist()) and not our_threads()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_tokens": None}, "Give batch_size"),
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"order": "random"}, "order must be one of"),
        ({"output": "pandas"}, "output must be one of"),
        ({"device": "cuda"}, "NumPy batches cannot be on"),
        ({"rank": 2, "world_size": 2}, "rank must be below"),
        ({"rank": 1}, "both rank and world_size"),
        ({"keep": "label"}, "no column 'label'"),
        ({"weights": np.zeros(200)}, "Weights must be"),
        ({"layout": lw.Packed("x", 60), "keep": "row"}, "A pack holds several rows"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        make(**options)


@linux_only
def test_a_threaded_iterator_in_a_forked_child_is_an_error():
    running = iter(make(threads=2))
    next(running)
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            list(running)
        except RuntimeError as error:
            os._exit("fork" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_numpy_options_give_the_same_plain_state():
    state = make(drop_last=np.True_, seed=np.int64(3), order=lw.Blocks(np.int64(64), np.int32(512))).state_dict()
    assert json.loads(json.dumps(state)) == make(drop_last=True, seed=3, order=lw.Blocks(64, 512)).state_dict()
