"""Each layout against plain Python. Batches start out dirty, so a cell that a kernel misses shows."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from helpers import IDS, contents, first_batch, numbered, plain
from hypothesis import assume, given
from hypothesis import strategies as st

import lengthwise as lw
from lengthwise.batch.key import BatchShape

ROWS = st.lists(st.lists(st.integers(3, 250), max_size=9), min_size=1, max_size=12)
TYPES = st.sampled_from([np.uint8, np.uint16, np.int32, np.int64])


def tokens(rows, dtype=np.int64, **columns):
    """A view over two chunks, as a split of a store is."""
    whole = lw.from_rows(
        {"x": np.array(row, dtype)} | {k: np.array(v[at % len(v)], dtype) for k, v in columns.items()}
        for at, row in enumerate([*rows, [9]])
    )
    whole = whole.with_fields(dict.fromkeys(whole.columns, IDS))
    return lw.concat(whole.select(slice(1)), whole.select(slice(1, -1)))


def filled(layout, dataset, filler_rows=0):
    gather = layout.bind(dataset)
    count = gather.items.count
    dirty = BatchShape(lambda shape, dtype: np.full(shape, 77, dtype), filler_rows and count + filler_rows)
    return gather.filler(dirty)(np.arange(count), None)


def pad(rows, value):
    return [row + [value] * (max(map(len, rows)) - len(row)) for row in rows]


@given(ROWS, TYPES, st.integers(0, 2))
def test_padded(rows, dtype, extra):
    batch = filled(lw.Padded(), tokens(rows, dtype), extra)
    assert plain(batch) == {"x": pad(rows + [[]] * extra, 0), "x_lengths": list(map(len, rows)) + [0] * extra}


@pytest.mark.parametrize("longest", [40, 70_000])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_long_rows_at_every_alignment(longest, dtype):
    random = np.random.default_rng(0)
    rows = [
        random.integers(1, 99, (length, 11)).astype(dtype)
        for length in [longest, *range(longest - 20, longest, 2), 0, 5]
    ]
    batch = filled(lw.Padded(), lw.from_rows({"x": row} for row in rows))
    assert batch["x"].dtype == dtype
    for row, found in zip(rows, batch["x"]):
        assert np.array_equal(found[: len(row)], row) and not found[len(row) :].any()


def test_float16_matches_numpy_bit_for_bit():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    floats = np.random.default_rng(0).integers(0, 2**32, 10**5, np.uint32).view(np.float32)
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    floats = np.concatenate(
        [floats[~(np.abs(floats) > 65519)], finite, (finite[1:] + finite[:-1]) / 2, np.float32([np.inf, -np.inf])]
    )
    with np.errstate(all="ignore"):
        for values, dtype in [
            (halves, np.float32),
            (halves, np.float64),
            (floats, np.float16),
            (finite.astype(float), np.float16),
        ]:
            found = filled(lw.Padded(dtype=dtype), lw.from_rows([{"x": values}, {"x": values[:1]}]))["x"]
            assert (
                found.dtype == dtype
                and np.array_equal(found[0], values.astype(dtype), equal_nan=True)
                and not found[1, 1:].any()
            )
    with pytest.raises(ValueError, match="65504"):
        filled(lw.Padded(dtype="float16"), lw.from_rows([{"x": [7e4]}]))


def test_scalars_strings_and_missing_values():
    dataset = lw.from_rows(
        [{"x": [1], "n": 2, "b": True, "id": "a", "gap": None}, {"x": [], "n": 3, "b": False, "id": "b", "gap": 1}]
    )
    batch = next(iter(lw.Loader(dataset, lw.Padded("n", "b"), keep=["id", "n", "x"], batch_size=2, order="sequential")))
    assert plain(batch) == {"n": [2, 3], "b": [True, False], "id": ["a", "b"], "x": [[1], [0]], "x_lengths": [1, 0]}
    with pytest.raises(ValueError, match="'gap', row 0: the value is missing"):
        lw.Loader(dataset, batch_size=1)
    with pytest.raises(ValueError, match="text='id'"):
        lw.Loader(dataset, lw.NextToken("id"), batch_size=1)


@given(ROWS, TYPES, st.integers(0, 2))
def test_next_token(rows, dtype, extra):
    batch = filled(lw.NextToken("x"), tokens(rows, dtype), extra)
    assert {value.dtype for value in batch.values()} == {np.dtype(np.int64)}
    assert plain(batch) == {
        "inputs": pad([[1, *row] for row in rows] + [[]] * extra, 0),
        "targets": pad([[*row, 2] for row in rows] + [[]] * extra, -100),
        "lengths": [len(row) + 1 for row in rows] + [0] * extra,
    }


def test_masks_come_from_lengths():
    batch = filled(lw.NextToken("x", pad_id=2), tokens([[5, 2], [5, 6, 2]]))
    assert batch["targets"].tolist() == [[5, 2, 2, -100], [5, 6, 2, 2]]


@given(ROWS, TYPES, st.integers(1, 5), st.integers(0, 2))
def test_context(rows, dtype, size, extra):
    rows = rows * 7  # past one word of the index
    items = [([1] * size + row + [2])[at : at + size + 1] for row in rows for at in range(len(row) + 1)]
    items += [[1] * size + [-100]] * extra
    batch = filled(lw.Context("x", size), tokens(rows, dtype), extra)
    assert plain(batch) == {"inputs": [item[:-1] for item in items], "targets": [item[-1] for item in items]}


@given(ROWS, st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_windows(rows, size, step, pad_last):
    rows, windows = [*rows, [9] * 5], []
    for row in rows:
        starts = list(range(0, len(row) - size + 1, step))
        if pad_last and (starts[-1] + size if starts else 0) < len(row) > len(starts) * step:
            starts.append(len(starts) * step)
        windows += [row[start : start + size] for start in starts]
    batch = filled(lw.Windows("x", size, step, pad_last=pad_last, drop_short=not pad_last), tokens(rows))
    assert batch["x"].tolist() == [window + [0] * (size - len(window)) for window in windows]
    assert not pad_last or batch["x_lengths"].tolist() == list(map(len, windows))


def test_a_short_recording_is_never_left_out_unnoticed():
    with pytest.raises(ValueError, match="Row 0 has 3 samples.*pad_last.*drop_short"):
        lw.Loader(numbered([3, 9]), lw.Windows("x", 4), batch_size=2)
    report = lw.Loader(numbered([3, 9]), lw.Windows("x", 4, drop_short=True), batch_size=2).report()
    assert report.left_out == {"rows shorter than a window": 1, "samples after the last window": 1}


def test_random_offsets_stay_inside_the_row():
    dataset = lw.from_rows([{"x": np.arange(11), "y": -np.arange(11)}])
    loader = lw.Loader(dataset, lw.Windows(["x", "y"], 4, random_offset=True), batch_size=2, order="sequential")
    batches = [batch for _ in range(40) for batch in loader]
    assert {tuple(batch["x"].ravel()) for batch in batches} == {tuple(range(at, at + 8)) for at in range(4)}
    assert all(np.array_equal(batch["x"], -batch["y"]) for batch in batches)


def test_transducer():
    dataset = lw.from_rows(
        {"audio": np.ones((t, 2), np.float32), "text": text} for t, text in [(3, [6]), (5, [4, 5]), (1, [])]
    )
    batch = next(iter(lw.Loader(dataset, lw.Transducer(blank=7), batch_size=3)))
    assert batch.pop("audio").sum(axis=2).tolist() == [[2] * 5, [2, 2, 2, 0, 0], [2, 0, 0, 0, 0]]
    assert {batch[key].dtype for key in ("audio_lengths", "targets", "target_lengths")} == {np.dtype(np.int32)}
    assert plain(batch) == {
        "audio_lengths": [5, 3, 1],
        "targets": [[4, 5], [6, 0], [0, 0]],
        "target_lengths": [2, 1, 0],
        "predictor_inputs": [[7, 4, 5], [7, 6, 0], [7, 0, 0]],
        "host_audio_lengths": [5, 3, 1],
        "host_predictor_lengths": [3, 2, 1],
    }
    with pytest.raises(ValueError, match="Row 1: its transcript holds the blank id 5"):
        lw.Loader(dataset, lw.Transducer(blank=5), batch_size=3)
    with pytest.raises(ValueError, match="Row 1 has no audio"):
        lw.Loader(numbered([2, 0], [1, 1]), lw.Transducer("x", "y"), batch_size=3)
    for option in ("max_shapes", "pad_to_multiple"):
        with pytest.raises(ValueError, match=f"cannot take {option}"):
            lw.Loader(dataset, lw.Transducer(), batch_size=3, **{option: 2})


@given(st.lists(st.lists(st.integers(3, 4), max_size=6), min_size=1), st.integers(1, 2))
def test_fits_ctc(rows, subsampling):
    needed = [len(row) + sum(a == b for a, b in pairwise(row)) for row in rows]
    found = lw.fits_ctc(tokens(rows, audio=[[0] * 7]), text="x", subsampling=subsampling)
    assert found.tolist() == [count <= 7 // subsampling for count in needed]


@given(ROWS, ROWS, st.integers(2, 12), st.booleans(), st.booleans(), st.booleans())
def test_packed(rows, prompts, length, bos, eos, prompted):
    rows, prompts, packs = [*rows, [9]], [*prompts, [8]], [[]]
    dataset = tokens(rows, p=[prompts[-1], *prompts[:-1]])
    for row, found in zip(rows, dataset):
        head = [1] * bos + found["p"].tolist() * prompted
        pairs = [(id, -100) for id in head] + [(id, id) for id in row + [2] * eos]
        for piece in (pairs[at : at + length] for at in range(0, len(pairs), length)):
            if prompted and all(label == -100 for _, label in piece[1:]):
                continue
            packs += [[]] * (len(packs[-1]) + len(piece) > length)
            packs[-1] += [(id, label if at else -100, at) for at, (id, label) in enumerate(piece)]
    assume(any(label != -100 for pack in packs for _, label, _ in pack))
    cells = np.array([pack + [(0, -100, at) for at in range(length - len(pack))] for pack in packs])
    layout = lw.Packed("x", length, prompt="p" if prompted else None, bos=bos, eos=eos, split=True, boundaries=True)
    loader = lw.Loader(dataset, layout, batch_size=999, order="sequential")
    edges = [*np.flatnonzero(cells[..., 2] == 0).tolist(), cells[..., 2].size]
    expected = dict(zip(["input_ids", "labels", "position_ids"], cells.transpose(2, 0, 1).tolist()))
    expected |= {f"cu_seq_lens_{side}": edges for side in "qk"} | {
        f"max_length_{side}": max(np.diff(edges)) for side in "qk"
    }
    assert contents(loader) == [expected] and loader.targets_per_batch == (cells[..., 1] != -100).sum()


def test_packing_cuts_no_row_unless_asked():
    dataset = lw.from_rows([{"x": [1, 2, 3], "asked": 2}, {"x": [4, 5], "asked": 0}])
    batch = next(iter(lw.Loader(dataset, lw.Packed("x", 5, prompt="asked"), batch_size=1)))
    assert plain(batch) == {
        "input_ids": [[1, 2, 3, 4, 5]],
        "labels": [[-100, -100, 3, -100, 5]],
        "position_ids": [[0, 1, 2, 0, 1]],
    }
    with pytest.raises(ValueError, match="Row 0 has 3 tokens.*split=True"):
        lw.Loader(dataset, lw.Packed("x", 2), batch_size=1)


@given(st.lists(st.lists(st.tuples(st.integers(3, 99), st.booleans()), min_size=1), min_size=1), st.booleans())
def test_packs_take_the_labels_that_a_dataset_has(rows, ends):
    dataset = lw.from_rows(
        [{"input_ids": [id for id, _ in row], "labels": [id + 100 if on else -100 for id, on in row]} for row in rows]
    )
    assume(any(on for row in rows for at, (_, on) in enumerate(row, ends) if at % 5))
    loader = lw.Loader(
        dataset, lw.Packed("input_ids", 5, bos=ends, eos=ends, split=True, bos_id=1, eos_id=2), batch_size=2
    )
    whole = [[1] * ends + row["labels"].tolist() + [2] * ends for row in dataset]
    expected = [label for row in whole for at, label in enumerate(row) if at % 5 and label != -100]
    batches = list(loader)
    found = [(i, label) for b in batches for i, label in zip(b["input_ids"].flat, b["labels"].flat) if label != -100]
    assert sorted(label for _, label in found) == sorted(expected)
    assert all(label == (2 if id == 2 else id + 100) for id, label in found)
    assert loader.targets_per_batch * len(loader) == pytest.approx(len(expected))


def test_hugging_face_padding_never_becomes_a_target():
    rows = [{"input_ids": [5, 6], "labels": [-100, 6]}, {"input_ids": [7], "labels": [7]}]
    batch = next(iter(lw.Loader(lw.from_rows(rows), batch_size=2, order="sequential")))
    assert batch["labels"].tolist() == [[-100, 6], [7, -100]]
    with pytest.raises(ValueError, match="Row 0: its attention_mask"):
        lw.Loader(
            lw.from_rows([{"input_ids": [5, 0], "attention_mask": [1, 0]}]), lw.Packed("input_ids", 4), batch_size=1
        )


class Apart(lw.Column):
    """Each row is an array of its own, so that under the fence no copy can stray into a neighbour unseen."""

    def __init__(self, lengths, dtype):
        super().__init__(pa.large_list(pa.from_numpy_dtype(dtype)))
        self.lengths = np.array(lengths)

    def fetch(self, rows):
        return self.hold(rows, [np.arange(self.lengths[row]) % 99 + 3 for row in rows])


@given(
    st.lists(st.integers(1, 700), min_size=1, max_size=5),
    st.sampled_from(["u1", "i8", "f2", "f4"]),
    st.integers(1, 300),
)
def test_rows_that_lie_apart_give_the_same_batches(lengths, dtype, size):
    apart = lw.Dataset({"x": Apart(lengths, np.dtype(dtype))})
    layouts = [lw.Padded(), lw.Padded(dtype="float32"), lw.Windows("x", size, pad_last=True)]
    if "f" not in dtype:
        layouts += [
            lw.NextToken("x", bos_id=1, eos_id=2),
            lw.Packed("x", size, split=True),
            lw.ModelInputs("x", side="left"),
        ]
    for layout in layouts:
        assert first_batch(apart, layout) == first_batch(lw.from_arrow(apart.to_arrow()), layout)
