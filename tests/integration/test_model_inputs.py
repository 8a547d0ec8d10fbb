"""`ModelInputs` against each model's own tokenizer and collator."""

import pickle

import numpy as np
import pytest
from helpers import first_batch, need, plain

import lengthwise as lw

transformers = need("transformers")
need("torch")

MODELS = [
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "google-t5/t5-small",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
SENTENCE = "The naïve Übermensch doesn't tokenize 12345 antidisestablishmentarianism , 東京 well !"
WORDS = SENTENCE.split()
RANDOM = np.random.default_rng(0)
ROWS = [
    {name: " ".join(RANDOM.choice(WORDS, RANDOM.integers(1, 9))) for name in ("text", "other")}
    | {"label": row % 3, "score": row / 4, "scores": [row % 2 * 1.0, 0.5]}
    for row in range(40)
]
TEXTS, OTHERS = ([row[name] for row in ROWS] for name in ("text", "other"))


@pytest.fixture(scope="module", params=[(name, how) for name in MODELS for how in ("name", "object")], ids=str)
def model(request, pretrained):
    """The tokenizer, what is given to the reader for it, and the rows."""
    name, how = request.param
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained(name))
    given = name if how == "name" else tokenizer
    dataset = lw.from_rows(ROWS, text=["text", "other"], tokenizer=given)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer, given, dataset


def cut(most):
    return {"truncation": most is not None, "max_length": most}


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("most", [None, 9, 12])
@pytest.mark.parametrize("pair", [None, "other"])
def test_texts_and_pairs_with_classes(model, pair, most, side):
    tokenizer, _, dataset = model
    expected = dict(tokenizer(TEXTS, pair and OTHERS, padding=True, padding_side=side, **cut(most)))
    assert first_batch(dataset, lw.ModelInputs(pair=pair, truncate=most, side=side)) == expected
    loader = lw.Loader(dataset, lw.ModelInputs("text", pair, "label", most, side), batch_size=40, order="sequential")
    assert plain(next(iter(loader))) == expected | {"labels": [row["label"] for row in ROWS]}
    whole = [len(ids) for ids in tokenizer(TEXTS, pair and OTHERS)["input_ids"]]
    over = [length - most for length in whole if most and length > most]
    counted = {"rows that are truncated": len(over), "truncated tokens": sum(over)} if most else {}
    assert loader.report().left_out == counted and loader.targets_per_batch == 40


@pytest.mark.parametrize("name", ["label", "score", "scores"])
def test_types_are_the_collators(model, name):
    tokenizer, _, dataset = model
    collate = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)
    expected = collate([{**tokenizer(row["text"]), "label": row[name]} for row in ROWS])
    options = {"batch_size": 40, "order": "sequential", "pad_to_multiple": 8, "output": "torch"}
    batch = next(iter(lw.Loader(dataset, lw.ModelInputs(labels=name), **options)))
    assert batch.keys() == expected.keys()
    assert all(value.dtype == expected[key].dtype and value.equal(expected[key]) for key, value in batch.items())


@pytest.mark.parametrize("most", [None, 9])
@pytest.mark.parametrize("labels", ["text", "other"])
def test_causal_and_seq2seq_labels(model, labels, most):
    tokenizer, given, dataset = model
    features = [dict(tokenizer(row["text"], text_target=row[labels], **cut(most))) for row in ROWS]
    expected = plain(transformers.DataCollatorForSeq2Seq(tokenizer)([dict(each) for each in features]))
    layout = lw.ModelInputs(labels=labels, truncate=most)
    assert first_batch(dataset, layout) == expected
    targets = sum(len(each["labels"]) - (labels == "text") for each in features)
    assert next(iter(lw.Steps(dataset, layout, size=40))).targets == targets
    # The same from rows that were tokenized elsewhere, without truncation.
    done = lw.from_rows((tokenizer(row["text"], text_target=row[labels]) for row in ROWS), tokenizer=given)
    layout = lw.ModelInputs("input_ids", labels="labels", truncate=most)
    assert first_batch(done, layout) == expected and next(iter(lw.Steps(done, layout, size=40))).targets == targets


