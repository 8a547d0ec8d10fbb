import warnings

import numpy as np
import pytest
from helpers import linux_only, need, run_ranks, streamed

import lengthwise as lw

torch, transformers, datasets = need("torch"), need("transformers"), need("datasets")
need("torchaudio")
exact, hf = need("integration.exact"), need("lengthwise.hf")
F = torch.nn.functional


def assert_same_weights(one, other, atol=3e-6):
    for first, second in zip(one.parameters(), other.parameters(), strict=True):
        torch.testing.assert_close(first, second, atol=atol, rtol=0)


def pair(folder, task="classifier", rows=None, methods=None, given=None, model=None, ours=None, **options):
    """The stock Trainer on whole batches, and ours, both trained. The rows fill their steps."""
    rows = exact.own_rows(task)[:24] if rows is None else rows
    options = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1} | options
    trainers = []
    for base, more, changes in [(transformers.Trainer, {}, {}), (hf.Trainer, {"batch_price": 4}, ours or {})]:
        kind = type("Mine", (base,), methods or {})
        inputs = {"data_collator": exact.collate, "train_dataset": rows} | (given or {}) | more
        trainers.append(
            kind(model() if model else exact.model_of(task), exact.arguments(folder, **options | changes), **inputs)
        )
        trainers[-1].train()
    assert_same_weights(*(each.model for each in trainers))
    return trainers


@pytest.mark.filterwarnings("error:.*stock Trainer")
@pytest.mark.parametrize(
    "options",
    [
        {"ours": {"gradient_accumulation_steps": 2, "per_device_train_batch_size": 4}, "data_seed": 5},
        {"dataloader_drop_last": True, "per_device_train_batch_size": 7},
        {"dataloader_num_workers": 1, "max_steps": 4},
        {"label_smoothing_factor": 0.1},
    ],
    ids=str,
)
def test_one_changed_import_trains_the_same_model(tmp_path, options):
    rows = datasets.Dataset.from_list([row | {"note": "unused"} for row in exact.own_rows("classifier")[:24]])
    stock, ours = pair(tmp_path, rows=rows.shuffle(1), include_num_input_tokens_seen="non_padding", **options)
    for name in ("global_step", "epoch", "num_input_tokens_seen"):
        assert getattr(ours.state, name) == getattr(stock.state, name)
    assert 0 < ours.state.total_flos < stock.state.total_flos
    losses = [each.state.log_history[-1]["train_loss"] for each in (ours, stock)]
    assert losses[0] == pytest.approx(losses[1], 1e-5)


def loss_by(function):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**{name: value for name, value in inputs.items() if name != "labels"})
        loss = function(outputs.logits, inputs["labels"])
        return (loss, outputs) if return_outputs else loss

    return {"compute_loss": compute_loss}


def each_row(logits, labels):
    losses = F.cross_entropy(logits[:, :-1].mT, labels[:, 1:], reduction="none")
    return (losses.sum(1) / (labels[:, 1:] != -100).sum(1).clamp(1)).mean()


@pytest.mark.filterwarnings("error:.*stock Trainer")
@pytest.mark.parametrize(
    ("task", "function"),
    [
        ("classifier", F.cross_entropy),
        ("classifier", lambda logits, labels: F.cross_entropy(logits, labels, reduction="sum")),
        ("causal", lambda logits, labels: F.cross_entropy(logits[:, :-1].mT, labels[:, 1:])),
        ("causal", each_row),
    ],
)
def test_a_users_own_loss_is_weighted_as_it_averages(tmp_path, task, function):
    pair(tmp_path, task, methods=loss_by(function))


def with_batch_norm():
    model = exact.model_of("classifier")
    model.classifier = torch.nn.Sequential(torch.nn.BatchNorm1d(8), model.classifier)
    return model


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(exact.own_rows("classifier"))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"methods": loss_by(lambda x, y: F.cross_entropy(x, y, torch.tensor([1.0, 3, 9])))}, "class weights"),
        ({"methods": loss_by(lambda x, y: F.cross_entropy(x @ x.T, torch.arange(len(x))))}, "in-batch negatives"),
        ({"model": with_batch_norm}, "batch norm"),
        ({"rows": Stream(), "max_steps": 2}, "stream"),
        ({"rows": [{"input_ids": [n + 3, 0], "labels": n % 3} for n in range(16)]}, "all 2 long"),
        ({"rows": list(range(16)), "given": {"data_collator": lambda rows: exact.collate(
            [exact.own_rows("classifier")[row] for row in rows])}}, "lengths are not known"),
    ],
)  # fmt: skip
def test_where_it_cannot_be_exact_it_says_so_and_trains_as_the_stock_one(tmp_path, options, reason):
    with pytest.warns(UserWarning, match=f"stock Trainer's batches.*{reason}"):
        pair(tmp_path, **options)


