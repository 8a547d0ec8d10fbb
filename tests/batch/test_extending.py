"""Columns and layouts of a user's own, made with public names alone."""

import ctypes
import mmap
import weakref
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from helpers import contents, first_batch, linux_only
from hypothesis import given
from hypothesis import strategies as st

import lengthwise as lw


class Counting(lw.Column):
    """Row n counts from n + 3. Its values exist only while a batch is filled, and are spoilt afterwards."""

    def __init__(self, lengths):
        super().__init__(pa.large_list(pa.int32()))
        self.lengths, self.fetched = np.array(lengths), []

    def fetch(self, rows):
        self.fetched += rows.tolist()
        values = [np.arange(row + 3, row + 3 + self.lengths[row], dtype=np.int32) for row in rows]
        views = [each.view() for each in values]
        for view, each in zip(views, values):
            weakref.finalize(view, each.fill, -7)
        return self.hold(rows, views)


LENGTHS = [5, 1, 9, 4, 12, 7, 7, 3]
LAYOUTS = [
    lw.Padded(),
    lw.NextToken("x", bos_id=1, eos_id=2),
    lw.Context("x", 3, bos_id=1, eos_id=2),
    lw.Windows("x", 4, 2, pad_last=True),
    lw.Transducer("x", "x"),
    lw.Packed("x", 8, split=True),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("threads", [0, 2])
def test_a_computed_column_serves_every_layout(layout, threads):
    computed = lw.Dataset({"x": Counting(LENGTHS)})
    stored = lw.from_rows({"x": np.arange(n + 3, n + 3 + size, dtype=np.int32)} for n, size in enumerate(LENGTHS))
    for view in (
        lambda each: each,
        lambda each: each.select([7, 0, 2, 4]).select([3, 1, 0]),
        lambda e: lw.concat(e, e),
    ):
        ours, expected = (lw.Loader(view(each), layout, max_tokens=32, threads=threads) for each in (computed, stored))
        assert contents(ours) == contents(expected) and ours.targets_per_batch == expected.targets_per_batch


def test_planning_reads_no_values_and_a_batch_only_its_own(tmp_path):
    column = Counting(LENGTHS)
    dataset = lw.Dataset({"x": column})
    loader = lw.Loader(dataset, batch_size=3, order="sequential", threads=0)
    assert loader.report().items == 8 and loader.targets_per_batch == 16 and column.fetched == []
    next(iter(loader))
    assert column.fetched == [0, 1, 2]
    assert contents(dataset.save(tmp_path / "s")) == contents(dataset) and dataset[1]["x"].tolist() == [4]


def test_a_column_that_breaks_its_word_is_refused():
    class Short(Counting):
        def fetch(self, rows):
            return self.hold(rows, [[1]] * len(rows))

    with pytest.raises(ValueError, match=r"Row 0 has the shape \(1,\), and its column said \(5,\)"):
        first_batch(lw.Dataset({"x": Short(LENGTHS)}))


@dataclass(frozen=True)
class OneKey(lw.Layout):
    options: dict

    def bind(self, dataset):
        return lw.Gather(dataset, [lw.Key("x", dataset.column("x"), lengths="n", **self.options)])


ENDS = st.lists(st.integers(1, 9), max_size=2)


@given(
    st.lists(st.integers(0, 6) | st.integers(250, 300), min_size=1, max_size=5),
    st.fixed_dictionaries({"before": ENDS, "after": ENDS, "pad": st.sampled_from([0, 5])}),
    st.sampled_from([{}, {"side": "left"}, {"shift": -2}, {"shift": 1, "width": 4}, {"width": 280, "side": "left"}]),
    st.sampled_from([(np.uint8, ()), (np.int64, ()), (np.float32, (2,)), (np.float16, ())]),
)
def test_a_key_matches_plain_python(lengths, ends, options, form):
    dtype, shape = form
    rows = [
        (10 + np.arange(size * np.prod(shape, dtype=int)) % 99).astype(dtype).reshape(size, *shape) for size in lengths
    ]
    shift, pad = options.get("shift", 0), np.full(shape, ends["pad"]).tolist()
    before, after = ([np.full(shape, value).tolist() for value in ends[side]] for side in ("before", "after"))
    whole = [([pad] * -shift + before + row.tolist() + after)[max(shift, 0) :][: options.get("width")] for row in rows]
    width = options.get("width", max(map(len, whole)))
    fills = [[pad] * (width - len(row)) for row in whole]
    expected = [fill + row if "side" in options else row + fill for row, fill in zip(whole, fills)]
    batch = first_batch(lw.from_rows({"x": row} for row in rows), OneKey(ends | options))
    assert batch == {"x": expected, "n": list(map(len, whole))}


@linux_only
@pytest.mark.parametrize("layout", LAYOUTS[:4])
def test_no_read_leaves_the_pages_of_a_row(layout):
    """Short rows are read in whole vectors. These two lie against pages that end the process if they are touched."""
    memory = mmap.mmap(-1, 3 * mmap.PAGESIZE)
    page = np.frombuffer(memory, np.int32).reshape(3, -1)[1]
    page[:] = 5
    for guard in (page.ctypes.data - mmap.PAGESIZE, page.ctypes.data + mmap.PAGESIZE):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0) == 0

    class Guarded(Counting):
        def fetch(self, rows):
            return self.hold(rows, [[page[:2], page[-3:], page[9:49], page[len(page) :]][row] for row in rows])

    stored = lw.from_rows({"x": np.full(length, 5, np.int32)} for length in (2, 3, 40, 0))
    assert first_batch(lw.Dataset({"x": Guarded([2, 3, 40, 0])}), layout) == first_batch(stored, layout)


def test_a_reader_of_ones_own(tmp_path):
    def read(word):
        return lw.from_rows([{"text": word, "label": word[0]}], text="text", label="label")

    for out in (None, tmp_path / "s"):
        dataset = lw.read_with(read, ["xy", "abc"], out=out, shard_bytes=1)
        assert dataset.vocab("text").decode(first_batch(dataset)["text"]) == ["xy", "abc"]
        assert [row["label"] for row in dataset] == [1, 0]
