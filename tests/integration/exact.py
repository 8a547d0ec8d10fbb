"""Train on `Steps` and on whole shuffled batches, and compare the weights: alone, or as torchrun exact.py JOB FOLDER"""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torchaudio
import transformers
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

import lengthwise as lw
from lengthwise import hf

COUNT, SIZE, RATE = 25, 8, 0.1  # The last step has one row, which is fewer than two ranks.
RANDOM = np.random.default_rng(0)
ROWS = [
    {
        "text": RANDOM.integers(3, 50, length),
        "reply": RANDOM.integers(3, 50, RANDOM.integers(1, 12)),
        "loss_mask": np.arange(length) >= RANDOM.integers(0, length + 1),
        "label": int(RANDOM.integers(3)),
        "audio": RANDOM.normal(size=(length, 4)).astype(np.float32),
    }
    for length in RANDOM.lognormal(2.5, 0.9, COUNT).astype(int) + 2
]
SIZES = {"vocab_size": 50, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


class Transducer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.predictor = torch.nn.GRU(4, 50, batch_first=True), torch.nn.Embedding(50, 50)

    def forward(self, audio, audio_lengths, targets, target_lengths, predictor_inputs, **_):
        logits = self.encoder(audio)[0][:, :, None] + self.predictor(predictor_inputs)[:, None]
        loss = torchaudio.functional.rnnt_loss(logits.contiguous(), targets, audio_lengths, target_lengths, blank=0)
        return transformers.modeling_outputs.CausalLMOutput(loss=loss / 100)


def model_of(task):
    torch.manual_seed(0)
    if task in ("causal", "packed"):
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, use_cache=task == "packed"))
    if task == "classifier":
        config = transformers.BertConfig(**SIZES, num_labels=3, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        return transformers.BertForSequenceClassification(config)
    if task == "t5":
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(vocab_size=50, dropout_rate=0, decoder_start_token_id=0, **sizes)
        return transformers.T5ForConditionalGeneration(config)
    return Transducer()


def data_of(task):
    columns, layout = {
        "causal": (["text", "loss_mask"], lw.ModelInputs(labels="text")),
        "packed": (["text", "loss_mask"], lw.Packed("text", 128)),
        "classifier": (["text", "label"], lw.ModelInputs(labels="label")),
        "t5": (["text", "reply"], lw.ModelInputs(labels="reply")),
        "transducer": (["audio", "reply"], lw.Transducer("audio", "reply")),
    }[task]
    return lw.from_rows({name: row[name] for name in columns} for row in ROWS), layout


def whole_batches(task, **options):
    dataset, layout = data_of("causal" if task == "packed" else task)
    return lw.Loader(dataset, layout, output="torch", world_size=1, **options)


def trained_on(task, batches):
    model = model_of(task)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for batch in batches:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def assert_as_shuffled(task, model, batches=None):
    loader = whole_batches(task, batch_size=SIZE)
    expected = trained_on(task, batches or [*loader, *loader])
    assert not all(one.equal(other) for one, other in zip(expected.parameters(), model_of(task).parameters()))
    for one, other in zip(model.parameters(), expected.parameters(), strict=True):
        torch.testing.assert_close(one, other, atol=3e-6, rtol=1e-5)


def steps_of(task, **options):
    return lw.Steps(*data_of(task), size=SIZE, batch_price=4, output="torch", **options)


def loss_of(task, model, step, batch, number):
    if task in ("causal", "packed"):
        return model(**batch, use_cache=False, num_items_in_batch=step.targets_per_rank).loss
    shares = step.row_shares if task == "transducer" else step.target_shares
    return model(**batch).loss * shares[number]


def plain(folder, tasks=("causal", "packed", "classifier", "t5", "transducer")):
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    for task, shapes in [(task, None) for task in tasks] + [("causal", 2), ("classifier", 2)]:
        model, syncs = model_of(task), []
        wrapped, no_sync = model, contextlib.nullcontext
        if dist.is_initialized():
            wrapped = torch.nn.parallel.DistributedDataParallel(model)
            wrapped.register_comm_hook(None, counting(syncs))
            no_sync = wrapped.no_sync
        optimizer, steps = torch.optim.SGD(model.parameters(), RATE), steps_of(task, max_shapes=shapes)
        for step in [*steps, *steps]:
            for number, batch in enumerate(step):
                with no_sync() if number + 1 < len(step) else contextlib.nullcontext():
                    loss_of(task, wrapped, step, batch, number).backward()
            optimizer.step()
            optimizer.zero_grad()
        assert_as_shuffled(task, model)
        assert len(syncs) == 2 * len(steps) * dist.is_initialized()
        assert task == "packed" or steps.report().batches > len(steps)


def counting(syncs):
    def hook(state, bucket):
        syncs.extend([1] * bucket.is_last())
        return allreduce_hook(state, bucket)

    return hook


def accelerate(folder):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, step_scheduler_with_optimizer=False)
    for source in (steps_of("causal"), lw.Loader(*data_of("causal"), batch_size=4, output="torch")):
        model = model_of("causal")
        optimizer = torch.optim.SGD(model.parameters(), RATE)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1)
        model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
        for step in [*source, *source]:
            if isinstance(step, lw.Step):
                for number, batch in enumerate(step):
                    with accelerator.no_sync(model) if number + 1 < len(step) else contextlib.nullcontext():
                        accelerator.backward(loss_of("causal", model, step, batch, number))
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        assert scheduler.scheduler.last_epoch == 2 * len(source)
        if isinstance(source, lw.Steps):
            assert_as_shuffled("causal", model)


