"""Arrow tables, Parquet files and Python rows, as other tools leave them."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import contents, need, texts
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import lengthwise as lw


def test_lists_of_tokens_and_tags():
    rows = [{"tokens": ["Ada", "wrote"], "tags": ["PER", "O"]}, {"tokens": [], "tags": []}]
    train = lw.from_rows(rows, text="tokens", label="tags")
    assert contents(train) == [{"tokens": [3, 4], "tags": [1, 0]}, {"tokens": [], "tags": []}]
    test = lw.from_rows([{"tokens": ["wrote"], "tags": ["PER"]}], text="tokens", label="tags", vocab=train)
    assert contents(test) == [{"tokens": [4], "tags": [1]}]
    with pytest.raises(ValueError, match="Row 1: the label 'LOC' is not among"):
        lw.from_rows([rows[0], {"tokens": ["Ada"], "tags": ["LOC"]}], text="tokens", label="tags", vocab=train)
    with pytest.raises(ValueError, match="Row 1: 'tokens' is"):
        lw.from_rows([{"tokens": ["a"]}, {"tokens": ["a", None]}], text="tokens")


def test_fields_of_a_nested_column(write):
    table = pa.table({"translation": [{"en": "yes", "de": "ja"}]})
    lines = write("a.jsonl", '{"translation": {"en": "yes", "de": "ja"}}')
    names = ["translation.en", "translation.de"]
    for dataset in (lw.from_arrow(table, text=names), lw.read_text(lines, names)):
        assert [texts(dataset, name) for name in names] == [["yes"], ["ja"]]


def test_partitions_keep_their_column_and_a_frame_loses_its_row_numbers(tmp_path):
    table = pa.table({"text": ["a", "b"], "lang": ["de at", "en"], "__index_level_0__": [7, 3]})
    parquet.write_to_dataset(table, tmp_path / "year=1", ["lang"])
    dataset = lw.from_arrow(tmp_path / "year=1")
    assert contents(dataset) == [{"text": "a", "lang": "de at"}, {"text": "b", "lang": "en"}]
    assert contents(lw.from_arrow(tmp_path / "year=1", ["lang"])) == [{"lang": "de at"}, {"lang": "en"}]


def test_what_from_arrow_cannot_take_says_what_can(tmp_path):
    lw.from_rows([{"x": 1}]).save(tmp_path / "store")
    with pytest.raises(ValueError, match="`load`"):
        lw.from_arrow(tmp_path / "store")
    datasets = need("datasets")
    features = datasets.Features({"y": datasets.ClassLabel(names=["no", "yes"])})
    theirs = datasets.Dataset.from_dict({"y": [1, -1]}, features)
    with pytest.raises(ValueError, match="Row 1: the label is missing"):
        lw.from_arrow(theirs, label="y")
    shifted = theirs.with_transform(lambda rows: {"y": [y + 1 for y in rows["y"]]})
    with pytest.raises(ValueError, match="from_rows"):
        lw.from_arrow(shifted)
    assert contents(lw.from_rows(shifted)) == [{"y": 2}, {"y": 0}]


def test_labels_are_the_same_as_numbers_floats_and_text():
    parts = [lw.from_rows([{"y": a}, {"y": b}], label="y") for a, b in [(10, 2), (2.0, 3.0), ("3", "9")]]
    assert texts(lw.concat(parts), "y") == ["10", "2", "2", "3", "3", "9"]
    assert lw.concat(parts).vocab("y").tokens == ("2", "3", "9", "10")


@given(st.lists(st.lists(st.integers(-(2**40), 2**40) | st.floats(-9, 9)), min_size=1), st.booleans())
def test_lists_keep_their_values(lists, as_generator):
    rows = [{"x": each} for each in lists]
    dataset = lw.from_rows(iter(rows) if as_generator else rows)
    assert contents(dataset) == rows
    floats = any(isinstance(value, float) for each in lists for value in each)
    assert dataset[0]["x"].dtype == (np.float64 if floats else np.int64)
