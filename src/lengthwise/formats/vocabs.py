"""The vocabularies that readers are given, and the ids of labels."""

import unicodedata
from collections.abc import Callable, Hashable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from lengthwise.base.checks import brief, optional
from lengthwise.data.dataset import Dataset
from lengthwise.data.subwords import Subwords
from lengthwise.data.vocab import Vocab

Where = Callable[[int], str]  # from a row to its place in the input, for messages

_SPECIAL_NAMES = {
    "pad": ("<pad>", "[PAD]", "<|pad|>"),
    "bos": ("<s>", "<bos>", "[BOS]", "[CLS]", "<|begin_of_text|>", "<|startoftext|>"),
    "eos": ("</s>", "<eos>", "[EOS]", "[SEP]", "<|end_of_text|>", "<|endoftext|>"),
}


def as_vocab(given: Any, labels: bool = False) -> Vocab:
    """From a vocabulary, a dataset that has one, a saved file, or a list of class names."""
    if isinstance(given, Dataset):
        vocabs = [
            each.vocab for each in given.by_name.values() if each.vocab and (each.vocab.kind == "label") == labels
        ]
        if not vocabs:
            raise ValueError(f"{given} has no vocabulary of {'labels' if labels else 'text'} to reuse.")
        return vocabs[0]
    if labels and isinstance(given, list | tuple):
        return Vocab("label", tuple(dict.fromkeys(given)))
    vocab = given if isinstance(given, Vocab) else Vocab.load(given)
    if labels and vocab.kind != "label":
        raise ValueError(f"Labels need a label vocabulary, not one of kind {vocab.kind!r}.")
    return vocab


def labels_of(label_vocab: Any, vocab: Any) -> Vocab | None:
    """A dataset that is given for its vocabulary lends that of its labels too."""
    lends = isinstance(vocab, Dataset) and any(c.vocab and c.vocab.kind == "label" for c in vocab.by_name.values())
    chosen = vocab if label_vocab is None and lends else label_vocab
    return None if chosen is None else as_vocab(chosen, labels=True)


def from_hugging_face(source: Any, normalize: str | None) -> Vocab:
    """From a tokenizer object, a tokenizer.json, or a model's name."""
    library = optional("tokenizers", "tokenizers")
    try:
        if not isinstance(source, str | PathLike):
            tokenizer = library.Tokenizer.from_str(getattr(source, "backend_tokenizer", source).to_str())
        elif (path := Path(source)).exists():
            tokenizer = library.Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
        elif "/" in str(source) and path.suffix != ".json":
            tokenizer = library.Tokenizer.from_pretrained(str(source))
        else:
            raise ValueError("it is not 'char', 'byte', a tokenizer.json, or a model such as 'openai-community/gpt2'")
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"Cannot use the tokenizer {brief(source)}: {error}") from None
    ids = Subwords(tokenizer.to_str()).ids()
    tokens = [""] * (max(ids.values()) + 1)
    for token, id in ids.items():
        tokens[id] = token
    special = {}
    for role, names in _SPECIAL_NAMES.items():
        told = getattr(source, f"{role}_token_id", None)
        special[role] = told if told is not None else next((ids[name] for name in names if name in ids), None)
    pad, bos, eos = (special["eos"] if id is None else id for id in special.values())
    return Vocab("huggingface", tuple(tokens), normalize, pad, bos, eos, None, tokenizer.to_str())


def label_ids(labels: Sequence[Any], vocab: Vocab | None, where: Where) -> tuple[np.ndarray, Vocab]:
    """The ids of class names, in a given vocabulary or in a new, sorted one."""
    try:
        names = {label: _class_name(label) for label in dict.fromkeys(labels)}
    except TypeError:
        row = next(at for at, label in enumerate(labels) if not isinstance(label, Hashable))
        raise ValueError(f"{where(row)}: the label {brief(labels[row])} is not text or a whole number.") from None
    for label in (label for label, name in names.items() if name is None):
        cause = "is missing" if label is None or label != label else f"{brief(label)} is not text or a whole number"
        raise ValueError(f"{where(labels.index(label))}: the label {cause}. Fix or remove the row.")
    vocab = Vocab.build("label", names.values()) if vocab is None else vocab
    known = {str(label): id for label, id in vocab.ids.items()}  # 3 in JSON is "3" in CSV
    ids = {label: known.get(str(name), -1) for label, name in names.items()}
    for label in (label for label, id in ids.items() if id < 0):
        classes = brief(list(vocab.tokens), 300)
        raise ValueError(f"{where(labels.index(label))}: the label {brief(label)} is not among {classes}.")
    return np.fromiter(map(ids.__getitem__, labels), np.int64, len(labels)), vocab


def _class_name(label: Any) -> str | int | None:
    if isinstance(label, str):
        return unicodedata.normalize("NFC", label)
    if isinstance(label, float) and label.is_integer():  # pandas makes floats of a column that once had a gap
        return int(label)
    return label if isinstance(label, int) else None
