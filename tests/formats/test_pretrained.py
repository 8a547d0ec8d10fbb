"""With a pretrained tokenizer, the right ids are those that the model's own files and classes give."""

import json
import shutil

import numpy as np
import pytest
from helpers import first_batch, need, python, texts, word_tokenizer

import lengthwise as lw

SMOL, BERT, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-bert/bert-base-uncased", "google-t5/t5-small"
ROBERTA, GPT2 = "FacebookAI/roberta-base", "openai-community/gpt2"
TEXTS = ["Hello, world!", "a", "", "The café's naïve owner paid 3,000 yen."]


def tokenized(tokenizer, **options):
    return lw.from_rows([{"text": text} for text in TEXTS], text="text", tokenizer=tokenizer, **options)


def special_ids(tokenizer):
    vocab = tokenized(tokenizer).vocab()
    return vocab.pad_id, vocab.bos_id, vocab.eos_id


@pytest.mark.parametrize(
    ("name", "ids"), [(SMOL, (2, 1, 2)), (BERT, (0, 101, 102)), (ROBERTA, (1, 0, 2)), (GPT2, (50256,) * 3)]
)
def test_special_ids_come_from_the_models_files(pretrained, name, ids):
    assert special_ids(pretrained(name)) == ids


def test_a_folder_has_those_files_and_a_lone_file_is_not_guessed_at(pretrained, tmp_path):
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(pretrained(SMOL), "tokenizer.json"), tmp_path)
    with pytest.raises(ValueError, match="names no EOS token. Pass eos_id"):
        lw.Loader(tokenized(tmp_path / "tokenizer.json"), lw.Packed("text", 64, eos=True), batch_size=1)
    shutil.copy(hf_hub_download(SMOL, "tokenizer_config.json"), tmp_path)
    assert special_ids(tmp_path) == special_ids(tmp_path / "tokenizer.json") == (2, 1, 2)


def test_bert_gets_its_special_tokens_without_the_library_at_training_time(pretrained, tmp_path):
    dataset = tokenized(pretrained(BERT), out=tmp_path / "s")
    assert texts(dataset)[0] == "hello, world!"
    code = """
import sys
sys.modules["tokenizers"] = None
import lengthwise as lw
print(next(iter(lw.Loader(lw.load(sys.argv[1]), batch_size=3, order="sequential")))["text"].tolist())
"""
    rows = [[101, 7592, 1010, 2088, 999, 102], [101, 1037, 102, 0, 0, 0], [101, 102, 0, 0, 0, 0]]
    assert json.loads(python(code, tmp_path / "s").stdout) == rows
    assert first_batch(dataset, lw.Padded(special_tokens=False))["text_lengths"][:3] == [4, 1, 0]


@pytest.mark.parametrize("name", [BERT, T5, ROBERTA, SMOL])
def test_padded_text_is_what_the_tokenizer_gives(pretrained, name):
    theirs = need("transformers").AutoTokenizer.from_pretrained(pretrained(name))
    expected = theirs(TEXTS, padding=True, padding_side="right")
    already = lw.from_rows([dict(theirs(text)) for text in TEXTS], tokenizer=theirs)
    assert {key: first_batch(already)[key] for key in expected} == dict(expected)
    for tokenizer in (name, theirs):
        batch = first_batch(tokenized(tokenizer))
        assert batch["text"] == expected["input_ids"]
        assert batch["text_lengths"] == list(map(sum, expected["attention_mask"]))


def test_special_tokens_come_once_and_keep_tags_aligned():
    ends = {"type": "BertProcessing", "sep": ["[SEP]", 2], "cls": ["[CLS]", 1]}
    tokenizer = word_tokenizer(["[PAD]", "[CLS]", "[SEP]", "to", "be"], post_processor=ends)
    dataset = lw.from_rows([{"text": "to be", "tags": ["A", "B"]}], text="text", label="tags", tokenizer=tokenizer)
    batch = first_batch(dataset)
    assert (batch["text"], batch["tags"]) == ([[1, 3, 4, 2]], [[-100, 0, 1, -100]])
    assert lw.Loader(dataset, batch_size=1).targets_per_batch == 2
    by_hand = dataset.map(lambda row: {"text": np.concatenate([[1], row["text"], [2]])})
    assert first_batch(by_hand)["text"] == [[1, 3, 4, 2]]
    assert first_batch(dataset, lw.NextToken())["inputs"] == [[1, 3, 4]]
    with pytest.raises(ValueError, match="needs 4 on its own"):
        lw.Loader(dataset, max_tokens=3)


def test_a_target_text_ends_as_its_tokenizer_ends_it(pretrained):
    pairs = [{"input_ids": "hello big world", "labels": "ja gut"}, {"input_ids": "no", "labels": "ja"}]
    named = lw.from_rows(pairs, text=["input_ids", "labels"], tokenizer=pretrained(T5))
    pairs = [{"source": pair["input_ids"], "reply": pair["labels"]} for pair in pairs]
    plain = lw.from_rows(pairs, text=["source", "reply"], tokenizer=T5)
    renamed = plain.map(lambda row: {"input_ids": row["source"], "labels": row["reply"]}, drop=["source", "reply"])
    for dataset in named, renamed:
        assert first_batch(dataset)["labels"] == [[2662, 1806, 1], [2662, 1, -100]]
        assert lw.Loader(dataset, batch_size=2).targets_per_batch == 5
    assert first_batch(plain, lw.Padded("source"), keep="reply")["reply"] == [[2662, 1806, 1], [2662, 1, 0]]


def test_special_tokens_that_map_adds_are_not_added_again(pretrained):
    rows = lw.from_rows([{"text": "hello big world"}, {"text": "no"}], text="text", tokenizer=pretrained(BERT))
    cut = rows.map(lambda row: {"text": np.r_[101, row["text"], 102][:4]})
    assert first_batch(cut)["text"] == [[101, 7592, 2502, 2088], [101, 2053, 102, 0]]
