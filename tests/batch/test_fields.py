"""Every layout goes by the fields of its columns: how they are padded, and which positions are targets."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from helpers import first_batch, word_tokenizer
from hypothesis import assume, given
from hypothesis import strategies as st

import lengthwise as lw

ENDS = {"bos_id": 1, "eos_id": 2}
STEP = st.tuples(st.integers(3, 250), st.booleans(), st.booleans())
MARKS = st.sampled_from([(), ("labels",), ("assistant_masks",), ("completion_mask", "labels"), ("loss_mask", "own")])
BUDGETS = st.sampled_from([{"batch_size": 3}, {"max_tokens": 24}, {"max_tokens": 24, "max_shapes": 2}])


def marked(rows, marks, name, dtype, pad):
    """A dataset whose ids are ruled out as targets by each of `marks`, and the label of each id in plain Python."""

    def mark(which, row):
        flags = [step[1 + marks.index(which)] for step in row]
        return [id if on else -100 for (id, *_), on in zip(row, flags)] if which == "labels" else list(map(int, flags))

    dataset = lw.from_rows(
        {name: np.array([id for id, *_ in row], dtype), "row": at} | {each: mark(each, row) for each in marks}
        for at, row in enumerate(rows)
    )
    stated = {name: replace(dataset.field(name), pad=pad)}
    if "own" in marks:  # No library knows this name, so the user states it.
        stated = {name: replace(stated[name], targets=marks), "own": lw.Field("mask")}
    labels = [[id if all(flags[: len(marks)]) else -100 for id, *flags in row] for row in rows]
    return dataset.with_fields(stated), labels


def padded(row, width, value):
    return row + [value] * (width - len(row))


def targets_in(labels):
    return sum(label != -100 for label in np.ravel(labels))


@pytest.mark.parametrize("kind", ["padded", "next token", "context", "windows", "packed"])
@given(
    rows=st.lists(st.lists(STEP, min_size=1, max_size=9), min_size=1, max_size=14),
    marks=MARKS,
    name=st.sampled_from(["input_ids", "text"]),
    dtype=st.sampled_from([np.uint8, np.uint16, np.int32]),
    pad=st.sampled_from([None, 1, 70_000]),
    budget=BUDGETS,
)
def test_padding_and_targets_match_plain_python(kind, rows, marks, name, dtype, pad, budget):
    dataset, labels = marked(rows, marks, name, dtype, pad)
    ids, pad = [[id for id, *_ in row] for row in rows], pad or 0
    assume(any(targets_in(row[1:]) for row in labels))
    last = [-100 if marks else 2]
    layout = {
        "padded": lw.Padded(name, *marks),
        "next token": lw.NextToken(name, **ENDS),
        "context": lw.Context(name, 2, **ENDS),
        "windows": lw.Windows([name, *marks], 3, pad_last=True),
        "packed": lw.Packed(name, 12),
    }[kind]
    loader = lw.Loader(dataset, layout, keep=None if kind == "packed" else "row", **budget)
    found, expected, counts = [], [], []
    for batch in loader:
        assert batch.get(name, batch.get("inputs", batch.get("input_ids"))).dtype == np.int64
        batch = {key: value.tolist() for key, value in batch.items()}
        if kind == "packed":
            counts.append(targets_in(batch["labels"]))
            for pack in zip(batch["input_ids"], batch["labels"], batch["position_ids"]):
                found += [cell for cell in zip(*pack) if cell[:2] != (pad, -100)]
        elif kind == "context":
            counts.append(targets_in(batch["targets"]))
            found += [(*inputs, wanted) for inputs, wanted in zip(batch["inputs"], batch["targets"]) if wanted != -100]
        elif kind == "next token":
            counts.append(targets_in(batch["targets"]))
            for row, length, inputs, wanted in zip(batch["row"], batch["lengths"], batch["inputs"], batch["targets"]):
                assert inputs == padded([1, *ids[row]] if length else [], len(inputs), pad)
                assert wanted == padded(labels[row] + last if length else [], len(inputs), -100)
        else:
            counts.append(0)
            for at, length in enumerate(batch[f"{name}_lengths"]):
                assert set(batch[name][at][length:]) <= {pad}
                assert all(set(batch[each][at][length:]) <= {-100 if each == "labels" else 0} for each in marks)
                are_on = [all(batch[each][at][step] not in (0, -100) for each in marks) for step in range(length)]
                counts[-1] += sum(are_on)
                found += [(id, id if on else -100) for id, on in zip(batch[name][at], are_on)]
    for row, own in zip(ids, labels):
        if kind == "packed":
            expected += zip(row, [-100, *own[1:]], range(9))
        elif kind == "context":
            expected += [(*[1, 1, *row][at : at + 2], wanted) for at, wanted in enumerate(own + last) if wanted != -100]
        elif kind != "next token":
            expected += zip(row, own)
    assert sorted(found) == sorted(expected)
    assert loader.targets_per_batch == pytest.approx(np.mean(counts))


@pytest.mark.parametrize("marks", [{"assistant_masks": [0, 0, 0, 1, 1]}, {"labels": [-100, -100, -100, 13, 14]}])
@pytest.mark.parametrize("way_in", ["rows", "arrow", "map", "store", "tfrecord", "renamed", "concat"])
def test_a_prompt_is_no_target_whichever_way_it_comes_in(tmp_path, marks, way_in):
    row, (mark,) = {"input_ids": [10, 11, 12, 13, 14]} | marks, marks
    rows = lw.from_rows([row])
    dataset = {
        "rows": lambda: rows,
        "arrow": lambda: lw.from_arrow(pa.Table.from_pylist([row])),
        "map": lambda: lw.from_rows([{"n": 1}]).map(lambda _: row, out=tmp_path / "s"),
        "store": lambda: lw.load(rows.save(tmp_path / "s") and tmp_path / "s"),
        "tfrecord": lambda: lw.read_tfrecord(rows.to_tfrecord(tmp_path / "t")),
        "renamed": lambda: rows.map(lambda each: {"m": each[mark]}, drop=mark),
        "concat": lambda: lw.concat(rows, rows).select([1]),
    }[way_in]()
    for layout in (
        lw.Packed("input_ids", 8),
        lw.NextToken("input_ids", **ENDS),
        lw.Context("input_ids", 3, **ENDS),
        lw.Padded("input_ids"),
        lw.Windows("input_ids", 5),
    ):
        assert lw.Loader(dataset, layout, batch_size=9).targets_per_batch == 2
    with pytest.raises(ValueError, match="a transducer has to emit them all"):
        lw.Loader(dataset, lw.Transducer("input_ids", "input_ids"), batch_size=1)


def test_marks_that_do_not_fit_are_an_error_and_can_be_unlinked():
    dataset = lw.from_rows([{"input_ids": [5, 6, 7], "labels": [8]}])
    with pytest.raises(ValueError, match="Row 0: 'labels' says which ids are targets.*with_fields"):
        lw.Loader(dataset, lw.Packed("input_ids", 4), batch_size=1)
    for freed in (dataset.with_fields({"input_ids": lw.Field("tokens")}).map(dict), dataset.map(dict, drop="labels")):
        assert first_batch(freed, lw.Packed("input_ids", 4))["labels"] == [[-100, 6, 7, -100]]


def test_only_ids_get_the_tokenizers_padding():
    rows = [
        {"input_ids": [2, 3], "attention_mask": [1, 1], "labels": [-100, 3], "token_type_ids": [0, 1], "heads": [9, 9]},
        {"input_ids": [2], "attention_mask": [1], "labels": [2], "token_type_ids": [0], "heads": [9]},
    ]
    batch = first_batch(lw.from_rows(rows, tokenizer=word_tokenizer(["<s>", "<pad>", "a", "b"])))
    assert {name: batch[name][1] for name in rows[0]} == {
        "input_ids": [2, 1],
        "attention_mask": [1, 0],
        "labels": [2, -100],
        "token_type_ids": [0, 0],
        "heads": [9, 0],
    }


def test_tags_are_padded_with_no_class():
    named = lw.from_rows([{"ner": ["B-PER", "O", "O"]}, {"ner": ["O"]}], label="ner")
    assert first_batch(named)["ner"] == [[0, 1, 1], [1, -100, -100]]
    assert named.vocab("ner").decode([[1, -100]]) == [["O"]]
    assert first_batch(lw.from_rows([{"pos_tags": [4, 2]}, {"pos_tags": [3]}]))["pos_tags"] == [[4, 2], [3, -100]]
    parts = [lw.from_rows([{"y": [-100, tag]}], label="y") for tag in (7, 5)]
    assert first_batch(lw.concat(parts))["y"] == [[-100, 1], [-100, 0]]


def test_a_signal_takes_any_padding():
    rows = [{"x": np.ones((length, 2), np.float16)} for length in (2, 1)]
    dataset = lw.from_rows(rows).with_fields({"x": lw.Field("signal", pad=-11.5)})
    for dtype in (None, "float32"):
        assert first_batch(dataset, lw.Padded(dtype=dtype))["x"][1] == [[1, 1], [-11.5, -11.5]]
    with pytest.raises(ValueError, match="cannot be padded with 0.5"):
        first_batch(lw.from_rows([{"x": [1]}]).with_fields({"x": lw.Field("tokens", pad=0.5)}))


AUDIO, TEXT = np.zeros(16000, np.float32), list(range(3, 43))


@pytest.mark.parametrize(
    ("row", "options", "count"),
    [
        ({"audio": AUDIO, "text": TEXT}, {}, 40),
        ({"audio": AUDIO.astype(np.int16), "text": TEXT, "duration": 1.0}, {}, 40),
        ({"input_ids": TEXT, "attention_mask": [1] * 40, "labels": [5, 6, 7, 8]}, {}, 4),
        ({"text": TEXT, "label": 3}, {}, 1),
        ({"premise": TEXT, "hypothesis": TEXT[:9], "label": 3}, {}, 1),
        ({"text": TEXT, "tags": [-100] * 30 + [0] * 10}, {}, 10),
        ({"input_ids": [5, 6, 0], "attention_mask": [1, 1, 0]}, {}, 2),
        ({"source": TEXT, "reply": TEXT[:9]}, {"targets": "reply"}, 9),
        ({"source": TEXT, "reply": TEXT[:9]}, {}, "Any of 'source', 'reply'.*targets='reply'"),
        ({"text": TEXT, "mel": AUDIO}, {}, "Any of"),
        ({"audio": AUDIO, "text": TEXT, "label": 1}, {}, "Any of 'text', 'label'"),
        ({"input_ids": [5, 6], "labels": [-100, -100]}, {}, "no targets"),
    ],
)
def test_the_targets_of_a_padded_batch(row, options, count):
    loader = lw.Loader(lw.from_rows([row]), lw.Padded(**options), batch_size=1)
    assert len(list(loader)) == 1
    if isinstance(count, int):
        assert loader.targets_per_batch == count
    else:
        with pytest.raises(ValueError, match=count):
            print(loader.targets_per_batch)


def test_windows_with_a_kept_class_have_one_target_each():
    dataset = lw.from_rows([{"signal": np.zeros((12, 3)), "label": 1}])
    assert lw.Loader(dataset, lw.Windows("signal", 4), keep="label", batch_size=3).targets_per_batch == 3


def test_balance_shares_out_the_real_targets():
    rows = [{"audio": np.zeros(900 - 800 * (n % 2)), "text": [5] * (2 + 6 * (n % 2)), "s": n % 2} for n in range(1000)]
    loader = lw.Loader(lw.from_rows(rows), batch_size=50, weights=lw.Balance("s", of="targets"))
    tokens = sum(np.bincount(batch["s"], batch["text_lengths"], 2) for batch in loader)
    assert tokens[0] / tokens.sum() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("order", [None, "shuffle", lw.Nearby()])
@pytest.mark.parametrize("options", [{}, {"max_shapes": 3}, {"pad_to_multiple": 8}])
def test_the_budget_holds_every_column_of_tokens(order, options):
    rows = [{"prompt": [5] * 4, "chosen": [6] * (1 + n % 40), "rejected": [7] * (1 + n * 7 % 200)} for n in range(300)]
    for layout, keep in [(lw.Padded(), None), (lw.Padded("prompt"), ["chosen", "rejected"])]:
        loader = lw.Loader(lw.from_rows(rows), layout, keep=keep, max_tokens=256, order=order, **options)
        assert max(batch[name].size for batch in loader for name in rows[0]) <= 256
    with pytest.raises(ValueError, match="needs 200 on its own"):
        lw.Loader(lw.from_rows(rows), max_tokens=100)


def test_special_ids_are_never_guessed():
    dataset = lw.from_rows([{"ids": [15496, 995]}])
    for layout in (lw.NextToken("ids"), lw.Context("ids", 2, bos_id=5), lw.Packed("ids", 4, eos=True)):
        with pytest.raises(ValueError, match="no vocabulary.*Pass [be]os_id"):
            lw.Loader(dataset, layout, batch_size=1)
    packed = lw.Packed("ids", 4, eos=True, eos_id=50256, pad_id=7)
    assert first_batch(dataset, packed)["input_ids"] == [[15496, 995, 50256, 7]]


def test_balance_refuses_a_label_for_each_step():
    dataset = lw.from_rows([{"signal": np.zeros((8, 2)), "activity": [0] * 7 + [1]}])
    with pytest.raises(ValueError, match="one value for each item"):
        lw.Loader(dataset, lw.Windows(["signal", "activity"], 4), batch_size=1, weights=lw.Balance("activity"))


@pytest.mark.parametrize("how", ["column", "count", "mask"])
def test_no_pack_is_all_prompt(how):
    prompt, answer = [5] * 50, [6] * 5
    row, options = {
        "column": ({"x": answer, "p": prompt}, {"prompt": "p"}),
        "count": ({"x": prompt + answer, "p": 50}, {"prompt": "p"}),
        "mask": ({"x": prompt + answer, "completion_mask": [0] * 50 + [1] * 5}, {}),
    }[how]
    loader = lw.Loader(lw.from_rows([row] * 4), lw.Packed("x", 16, split=True, **options), batch_size=1)
    assert [targets_in(batch["labels"]) for batch in loader] == [10, 10]
    assert loader.report().left_out == {"pieces with no target": 12}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_no_float_becomes_infinite(dtype):
    with pytest.raises(ValueError, match=f"the most that {dtype} holds"):
        first_batch(lw.from_rows([{"x": [1.0, -1e300]}]), lw.Padded(dtype=dtype))
    assert first_batch(lw.from_rows([{"x": [1.0, np.inf]}]), lw.Padded(dtype=dtype))["x"] == [[1, np.inf]]


def test_masks_may_be_floats_and_labels_may_not():
    masked = lw.from_rows([{"input_ids": [10, 11, 12], "loss_mask": [0.0, 0.0, 1.0]}])
    assert first_batch(masked, lw.Packed("input_ids", 4))["labels"] == [[-100, -100, 12, -100]]
    padded = lw.from_rows([{"input_ids": [10, 11, 0], "attention_mask": [1.0, 1.0, 0.0]}])
    with pytest.raises(ValueError, match="hold padding"):
        first_batch(padded, lw.Packed("input_ids", 4))
    labelled = lw.from_rows([{"input_ids": [10, 11], "labels": [-100.0, 11.0]}])
    with pytest.raises(ValueError, match="Make it whole numbers"):
        first_batch(labelled, lw.Packed("input_ids", 4))


def test_a_number_under_any_name_may_be_the_target():
    rows = lw.from_rows([{"signal": [0.1, 0.2, 0.3, 0.4], "activity": 1, "ids": [4, 5, 6], "score": 0.5}] * 2)
    assert lw.Loader(rows, lw.Windows("signal", 4), keep="activity", batch_size=2).targets_per_batch == 2
    for layout in lw.Padded("signal", "activity"), lw.Padded("ids", "score"):
        with pytest.raises(ValueError, match="could hold the targets"):
            _ = lw.Loader(rows, layout, batch_size=2).targets_per_batch


def test_kept_tags_are_cut_with_their_windows():
    rows = lw.from_rows([{"signal": np.arange(6.0), "tags": list("aabbcc")}], label="tags")
    loader = lw.Loader(rows, lw.Windows("signal", 2), keep="tags", batch_size=3, order="sequential")
    assert next(iter(loader))["tags"].tolist() == [[0, 0], [1, 1], [2, 2]]
    assert loader.targets_per_batch == 6


def test_labels_of_another_length_do_not_mark_the_ids():
    rows = lw.from_rows([{"input_ids": [10, 11, 12], "labels": [7, 1]}])
    assert lw.Loader(rows, lw.Padded("input_ids"), batch_size=1).targets_per_batch == 3
    assert lw.Loader(rows, lw.Padded(), batch_size=1).targets_per_batch == 2


def test_a_field_of_numpy_numbers_is_saved(tmp_path):
    field = lw.Field("signal", rate=np.int64(8000), pad=np.float32("nan"))
    lw.from_rows([{"x": [0.5]}]).with_fields({"x": field}).save(tmp_path / "store")
    both = lw.concat([lw.load(tmp_path / "store"), lw.load(tmp_path / "store")])
    assert both.field("x").rate == 8000
    assert np.isnan(both.field("x").pad)


def test_a_layout_that_is_no_dataclass_has_a_lasting_name():
    class Plain(lw.Layout):
        def __init__(self):
            self.column = "ids"

        def bind(self, dataset):
            return lw.Gather(dataset, [lw.Key("ids", dataset.column(self.column))])

    assert repr(Plain()) == "Plain(column='ids')"


def test_targets_per_batch_is_the_expected_value_under_nearby():
    lengths = np.random.default_rng(0).lognormal(3, 1, 3000).astype(int) + 1
    loader = lw.Loader(lw.from_rows({"ids": np.ones(n, int)} for n in lengths), batch_size=64, order=lw.Nearby())
    counts = [batch["ids_lengths"].sum() for _ in range(200) for batch in loader]
    assert loader.targets_per_batch == pytest.approx(np.mean(counts), rel=0.05)