def padded_rows(task, label_pad=-100, side="right"):
    """As `padding="max_length"` gives them."""

    def padded(name, values):
        padding = [label_pad if name == "labels" else 0] * (128 - len(values))
        return [*values, *padding] if side == "right" else [*padding, *values]

    rows = exact.own_rows(task)[:24]
    if task == "causal":  # Nothing predicts the first token, and the stock Trainer of version 4 would count it.
        rows = [row | {"labels": [-100, *row["labels"][1:]]} for row in rows]
    return [{name: padded(name, each) if np.ndim(each) else each for name, each in row.items()} for row in rows]


@pytest.mark.filterwarnings("error:.*stock Trainer")
@pytest.mark.parametrize("holder", [list, datasets.Dataset.from_list])
@pytest.mark.parametrize("task", ["classifier", "causal", "t5", "own loss"])
def test_rows_that_are_padded_already_train_without_their_padding(tmp_path, task, holder):
    task, methods = ("classifier", loss_by(F.cross_entropy)) if task == "own loss" else (task, None)
    places = []

    def model():
        made = exact.model_of(task)
        made.register_forward_pre_hook(
            lambda _, __, keys: places[-1].append(keys["input_ids"].numel()), with_kwargs=True
        )
        places.append([])
        return made

    collator = {"data_collator": transformers.default_data_collator}
    pair(tmp_path, rows=holder(padded_rows(task)), methods=methods, given=collator, model=model)
    assert sum(places[1]) < sum(places[0]) / 3


def with_pooler(pool):
    class Pooled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.embed, self.weights = torch.nn.Embedding(50, 3), torch.nn.Parameter(torch.rand(128))

        def forward(self, input_ids, attention_mask, labels):
            return {"loss": F.cross_entropy(pool(self.embed(input_ids), self.weights), labels)}

    return Pooled


@pytest.mark.parametrize(
    ("task", "padding", "model", "reason"),
    [
        ("causal", {"label_pad": 0}, None, "none ends in padding"),
        ("causal", {"side": "left"}, None, "none ends in padding"),
        ("classifier", {}, with_pooler(lambda steps, _: steps.mean(dim=1)), "sees its padding"),
        ("classifier", {}, with_pooler(lambda steps, weights: weights @ steps), "fails on a single row"),
    ],
)
@pytest.mark.parametrize("size", [1, 8])
def test_padding_that_counts_is_kept(tmp_path, task, padding, model, reason, size):
    given = {"data_collator": transformers.default_data_collator}
    with pytest.warns(UserWarning, match=reason):
        pair(tmp_path, task, padded_rows(task, **padding), given=given, model=model, per_device_train_batch_size=size)


def test_class_weights_are_found_where_one_class_is_rare(tmp_path):
    rows = [row | {"labels": int(n == 7)} for n, row in enumerate(exact.own_rows("classifier")[:24] * 5)]
    with pytest.warns(UserWarning, match="class weights"):
        pair(tmp_path, rows=rows, methods=loss_by(lambda x, y: F.cross_entropy(x, y, torch.tensor([1.0, 9, 1]))))


def bert_for(kind):
    def model():
        config = exact.model_of("classifier").config  # This also sets the seed.
        config.num_labels = 2
        return getattr(transformers, kind)(config)

    return model


def test_a_softmax_over_positions_sees_the_padding(tmp_path):
    rows = [
        {"input_ids": row["input_ids"], "start_positions": 0, "end_positions": 1} for row in exact.own_rows("causal")
    ]
    with pytest.warns(UserWarning, match="sees its padding"):
        pair(tmp_path, rows=rows, model=bert_for("BertForQuestionAnswering"))


