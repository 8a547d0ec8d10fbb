"""What version 1 stored opens whole. `jobs.py` wrote these files."""

import json
from pathlib import Path

import pytest
from helpers import contents, first_batch, texts

import lengthwise as lw

FOLDER = Path(__file__).parent / "version_1"


@pytest.fixture(params=["store", "tfrecord", "saved again"])
def stored(request, tmp_path):
    def stored(name):
        if request.param == "tfrecord":
            return lw.read_tfrecord(FOLDER / f"{name}.tfrecord")
        dataset = lw.verify(FOLDER / name)
        return dataset if request.param == "store" else dataset.save(tmp_path / name)

    return stored


def test_text_of_a_pretrained_tokenizer(stored):
    dataset = stored("subwords")
    assert contents(dataset) == [{"text": [3, 4]}, {"text": [5]}] and texts(dataset) == ["to be", "or"]
    assert first_batch(dataset)["text"] == [[1, 3, 4, 2], [1, 5, 2, 0]]


def test_ids_with_labels(stored):
    dataset = stored("tokenized")
    assert first_batch(dataset, lw.Packed("input_ids", 6))["labels"] == [[-100, -100, 4, 2, -100, 5]]
    assert first_batch(dataset)["attention_mask"] == [[1, 1, 1, 1], [1, 1, 0, 0]]


def test_tags(stored):
    dataset = stored("tagged")
    assert (texts(dataset, "words"), texts(dataset, "tags")) == (["Ada wrote", "Ada"], [["PER", "O"], ["PER"]])
    assert first_batch(dataset)["tags"] == [[1, 0], [1, -100]]


def test_rates_and_settings(stored):
    features, traces = stored("features"), stored("traces")
    assert lw.LogMel.of(features) == lw.LogMel(n_mels=4, sample_rate=8000) and features[0]["audio"].shape == (6, 4)
    assert features.settings("audio")["sample_rate"] == features.field("audio").rate == 8000
    assert traces.settings("signal") == {"channels": ["x", "y"], "rate": 2}
    assert contents(traces) == [{"signal": [[1, 2], [3, 4], [5, 6]], "file": "a.csv"}]


def test_vocabularies():
    subwords, words, tags = (lw.Vocab.load(FOLDER / f"{name}.vocab") for name in ("subwords", "words", "tags"))
    assert subwords.encode("be or").tolist() == [4, 5] and (subwords.bos_id, subwords.eos_id) == (1, 2)
    assert words.encode(["wrote"]).tolist() == [4] and tags.tokens == ("O", "PER")
    fresh = lw.from_rows([{"text": "be"}], text="text", vocab=FOLDER / "subwords.vocab")
    assert first_batch(lw.concat(lw.load(FOLDER / "subwords"), fresh))["text"][2] == [1, 4, 2, 0]


def test_states_of_jobs_whose_defaults_changed():
    states = json.loads((FOLDER / "states.json").read_text())
    layout = lw.NextToken("input_ids", bos_id=1, eos_id=2)
    loader = lw.Loader(lw.load(FOLDER / "tokenized"), layout, batch_size=1, order="sequential")
    loader.load_state_dict(states["tokenized"])
    assert contents(loader) == [{"inputs": [[1, 1, 5]], "lengths": [3], "targets": [[-100, 5, -100]]}]
    subwords = lw.load(FOLDER / "subwords")
    with pytest.raises(ValueError, match="version 1 of the planner"):
        lw.Loader(subwords, batch_size=1).load_state_dict(states["subwords"])
    loader = lw.Loader(subwords, lw.Padded(special_tokens=False), batch_size=1)
    whole = contents(loader)
    loader.load_state_dict(states["subwords"])
    assert contents(loader) == whole[1:]
