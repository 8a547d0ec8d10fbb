"""Check that a lengthwise dataset and its layout fit the Trainer's model, which would take any ids without a word."""

import inspect
import warnings
from annotationlib import Format

import numpy as np
from transformers import PreTrainedModel

from lengthwise.base.aliases import Foreign
from lengthwise.base.checks import brief, listed
from lengthwise.batch.gather import Gather
from lengthwise.batch.model_inputs import ModelInputs
from lengthwise.data.dataset import Dataset
from lengthwise.data.vocab import Vocab
from lengthwise.hf.losses import base_model, usual_mean

_TRIED_TOKENS = 64
_SPARE_IDS = 1000  # Models round their number of ids up, though never by so many.


def check_fit(trainer: Foreign, gather: Gather) -> None:
    model = base_model(trainer.model)
    vocabs = {key.name: key.column.field.vocab for key in gather.keys}
    _check_like_training(gather, trainer.train_dataset)
    if (text := vocabs.get("input_ids")) is not None:
        _check_tokenizer(text, getattr(trainer.processing_class, "tokenizer", trainer.processing_class), model)
    if not isinstance(model, PreTrainedModel):
        return
    taken = inspect.signature(model.forward, annotation_format=Format.STRING).parameters
    if model.main_input_name not in vocabs and not vocabs.keys() & taken.keys():
        raise ValueError(
            f"The model takes {model.main_input_name!r}, and this layout gives {listed(vocabs)}. Use ModelInputs or "
            "Packed for text, and AudioInputs for speech."
        )
    if (labels := vocabs.get("labels")) is not None and labels.kind == "label":
        _check_classes(labels, model)
    is_causal = usual_mean(model) == "next labels" and isinstance(trainer.layout, ModelInputs)
    if is_causal and "labels" in vocabs and gather.items.second is not None:
        raise ValueError(
            "A causal model needs the prompt and the answer in one text. Read them with `read_chat`, or use "
            "Packed(answer, length, prompt=...)."
        )


def _check_like_training(gather: Gather, training: Foreign) -> None:
    """Files that are read apart number their characters and classes apart."""
    if not isinstance(training, Dataset) or training is gather.dataset:
        return
    used = [key.column.field.vocab for key in gather.keys]
    for name in set(training.columns) & set(gather.dataset.columns):
        own, trained = gather.dataset.field(name).vocab, training.field(name).vocab
        if own is None or trained is None or own not in used:
            continue
        if own.tokens[: len(trained)] != trained.tokens[: len(own)]:
            raise ValueError(
                f"The ids of {name!r} mean other things here than in train_dataset: {own} and {trained}. Read this "
                "dataset with vocab=train_dataset."
            )


def _check_tokenizer(vocab: Vocab, tokenizer: Foreign, model: Foreign) -> None:
    advice = "Read the texts with the model's own tokenizer, as in read_text(..., tokenizer=name)."
    if hasattr(tokenizer, "convert_tokens_to_ids"):
        ids = np.linspace(vocab.first_id, min(len(vocab), len(tokenizer)) - 1, _TRIED_TOKENS).astype(int).tolist()
        tokens = {id: str(vocab.tokens[id]) for id in ids if vocab.tokens[id] != ""}
        if tokenizer.convert_tokens_to_ids(list(tokens.values())) != list(tokens):
            raise ValueError(f"The dataset has the ids of {vocab}, which are not those of processing_class. {advice}")
    elif not vocab.has_subwords:
        count = getattr(getattr(model, "config", None), "vocab_size", 0)
        if count > len(vocab) + _SPARE_IDS and getattr(model, "name_or_path", ""):
            raise ValueError(f"The dataset has the ids of {vocab}, and the pretrained model has {count:,}. {advice}")


def _check_classes(classes: Vocab, model: Foreign) -> None:
    if "Classification" not in type(model).__name__:
        return
    names, known = list(map(str, classes.tokens)), {str(name): id for id, name in model.config.id2label.items()}
    if 1 < len(known) < len(names):
        raise ValueError(f"The dataset has {len(names)} classes, and the model {len(known)}. Set its num_labels.")
    if all(name in known for name in names) and [known[name] for name in names] != list(range(len(names))):
        raise ValueError(
            f"The model numbers its classes as {brief(known, 200)}, and the dataset as {brief(names, 200)}. Read it "
            "with label_vocab=[the model's names, in the order of their ids]."
        )


def check_targets(gather: Gather) -> None:
    """`truncate` can cut off all that a row had to teach."""
    if not gather.left_out.get("truncated tokens"):
        return
    empty = int(np.sum(np.equal(gather.targets, 0)))
    message = f"{empty:,} of {gather.items.count:,} rows have no target left after `truncate`. Raise it."
    if empty == gather.items.count:
        raise ValueError(message)
    if empty:
        warnings.warn(message, stacklevel=2)