@pytest.mark.filterwarnings("error:.*stock Trainer")
def test_multiple_choice(tmp_path):
    def collate(rows):
        flat = exact.collate(
            [{"input_ids": ids, "attention_mask": [1] * len(ids)} for row in rows for ids in row["input_ids"]]
        )
        return {name: value.view(len(rows), 2, -1) for name, value in flat.items()} | {
            "labels": torch.ones(len(rows)).long()
        }

    rows = [{"input_ids": [row["input_ids"], row["input_ids"][1:]]} for row in exact.own_rows("causal")[:24]]
    pair(tmp_path, rows=rows, model=bert_for("BertForMultipleChoice"), given={"data_collator": collate})


def test_a_layout_falls_back_on_stock_batches_too(tmp_path):
    options = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}
    ours = exact.trainer_of("classifier", tmp_path, False, model=with_batch_norm(), **options)
    rows = {"train_dataset": exact.own_rows("classifier")[:24], "data_collator": exact.collate}
    ours.train_dataset = ours.train_dataset.select(range(24))
    with pytest.warns(UserWarning, match="batch norm"):
        ours.train()
    stock = transformers.Trainer(with_batch_norm(), exact.arguments(tmp_path, **options), **rows)
    stock.train()
    assert_same_weights(ours.model, stock.model)


def test_padding_on_the_left_is_seen_by_a_model_with_absolute_positions(tmp_path):
    dataset, layout = exact.data_of("classifier")[0], lw.ModelInputs(labels="label", side="left")
    with pytest.warns(UserWarning, match="sees its padding"):
        hf.Trainer(
            exact.model_of("classifier"), exact.arguments(tmp_path), train_dataset=dataset, layout=layout
        ).train()


def test_a_users_own_sampler_and_training_step_are_kept(tmp_path):
    seen = []

    def training_step(self, model, inputs, num_items_in_batch=None):
        seen.append(len(inputs["labels"]))
        return super(type(self), self).training_step(model, inputs, num_items_in_batch)

    methods = {
        "_get_train_sampler": lambda self, dataset=None: [3, 1, 4, 1, 5, 9, 2, 6],
        "training_step": training_step,
    }
    pair(tmp_path, methods=methods)
    assert sum(seen) == 4 * 8 and len(seen) > 4


def test_lora(tmp_path):
    peft = need("peft")
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    ours = exact.trainer_of("causal", tmp_path, True, model=peft.get_peft_model(exact.model_of("causal"), config))
    expected = peft.get_peft_model(exact.model_of("causal"), config)
    optimizer = torch.optim.SGD(expected.parameters(), exact.RATE)
    for batch in exact.stock_order(exact.own_rows("causal")):
        expected(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    ours.train()
    assert_same_weights(ours.model, expected)


@pytest.mark.parametrize("is_own", [True, False])
@pytest.mark.parametrize("step", [2, 4, 7])
def test_a_checkpoint_resumes_exactly_dropout_and_all(tmp_path, is_own, step):
    def trained(**options):
        torch.manual_seed(0)
        model = transformers.BertForSequenceClassification(transformers.BertConfig(**exact.SIZES, num_labels=3))
        saving = {"save_strategy": "steps", "save_steps": 1, "num_train_epochs": 3}
        trainer = exact.trainer_of("classifier", tmp_path, is_own, model=model, **saving)
        trainer.train(**options)
        return model

    assert_same_weights(trained(), trained(resume_from_checkpoint=str(tmp_path / f"checkpoint-{step}")), atol=0)


def test_a_checkpoint_resumes_with_other_batches(tmp_path):
    exact.trainer_of("causal", tmp_path, False, save_strategy="steps", save_steps=3).train()
    other = exact.trainer_of("causal", tmp_path, False, per_device_train_batch_size=2, gradient_accumulation_steps=4)
    other.train(resume_from_checkpoint=str(tmp_path / "checkpoint-3"))
    exact.assert_as_shuffled("causal", other.model)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("BloomForCausalLM", {"hidden_size": 8, "n_layer": 1, "n_head": 2}),
        ("MptForCausalLM", {"d_model": 8, "n_layers": 1, "n_heads": 2}),
        ("MambaForCausalLM", {"hidden_size": 8, "num_hidden_layers": 1}),
        ("RobertaForCausalLM", exact.SIZES | {"is_decoder": True}),
        ("ModernBertForMaskedLM", exact.SIZES | dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)),
    ],
)
def test_a_model_that_does_not_keep_packed_rows_apart_is_refused(tmp_path, kind, config):
    kind = getattr(transformers, kind)
    trainer = exact.trainer_of("packed", tmp_path, False, model=kind(kind.config_class(**config | {"vocab_size": 50})))
    with pytest.raises(ValueError, match="rows in a pack .* Use ModelInputs"):
        trainer.train()


