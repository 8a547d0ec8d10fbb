"""The vocabularies that readers are given, and the ids of labels."""

import unicodedata
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import brief
from lengthwise.data.dataset import Dataset
from lengthwise.data.vocab import IGNORE, Token, Vocab

Where = Callable[[int], str]  # From a row to its place in the input, for messages.
GivenVocab = Vocab | Dataset | PathLike
GivenLabels = GivenVocab | Sequence[Token]


def _vocab_in(dataset: Dataset, of_labels: bool) -> Vocab | None:
    vocabs = (column.stated.vocab for column in dataset.by_name.values())
    return next((vocab for vocab in vocabs if vocab and (vocab.kind == "label") == of_labels), None)


def as_vocab(given: GivenLabels, of_labels: bool = False) -> Vocab:
    """From a vocabulary, a dataset that has one, a saved file, or a list of class names."""
    if isinstance(given, Dataset):
        if (found := _vocab_in(given, of_labels)) is None:
            raise ValueError(f"{given} has no vocabulary of {'labels' if of_labels else 'text'} to reuse.")
        return found
    if isinstance(given, Sequence) and not isinstance(given, str):
        return Vocab("label", tuple(dict.fromkeys(given)))
    vocab = given if isinstance(given, Vocab) else Vocab.load(given)
    if of_labels and vocab.kind != "label":
        raise ValueError(f"Labels need a label vocabulary, not one of kind {vocab.kind!r}.")
    return vocab


def labels_of(label_vocab: GivenLabels | None, vocab: GivenVocab | None = None) -> Vocab | None:
    """A dataset that is given for its vocabulary lends that of its labels too."""
    if label_vocab is not None:
        return as_vocab(label_vocab, of_labels=True)
    return _vocab_in(vocab, of_labels=True) if isinstance(vocab, Dataset) else None


def label_ids(labels: Sequence[object], vocab: Vocab | None, where: Where) -> tuple[np.ndarray, Vocab]:
    """The ids of class names, in a given vocabulary or in a new, sorted one. -100, for none, stays as it is."""
    try:
        distinct = dict.fromkeys(labels)
    except TypeError:
        row = next(at for at, label in enumerate(labels) if not isinstance(label, Hashable))
        raise ValueError(f"{where(row)}: the label {brief(labels[row])} is not text or a whole number.") from None
    names = {label: _class_name(label, labels, where) for label in distinct if label != IGNORE}
    vocab = Vocab.build("label", names.values()) if vocab is None else vocab
    known = {str(label): id for label, id in vocab.ids.items()}  # 3 in JSON is "3" in CSV.
    ids: dict[object, int] = {IGNORE: known.get(str(IGNORE), IGNORE)}
    for label, name in names.items():
        if str(name) not in known:
            classes = brief(list(vocab.tokens), 300)
            raise ValueError(f"{where(labels.index(label))}: the label {brief(label)} is not among {classes}.")
        ids[label] = known[str(name)]
    return np.fromiter(map(ids.__getitem__, labels), np.int64, len(labels)), vocab


def _class_name(label: object, labels: Sequence[object], where: Where) -> Token:
    if isinstance(label, str):
        return unicodedata.normalize("NFC", label)
    if isinstance(label, int):
        return label
    if isinstance(label, float) and label.is_integer():  # pandas makes floats of a column that once had a gap.
        return int(label)
    cause = "is missing" if label is None or label != label else f"{brief(label)} is not text or a whole number"
    raise ValueError(f"{where(labels.index(label))}: the label {cause}. Fix or remove the row.")
