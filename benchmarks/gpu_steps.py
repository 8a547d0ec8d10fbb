"""What a batch costs on a CUDA device, and the Trainer there beside the stock one."""

from functools import partial

import torch
import transformers

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import figure, medians, race, wanted
from lengthwise import hf
from lengthwise.hf.price import price_for

VOCAB, STEP_ROWS, STEPS = 32000, 64, 4
# The width, the layers and the heads of each Llama.
MODELS = {"135M": (576, 30, 9), "1B": (2048, 16, 32), "3B": (3072, 28, 24)}
PRICES = (256, 512, 1024, 2048, 4096, 8192, 16384)


def llama(width, layers, heads):
    sizes = {"hidden_size": width, "intermediate_size": width * 8 // 3, "num_hidden_layers": layers}
    config = transformers.LlamaConfig(vocab_size=VOCAB, num_attention_heads=heads, use_cache=False, **sizes)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def rows():
    """Their lengths are spread about as those of instructions with their answers are."""
    lengths = inputs.rng().lognormal(5, 0.8, STEP_ROWS * STEPS).clip(16, 1024).astype(int)
    return [{"input_ids": ids, "labels": ids} for ids in (list(range(3, 3 + length)) for length in lengths)]


def passes(model, batches):
    for batch in batches:
        model(**batch).loss.backward()
    torch.cuda.synchronize()


def price(name, model):
    """The time of the smallest batch, over the time that each token adds to a large one."""
    batches = [torch.ones(size, dtype=torch.int64, device="cuda") for size in [(1, 16), (32, 256), (64, 256)]]
    least, half, whole = medians([partial(passes, model, [{"input_ids": ids, "labels": ids}]) for ids in batches])
    figure(f"{name}, milliseconds for the smallest batch", least * 1e3, form=".1f")
    figure(f"{name}, the same in tokens", least / ((whole - half) / (32 * 256)), form=",.0f")
    figure(f"{name}, the Trainer's estimate", price_for(model, torch.device("cuda")), form=",.0f")


def steps_at_each_price(name, model):
    dataset, layout = lw.from_rows(rows()), lw.ModelInputs("input_ids", labels="input_ids", pad_id=0)

    def epoch(batch_price):
        options = {"max_tokens": 16384, "batch_price": batch_price, "output": "torch", "device": "cuda"}
        passes(model, (batch for step in lw.Steps(dataset, layout, size=STEP_ROWS, **options) for batch in step))

    for batch_price, seconds in zip(PRICES, medians([partial(epoch, each) for each in PRICES])):
        figure(f"{name}, milliseconds a step at batch_price={batch_price}", seconds / STEPS * 1e3, form=".0f")


def padded(features):
    width = max(len(row["input_ids"]) for row in features)
    ids = torch.tensor([row["input_ids"] + [0] * (width - len(row["input_ids"])) for row in features])
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids.where(ids > 0, -100)}


def trainers(name, model, folder):
    def train(kind, **options):
        sizes = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": STEP_ROWS // 16}
        quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no"}
        trainer = kind(model, transformers.TrainingArguments(folder, num_train_epochs=1, **sizes, **quiet, **options))
        trainer.data_collator, trainer.train_dataset = padded, rows()
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        torch.cuda.synchronize()

    peers = {"the stock Trainer": partial(train, transformers.Trainer)}
    for strategy in ("group_by_length", "batch_rebalance"):
        peers[strategy] = partial(train, transformers.Trainer, train_sampling_strategy=strategy)
    race(f"{name}, the Trainer, 4 x 16 rows a step", partial(train, hf.Trainer), peers, per=STEPS)


def run(scale, folder):
    if not torch.cuda.is_available():
        print("(no CUDA device)")
        return
    transformers.logging.set_verbosity_error()
    # This backend of attention builds a graph for each new shape, which would be timed instead of the model.
    torch.backends.cuda.enable_cudnn_sdp(False)
    for name, sizes in MODELS.items():
        if wanted(name):
            model = llama(*sizes)
            price(name, model)
            steps_at_each_price(name, model)
            trainers(name, model, str(folder))
