"""The Trainer beside the stock one and its own remedies for padding."""

import warnings
from functools import partial

import datasets
import torch
import transformers
import trl

import lengthwise as lw
from benchmarks.feeding import MODEL
from benchmarks.harness import drain, figure, medians, race, real_data, wanted
from lengthwise import hf

VOCAB, STEP_ROWS, LONGEST = 4096, 32, 1024


def small_llama():
    """Four layers of width 256. Ids are folded into a small vocabulary, so that the head does not take all the time."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4, "num_attention_heads": 4}
    return transformers.LlamaConfig(vocab_size=VOCAB, pad_token_id=0, use_cache=False, **sizes)


def corpora(tokenizer):
    if path := real_data("alpaca"):
        yield "Alpaca", lw.read_chat(path, tokenizer), 128
    if path := real_data("tinyshakespeare"):
        yield "Shakespeare", lw.read_text(path, tokenizer=tokenizer, separator="\n\n"), 384
    if path := real_data("multi30k/train.en.gz"):
        yield "Multi30k", lw.read_text(path, tokenizer=tokenizer), 1280


def arguments(folder, kind=transformers.TrainingArguments, **options):
    quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no", "dataloader_pin_memory": False}
    return kind(str(folder), num_train_epochs=1, **quiet, **options)


def silent(trainer):
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def training(name, rows, tokenizer, folder, accumulation):
    """One epoch of the same rows, from making the trainer to its last step."""
    batch_size = STEP_ROWS // accumulation
    sizes = {"per_device_train_batch_size": batch_size, "gradient_accumulation_steps": accumulation}
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)

    def train(kind, **options):
        model = transformers.LlamaForCausalLM(small_llama())
        silent(kind(model, arguments(folder, **sizes, **options), collator, rows)).train()

    def packed(length):
        """With as many tokens a step. Without flash attention, a pack attends over its whole length."""
        tokens = sum(map(len, rows["input_ids"])) / len(rows) * STEP_ROWS
        options = {"packing": True, "max_length": length, "bf16": False, "gradient_checkpointing": False}
        options |= {"per_device_train_batch_size": 1, "gradient_accumulation_steps": max(round(tokens / length), 1)}
        model = transformers.LlamaForCausalLM(small_llama())
        config = arguments(folder, trl.SFTConfig, **options)
        silent(trl.SFTTrainer(model, config, train_dataset=rows, processing_class=tokenizer)).train()

    least = max(map(len, rows["input_ids"]))
    peers = {"the stock Trainer": partial(train, transformers.Trainer)}
    for strategy in ("group_by_length", "batch_rebalance"):
        peers[strategy] = partial(train, transformers.Trainer, train_sampling_strategy=strategy)
    peers["TRL's packing"] = [partial(packed, length) for length in {max(least, 256), max(least, 512)}]
    targets = {"the stock Trainer": 2, "batch_rebalance": 1.1} if name == "Alpaca" else None
    title = f"Train on {name}, {accumulation} x {batch_size} rows a step"
    return race(title, partial(train, hf.Trainer), peers, targets, per=len(rows) / STEP_ROWS)


def predicting(name, rows, tokenizer, folder):
    model = transformers.LlamaForSequenceClassification(small_llama())
    inputs, collator = rows.remove_columns("labels"), transformers.DataCollatorWithPadding(tokenizer)
    ours, stock = (silent(kind(model, arguments(folder), collator)) for kind in (hf.Trainer, transformers.Trainer))
    peers = {"the stock Trainer": partial(stock.predict, inputs)}
    race(f"Predict on {name}", partial(ours.predict, inputs), peers, {"the stock Trainer": 1.5})


def planning(name, dataset, step_seconds):
    layout = lw.ModelInputs(labels="text")
    for ranks in (1, 8, 512):
        size = STEP_ROWS if ranks == 1 else 8 * ranks
        options = {"rank": 0, "world_size": ranks, "epoch_size": 32 * size, "batch_price": 48}
        steps = lw.Steps(dataset, layout, size=size, **options)
        seconds = medians([partial(drain, steps)])[0] / len(steps)
        report = (lw.Steps(dataset, layout, size=size, batch_price=48) if ranks == 1 else steps).report()
        title = f"Steps of {size} rows of {name} on {ranks} rank(s)"
        figure(f"{title}, padding", report.padding, 0.08 if (name, ranks) == ("Alpaca", 1) else None)
        figure(f"{title}, rank balance", report.rank_balance)
        figure(f"{title}, microseconds to plan one", seconds * 1e6, form=".0f")
        if step_seconds:
            share = seconds / (step_seconds * size / ranks / STEP_ROWS)
            figure(f"{title}, planning over a step", share, 0.01, form=".3%")


def run(scale, folder):
    transformers.logging.set_verbosity_error()
    datasets.disable_progress_bars()
    warnings.simplefilter("ignore")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    for name, dataset, count in corpora(tokenizer):
        dataset = dataset.select(dataset.lengths("text") <= LONGEST)
        count = min(max(round(count * scale / STEP_ROWS), 1) * STEP_ROWS, len(dataset))
        ids = [(row["text"] % VOCAB).tolist() for row in dataset.split(count / len(dataset), seed=1)[0]]
        rows = datasets.Dataset.from_dict({"input_ids": ids, "labels": ids})
        seconds = [training(name, rows, tokenizer, folder, accumulation) for accumulation in (4, 1)]
        predicting(name, rows, tokenizer, folder)
        if wanted(f"Steps of {name}"):
            planning(name, dataset, seconds[0])