def test_evaluation_during_training_leaves_it_exact(tmp_path):
    dataset, layout = exact.data_of("causal")
    options = exact.arguments(tmp_path, eval_strategy="steps", eval_steps=3, include_for_metrics=["inputs", "loss"])

    def metrics(found):
        assert [row[row > 0].tolist() for row in found.inputs] == [row["text"].tolist() for row in dataset]
        return {"rows": len(found.losses), "width": found.predictions.ndim}

    given = {"train_dataset": dataset, "eval_dataset": {"a": dataset}, "compute_metrics": metrics}
    given |= {"preprocess_logits_for_metrics": lambda logits, labels: logits.argmax(-1)}
    trainer = hf.Trainer(exact.model_of("causal"), options, data_collator=layout, **given)
    trainer.train()
    exact.assert_as_shuffled("causal", trainer.model)
    assert {(log["eval_a_rows"], log["eval_a_width"]) for log in trainer.state.log_history[:-1]} == {(25, 2)}
    with pytest.raises(ValueError, match="needs a layout"):
        hf.Trainer(exact.model_of("causal"), exact.arguments(tmp_path), train_dataset=dataset).train()


def test_generation_comes_in_the_datasets_order(tmp_path):
    class Seq2SeqTrainer(hf.Mixin, transformers.Seq2SeqTrainer):
        pass

    options = {"predict_with_generate": True, "generation_max_length": 6}
    options = exact.arguments(tmp_path, transformers.Seq2SeqTrainingArguments, **options)
    rows, model = exact.own_rows("t5"), exact.model_of("t5")
    model.lm_head.weight = torch.nn.Parameter(torch.randn(50, 8))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*stock Trainer")
        ours = Seq2SeqTrainer(model, options, data_collator=exact.collate, batch_price=4).predict(rows)
    stock = transformers.Seq2SeqTrainer(model, options, data_collator=exact.collate).predict(rows)
    assert (ours.predictions == stock.predictions).all() and len(np.unique(ours.predictions, axis=0)) > 3
    assert (np.maximum(ours.label_ids, 0) == np.maximum(stock.label_ids, 0)).all()


def test_predictions_without_labels(tmp_path):
    rows = [{name: row[name] for name in ("input_ids", "attention_mask")} for row in exact.own_rows("classifier")]
    model, options = exact.model_of("classifier"), exact.arguments(tmp_path)
    stock = transformers.Trainer(model, options, data_collator=exact.collate).predict(rows)
    ours = hf.Trainer(model, options, layout=lw.ModelInputs()).predict(exact.data_of("classifier")[0])
    np.testing.assert_allclose(ours.predictions, stock.predictions, atol=1e-7)
    assert ours.label_ids is None and "test_loss" not in ours.metrics


def test_a_streamed_store_trains_and_predicts_as_a_local_one(tmp_path):
    """One step of all the rows has the same gradient in any order."""
    local, layout, found = exact.data_of("classifier")[0], lw.ModelInputs(labels="label"), []
    for dataset in (local, streamed(local)):
        options = exact.arguments(tmp_path, per_device_train_batch_size=len(local), gradient_accumulation_steps=1)
        trainer = hf.Trainer(exact.model_of("classifier"), options, train_dataset=dataset, layout=layout)
        trainer.train()
        found.append(trainer.predict(dataset).predictions)
    np.testing.assert_allclose(*found, atol=1e-5)


@linux_only
def test_a_stream_resumes_in_the_middle_of_an_epoch_only_on_as_many_ranks(tmp_path):
    exact.data_of("classifier")[0].save(tmp_path / "store", shard_bytes=300)
    done = run_ranks(2, exact.__file__, "streaming", tmp_path)
    assert done.returncode == 0, done.stderr[-6000:]
    with pytest.raises(ValueError, match="shared out for 2 process"):
        exact.on_a_stream(tmp_path).train(str(tmp_path / "checkpoint-2"))
    assert exact.on_a_stream(tmp_path).train(str(tmp_path / "checkpoint-4")).global_step == 8