@pytest.mark.parametrize("most", [None, 9])
def test_tags_go_to_the_first_subword_of_their_word(model, most, tmp_path):
    tokenizer, given, _ = model
    options = {"add_prefix_space": True} if "t5" not in tokenizer.name_or_path else {}
    splitter = transformers.AutoTokenizer.from_pretrained(
        tokenizer.name_or_path, pad_token=tokenizer.pad_token, **options
    )
    rows = [{"words": text.split(), "tags": ["AB"[len(word) % 2] for word in text.split()]} for text in TEXTS]
    features = []
    for row in rows:
        spaced = [f" {word}" for word in row["words"]] if "Smol" in tokenizer.name_or_path else row["words"]
        encoded = splitter(spaced, is_split_into_words=True, **cut(most))
        words = encoded.word_ids()
        firsts = [word is not None and word != before for word, before in zip(words, [None, *words])]
        tags = ["AB".index(row["tags"][word]) if first else -100 for word, first in zip(words, firsts)]
        features.append({**encoded, "labels": tags})
    expected = plain(transformers.DataCollatorForTokenClassification(splitter)(features))
    dataset = lw.from_rows(rows, text="words", label="tags", tokenizer=given, out=tmp_path / "store")
    layout = lw.ModelInputs("words", labels="tags", truncate=most)
    assert first_batch(dataset, layout) == expected
    assert next(iter(lw.Steps(dataset, layout, size=40))).targets == (np.array(expected["labels"]) != -100).sum()


@pytest.mark.parametrize("pair", [None, OTHERS])
def test_a_tokenizer_that_truncates_on_the_left(pretrained, tmp_path, pair):
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained(MODELS[0]), truncation_side="left")
    dataset = lw.from_rows(ROWS, text=["text", "other"], tokenizer=tokenizer, out=tmp_path / "store")
    expected = dict(tokenizer(TEXTS, pair, padding=True, **cut(9)))
    assert first_batch(dataset, lw.ModelInputs(pair=pair and "other", truncate=9)) == expected
    done = pickle.loads(pickle.dumps(lw.from_rows(map(tokenizer, TEXTS), tokenizer=tokenizer)))
    assert pair or first_batch(done, lw.ModelInputs("input_ids", truncate=9)) == expected


@pytest.mark.parametrize("kind", ["NllbTokenizer", "MBartTokenizer", "MBart50Tokenizer"])
def test_labels_get_the_code_of_their_own_language(kind, tmp_path):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *sorted(set(SENTENCE) - {" "})]
    is_nllb = kind == "NllbTokenizer"
    vocab = {piece: id for id, piece in enumerate(pieces)} if is_nllb else [(piece, -1.0) for piece in pieces]
    english, german, french = ["eng_Latn", "deu_Latn", "fra_Latn"] if is_nllb else ["en_XX", "de_DE", "fr_XX"]
    tokenizer = getattr(transformers, kind)(vocab=vocab, src_lang=english, tgt_lang=german)
    features = [dict(tokenizer(row["text"], text_target=row["other"], **cut(30))) for row in ROWS]
    expected = plain(transformers.DataCollatorForSeq2Seq(tokenizer)(features))
    assert set(tokenizer("")["input_ids"]) != set(tokenizer(text_target="")["input_ids"])

    def read(given, **options):
        return lw.from_rows(ROWS, text=["text", "other"], tokenizer=given, **options)

    layout, dataset = lw.ModelInputs(labels="other", truncate=30), read(tokenizer, out=tmp_path / "store")
    assert first_batch(dataset, layout) == first_batch(pickle.loads(pickle.dumps(read(tokenizer))), layout) == expected
    tokenizer.save_pretrained(tmp_path / "files")
    with pytest.raises(ValueError, match="tgt_lang"):
        first_batch(read(tmp_path / "files"), layout)
    tokenizer.src_lang = french
    with pytest.raises(ValueError, match="another tokenizer"):
        lw.concat(dataset, read(tokenizer))


def test_a_model_without_token_types_gets_none(pretrained):
    dataset = lw.from_rows(ROWS, text="text", tokenizer=pretrained("distilbert/distilbert-base-uncased"))
    assert list(first_batch(dataset, lw.ModelInputs())) == ["input_ids", "attention_mask"]
    assert "token_type_ids" in first_batch(dataset, lw.ModelInputs(token_types=True))


def test_what_cannot_be_labels_is_named(pretrained):
    name = pretrained(MODELS[0])
    rows = [{"words": ["antidisestablishmentarianism", "b"], "ner": [1, 0], "note": "x"}]
    dataset = lw.from_rows(rows, text="words", tokenizer=name)
    for layout, message in [
        (lw.ModelInputs("words", labels="ner"), "label='ner'"),
        (lw.ModelInputs("words", labels="note"), "label='note'"),
        (lw.ModelInputs("words", "words", labels="words"), "With a pair"),
        (lw.ModelInputs("words", truncate=2), "no room"),
    ]:
        with pytest.raises(ValueError, match=message):
            first_batch(dataset, layout)
    with pytest.raises(ValueError, match="Row 0: 'tags' has 1 tags for 2 words"):
        lw.from_rows([{"words": ["a", "b"], "tags": ["O"]}], text="words", label="tags", tokenizer=name)
