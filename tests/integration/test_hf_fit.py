"""A lengthwise dataset and layout in the Trainer: what a newcomer does, and the slips that would train nonsense."""

import pytest
from helpers import need

import lengthwise as lw

torch, transformers = need("torch"), need("transformers")
need("torchaudio")
exact, hf = need("integration.exact"), need("lengthwise.hf")
BERT = "google-bert/bert-base-uncased"
ROWS = [{"text": "a fine film " * (1 + n % 4), "label": ("bad", "good")[n % 2]} for n in range(8)]
CLASSES = lw.ModelInputs(labels="label")


@pytest.fixture(scope="module")
def tokenizer(pretrained):
    return transformers.AutoTokenizer.from_pretrained(pretrained(BERT))


def read(tokenizer, rows=ROWS, **options):
    return lw.from_rows(rows, text="text", label="label", tokenizer=tokenizer, **options)


def trainer_on(dataset, folder, config=None, **options):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.from_pretrained(BERT, **sizes, **config or {})
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    return hf.Trainer(model, exact.arguments(folder), train_dataset=dataset, **{"layout": CLASSES} | options)


def test_rows_to_predict_need_no_labels(tokenizer, tmp_path):
    trainer = trainer_on(read(tokenizer), tmp_path)
    unlabelled = lw.from_rows([{"text": row["text"]} for row in ROWS], text="text", tokenizer=tokenizer)
    found = trainer.predict(unlabelled)
    expected = trainer.model(**tokenizer([row["text"] for row in ROWS], padding=True, return_tensors="pt")).logits
    torch.testing.assert_close(torch.from_numpy(found.predictions), expected)
    assert found.label_ids is None


def test_a_file_that_was_read_apart_must_have_the_same_ids(tokenizer, tmp_path):
    train = read(tokenizer)
    trainer = trainer_on(train, tmp_path)
    for other in read(tokenizer, ROWS[1::2]), read("char"):
        with pytest.raises(ValueError, match="vocab=train_dataset"):
            trainer.evaluate(other)
    assert trainer.predict(read("char", ROWS[1::2], vocab=train)).label_ids.tolist() == [1] * 4


@pytest.mark.parametrize(("name", "is_told"), [("char", False), ("char", True), ("openai-community/gpt2", True)])
def test_ids_of_another_tokenizer_are_refused(tokenizer, tmp_path, name, is_told):
    with pytest.raises(ValueError, match="the model's own tokenizer"):
        trainer_on(read(name), tmp_path, processing_class=tokenizer if is_told else None).train()


def test_the_classes_must_be_the_models(tokenizer, tmp_path):
    names = {"id2label": {0: "good", 1: "bad"}}
    with pytest.raises(ValueError, match="label_vocab"):
        trainer_on(read(tokenizer), tmp_path, names).train()
    assert trainer_on(read(tokenizer, label_vocab=["good", "bad"]), tmp_path, names).train().global_step == 2
    with pytest.raises(ValueError, match="3 classes, and the model 2"):
        trainer_on(read(tokenizer, [*ROWS, {"text": "eh", "label": "so-so"}]), tmp_path).train()


def test_a_model_is_saved_with_its_tokenizer_or_says_that_it_is_not(tokenizer, tmp_path):
    trainer_on(read(tokenizer), tmp_path, processing_class=tokenizer).save_model(tmp_path / "with")
    assert lw.from_rows(ROWS, text="text", tokenizer=tmp_path / "with").vocab() == read(tokenizer).vocab()
    with pytest.warns(UserWarning, match="processing_class"):
        trainer_on(read(tokenizer), tmp_path).save_model(tmp_path / "without")
    for name, message in [("without", "holds no tokenizer"), ("nowhere", "no such file")]:
        with pytest.raises(ValueError, match=message):
            read(tmp_path / name)


def test_label_smoothing_with_an_encoder_and_a_decoder(tmp_path):
    options = {"label_smoothing_factor": 0.1, "per_device_train_batch_size": exact.COUNT}
    options |= {"gradient_accumulation_steps": 1}
    ours, model = exact.trainer_of("t5", tmp_path, is_own=False, **options), exact.model_of("t5")
    ours.train()

    def collate(rows):
        batch = exact.collate(rows)
        return batch | {"decoder_input_ids": model.prepare_decoder_input_ids_from_labels(batch["labels"])}

    transformers.Trainer(model, exact.arguments(tmp_path, **options), collate, exact.own_rows("t5")).train()
    torch.testing.assert_close(list(ours.model.parameters()), list(model.parameters()), atol=3e-6, rtol=0)


def test_what_cannot_work_is_named_before_training(tmp_path):
    def train(dataset, layout):
        hf.Trainer(exact.model_of("causal"), exact.arguments(tmp_path), train_dataset=dataset, layout=layout).train()

    pairs = exact.data_of("t5")[0]
    late = lw.from_rows({"text": [5] * 9, "loss_mask": [0] * first + [1] * (9 - first)} for first in (3, 6))
    for dataset, layout, message in [
        (pairs, lw.ModelInputs(labels="reply"), "read_chat"),
        (pairs, lw.NextToken("text", bos_id=1, eos_id=2), "Use ModelInputs"),
        (pairs, lw.ModelInputs, "must be one such as"),
        (exact.data_of("classifier")[0], lw.ModelInputs("text", "label"), "labels='label'"),
        (exact.own_rows("causal"), lw.ModelInputs(), "needs a lengthwise dataset"),
        (late, lw.ModelInputs(labels="text", truncate=3), "2 of 2 rows have no target"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            train(dataset, layout)
    with pytest.warns(UserWarning, match="1 of 2 rows have no target"):
        train(late, lw.ModelInputs(labels="text", truncate=5))
    with pytest.raises(TypeError, match="Put Mixin first"):
        type("Mine", (transformers.Seq2SeqTrainer, hf.Mixin), {})
