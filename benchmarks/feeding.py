"""What feeds a pretrained model: chats, tagged words, its inputs, steps, and results put back in order."""

import json
import warnings
from functools import partial

import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

import lengthwise as lw
from benchmarks import inputs
from benchmarks.harness import drain, race, real_data

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def chats(tokenizer, scale, folder):
    if not (path := real_data("alpaca")):
        return
    records = (json.loads(next(path.iterdir()).read_text(encoding="utf-8")) * 20)[: int(2000 * scale)]
    turns = [(("user", f"{r['instruction']}\n\n{r['input']}"), ("assistant", r["output"])) for r in records]
    lines = [{"messages": [{"role": role, "content": text} for role, text in each]} for each in turns]
    (folder / "chats.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    def by_hand():
        """The template, batched, on the whole chat and on its prompt."""
        chats = [json.loads(line)["messages"] for line in (folder / "chats.jsonl").read_text().splitlines()]
        prompts = tokenizer.apply_chat_template([chat[:-1] for chat in chats], add_generation_prompt=True)
        return prompts, tokenizer.apply_chat_template(chats)

    ours = partial(lw.read_chat, folder / "chats.jsonl", tokenizer)
    race(f"read_chat, {len(lines):,} chats", ours, {"apply_chat_template": by_hand})


def tagged(sentences):
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    rows = [{"words": words, "tags": ["OPL"[len(word) % 3] for word in words]} for words in map(str.split, sentences)]

    def by_hand():
        encoded = tokenizer([row["words"] for row in rows], is_split_into_words=True)
        for number, row in enumerate(rows):
            words = encoded.word_ids(number)
            firsts = (None if word == before else word for word, before in zip(words, [None, *words]))
            yield [-100 if word is None else "OPL".index(row["tags"][word]) for word in firsts]

    ours = partial(lw.from_rows, rows, text="words", label="tags", tokenizer=tokenizer)
    race(f"Tags to subwords, {len(rows):,} sentences", ours, {"word_ids": lambda: drain(by_hand())})


def model_inputs(tokenizer, sentences):
    rows = [{"en": one, "de": other} for one, other in zip(sentences, reversed(sentences))]
    dataset = lw.from_rows(rows, text=["en", "de"], tokenizer=tokenizer)
    seq2seq, pairs = lw.ModelInputs("en", labels="de", truncate=32), lw.ModelInputs("en", "de", truncate=32)
    for title, layout, pair in [("seq2seq", seq2seq, "text_target"), ("pairs", pairs, "text_pair")]:
        features = [tokenizer(row["en"], **{pair: row["de"]}, truncation=True, max_length=32) for row in rows]
        collate = transformers.DataCollatorForSeq2Seq(tokenizer)
        peer = torch.utils.data.DataLoader(features, 32, shuffle=True, collate_fn=collate)
        loader = lw.Loader(dataset, layout, batch_size=32, output="torch")
        race(f"ModelInputs, {title}", partial(drain, loader), {"the collator": partial(drain, peer)}, per=len(loader))


def steps(count):
    """Rows whose first third is prompt. The peer sorts each step, and cuts it into four equal batches."""
    lengths = inputs.rng().lognormal(5, 0.7, count).astype(int).clip(4, 2048)
    rows = [{"input_ids": np.arange(length), "loss_mask": np.arange(length) > length // 3} for length in lengths]
    dataset, layout = lw.from_rows(rows), lw.ModelInputs("input_ids", labels="input_ids")
    ids = [torch.from_numpy(row["input_ids"]) for row in rows]
    labels = [torch.from_numpy(np.where(row["loss_mask"], row["input_ids"], -100)) for row in rows]

    def by_hand(size):
        for step in torch.randperm(count).split(size):
            for some in np.array_split(sorted(step.tolist(), key=lengths.__getitem__), min(4, len(step))):
                targets = pad_sequence([labels[at] for at in some], True, -100)
                mask = torch.arange(targets.shape[1]) < torch.from_numpy(lengths[some])[:, None]
                yield pad_sequence([ids[at] for at in some], True), mask.long(), targets, (targets != -100).sum()

    for size in 32, 512:
        ours = lw.Steps(dataset, layout, size=size, output="torch")
        race(
            f"Steps of {size} rows",
            lambda ours=ours: drain((batch, step.targets_per_rank) for step in ours for batch in step),
            {"sorting and pad_sequence": lambda size=size: drain(by_hand(size))},
            per=len(ours),
        )
    make = partial(lw.Steps, dataset, layout, size=32, output="torch")
    race(f"From {count:,} rows to their first step", lambda: next(iter(make())).targets)

    loader = lw.Loader(dataset, lw.Padded("input_ids"), max_tokens=8192, keep="row_number", output="torch")
    numbers = [batch["row_number"] for batch in loader]
    results = [torch.zeros(len(each), 3) for each in numbers]
    peers = {"argsort and unbind": lambda: torch.cat(results)[torch.cat(numbers).argsort()].unbind()}
    race(f"unshuffle, {count:,} rows", partial(loader.unshuffle, results), peers)


def run(scale, folder):
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    words = inputs.names(30_000 * scale, 1.2)
    sentences = [" ".join(words[start : start + 3 + start % 17]) for start in range(0, len(words), 10)]
    chats(tokenizer, scale, folder)
    tagged(sentences)
    model_inputs(tokenizer, sentences)
    steps(int(10_000 * scale))