def lightning(folder):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.automatic_optimization = model_of("classifier"), False

        def on_train_start(self):
            if dist.is_initialized():
                self.trainer.model.register_comm_hook(None, counting(syncs))

        def training_step(self, step):
            optimizer = self.optimizers()
            for number, batch in enumerate(step):
                with optimizer.toggle_model(sync_grad=number + 1 == len(step)):
                    self.manual_backward(loss_of("classifier", self.model, step, batch, number))
            optimizer.step()
            optimizer.zero_grad()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), RATE)

    def fit(epochs, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        ranks = {"devices": 2, "strategy": "ddp"} if "RANK" in os.environ else {}
        trainer = lightning.Trainer(accelerator="cpu", default_root_dir=folder, max_epochs=epochs, **quiet, **ranks)
        trainer.fit(module := Module(), steps_of("classifier"), **options)
        return module, trainer

    syncs = []
    _, trainer = fit(1)
    module, _ = fit(2, ckpt_path=trainer.checkpoint_callback.best_model_path)
    assert_as_shuffled("classifier", module.model)
    assert len(syncs) == 8 * dist.is_initialized()


def arguments(folder, kind=transformers.TrainingArguments, **options):
    """Eight rows a step, on any number of processes."""
    accumulation = 2 // int(os.environ.get("WORLD_SIZE", 1))
    usual = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": accumulation, "num_train_epochs": 2}
    usual |= {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "max_grad_norm": 0, "seed": 0}
    usual |= {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
    return kind(str(folder), **usual | {"per_device_eval_batch_size": 3, "dataloader_pin_memory": False} | options)


def own_rows(task):
    """As a user who has no lengthwise dataset would have them."""
    batches = whole_batches(task, batch_size=1, order="sequential")
    return [{name: value[0].tolist() for name, value in batch.items()} for batch in batches]


def collate(rows):
    def padded(name, value):
        tensors = [torch.tensor(row[name]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, value) if tensors[0].ndim else torch.stack(tensors)

    return {name: padded(name, -100 if name == "labels" else 0) for name in rows[0]}


def stock_order(rows):
    orders = [torch.randperm(COUNT, generator=torch.Generator().manual_seed(epoch)) for epoch in range(2)]
    return [collate([rows[row] for row in some]) for order in orders for some in order.split(SIZE)]


def trainer_of(task, folder, is_own, kind=hf.Trainer, model=None, **options):
    dataset, layout = data_of(task)
    given = {"train_dataset": dataset, "layout": layout}
    given = {"train_dataset": own_rows(task), "data_collator": collate} if is_own else given
    return kind(model or model_of(task), arguments(folder, **options), batch_price=4, **given)


class OwnLoss(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        return (outputs.loss, outputs) if return_outputs else outputs.loss


def batch_sizes(model):
    sizes = []
    model.register_forward_pre_hook(lambda _, args, batch: sizes.append(len(batch["input_ids"])), with_kwargs=True)
    return sizes


def trainer(folder):
    for task, is_own in [(task, is_own) for task in ("causal", "classifier", "t5") for is_own in (True, False)]:
        ours = trainer_of(task, folder, is_own)
        sizes = batch_sizes(ours.model)
        ours.train()
        assert_as_shuffled(task, ours.model, stock_order(own_rows(task)) if is_own else None)
        assert max(sizes) <= 4 and len(set(sizes)) > 1
        assert_predicts_in_order(task, ours)
    ours = trainer_of("classifier", folder, is_own=False, kind=OwnLoss)
    ours.eval_dataset, ours.args.eval_strategy, ours.args.eval_steps = ours.train_dataset, "steps", 3
    ours.train()
    assert_as_shuffled("classifier", ours.model)
    assert sum("eval_loss" in log for log in ours.state.log_history) >= 2
    ours = trainer_of("packed", folder, is_own=False)
    ours.train()
    assert_as_shuffled("packed", ours.model)
    whole = next(iter(whole_batches("causal", batch_size=COUNT)))
    assert abs(ours.evaluate(ours.train_dataset)["eval_loss"] - ours.model(**whole).loss.item()) < 1e-5


def on_a_stream(folder, **options):
    stream = lw.load(folder / "store", cache_bytes=10**9)
    given = {"train_dataset": stream, "layout": data_of("classifier")[1]}
    return hf.Trainer(model_of("classifier"), arguments(folder, **options), **given)


def streaming(folder):
    whole = on_a_stream(folder, save_strategy="steps", save_steps=2)
    whole.train()
    resumed = on_a_stream(folder)
    resumed.train(str(folder / "checkpoint-2"))
    assert all(one.equal(other) for one, other in zip(whole.model.parameters(), resumed.model.parameters()))


def assert_predicts_in_order(task, trainer):
    seen = []
    trainer.compute_metrics = lambda found: seen.append(found) or {"rows": len(found.label_ids)}
    found = trainer.predict(trainer.train_dataset)
    whole = next(iter(whole_batches(task, batch_size=COUNT, order="sequential")))
    with torch.no_grad():
        expected = trainer.model.eval()(**whole)
    is_real = whole["labels"] != -100
    logits = found.predictions[0] if isinstance(found.predictions, tuple) else found.predictions
    np.testing.assert_allclose(logits[is_real], expected.logits[is_real], atol=1e-5)
    assert (found.label_ids == whole["labels"].numpy()).all() and (seen[0].label_ids == found.label_ids).all()
    assert abs(found.metrics["test_loss"] - expected.loss.item()) < 1e-5 and found.metrics["test_rows"] == COUNT
    assert abs(trainer.evaluate(trainer.train_dataset)["eval_loss"] - expected.loss.item()) < 1e-5


def trl(folder):
    import datasets
    import trl

    class SFTTrainer(hf.Mixin, trl.SFTTrainer):
        pass

    rows = [{"input_ids": row["text"].tolist()} for row in ROWS]
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    options = arguments(folder, trl.SFTConfig, bf16=False, gradient_checkpointing=False)
    given = {"args": options, "processing_class": tokenizer, "batch_price": 4}
    ours = SFTTrainer(model_of("causal"), train_dataset=datasets.Dataset.from_list(rows), **given)
    ours.train()
    assert_as_shuffled("causal", ours.model, stock_order([row | {"labels": row["input_ids"]} for row in rows]))
    dataset, layout = data_of("causal")
    ours = SFTTrainer(model_of("causal"), train_dataset=dataset, eval_dataset=dataset, layout=layout, **given)
    ours.train()
    assert_as_shuffled("causal", ours.model)
    whole = next(iter(whole_batches("causal", batch_size=COUNT)))
    assert abs(ours.evaluate(dataset)["eval_loss"] - ours.model(**whole).loss.item()) < 1e-5


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
    dist.barrier()
    os._exit(0)  # gloo's threads now and then abort the interpreter as it shuts down
