"""Turn columns of strings into columns of ids."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise, repeat
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import brief, optional, take_options
from lengthwise.dataset import arrays
from lengthwise.dataset.dataset import Dataset
from lengthwise.dataset.rows import from_values
from lengthwise.dataset.vocab import Vocab

Where = Callable[[int], str]  # from a row to its place in the input, for messages

_SPECIAL_NAMES = {
    "pad": ("<pad>", "[PAD]", "<|pad|>"),
    "bos": ("<s>", "<bos>", "[BOS]", "[CLS]", "<|begin_of_text|>", "<|startoftext|>"),
    "eos": ("</s>", "<eos>", "[EOS]", "[SEP]", "<|end_of_text|>", "<|endoftext|>"),
}


class TokenOptions(TypedDict, total=False):
    normalize: str | None  # "NFC" unless a vocabulary or a Hugging Face tokenizer brings its own rule
    unknown: bool  # give tokens that the vocabulary lacks an id, where they would be an error


def token_options(options: dict[str, Any]) -> TokenOptions:
    return take_options(options, TokenOptions)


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
    return given if isinstance(given, Vocab) else Vocab.load(given)


def labels_of(label_vocab: Any, vocab: Any) -> Any:
    """A dataset that is given for its vocabulary lends that of its labels too."""
    lends = isinstance(vocab, Dataset) and any(c.vocab and c.vocab.kind == "label" for c in vocab.by_name.values())
    chosen = vocab if label_vocab is None and lends else label_vocab
    return None if chosen is None else as_vocab(chosen, labels=True)


@dataclass(frozen=True)
class Tokenizer:
    vocab: Vocab
    grows: bool  # each call builds the vocabulary of its own texts, and the runner merges them
    function: Callable[[str], Any] | None = None

    @classmethod
    def of(cls, tokenizer: Any, vocab: Any, **options: Unpack[TokenOptions]) -> "Tokenizer":
        normalize = options.get("normalize", "NFC")
        function = None
        if tokenizer == "char":
            made = Vocab.build("char", (), normalize, options.get("unknown", False))
        elif tokenizer in ("byte", "bytes"):
            made = Vocab.build("byte", map(chr, range(256)), normalize)
        elif isinstance(tokenizer, str | PathLike) or hasattr(tokenizer, "get_vocab"):
            made = _from_hugging_face(tokenizer, options.get("normalize"))
        elif callable(tokenizer):
            made, function = Vocab.build("token", (), normalize, options.get("unknown", False)), tokenizer
        else:
            raise ValueError(f"tokenizer must be 'char', 'byte', a Hugging Face one or a function: {brief(tokenizer)}")
        if vocab is None:
            return cls(made, made.kind in ("char", "token"), function)
        vocab = as_vocab(vocab)
        function = function or vocab.split
        if vocab.kind == "token" and function is None:
            raise ValueError("This vocabulary was built with a function. Pass the same one as `tokenizer`.")
        if vocab.kind == "label" or (tokenizer != "char" and made.kind != vocab.kind):
            raise ValueError(f"A vocabulary of kind {vocab.kind!r} does not go with a {made.kind!r} tokenizer.")
        if options.get("normalize", vocab.normalize) != vocab.normalize:
            raise ValueError(f"This vocabulary was built with normalize={vocab.normalize!r}. Leave the option out.")
        return cls(vocab.with_unknown() if options.get("unknown") else vocab, False, function)

    def __call__(self, columns: Sequence[pa.Array], where: Where) -> tuple[list[pa.Array], Vocab | None]:
        """The ids of each column, and the vocabulary that they share (none, if a function gave ids)."""
        count = len(columns[0])
        texts = _normalized(columns[0] if len(columns) == 1 else pa.concat_arrays(columns), self.vocab.normalize)
        encode = {
            "char": self._chars,
            "byte": self._bytes,
            "token": self._tokens,
            "huggingface": self._subwords,
        }
        ids, offsets, vocab = encode[self.vocab.kind](texts, lambda row: where(row % count))
        rows = arrays.sequences(ids, offsets)
        return [rows.slice(at * count, count) for at in range(len(columns))], vocab

    def _chars(self, texts: pa.Array, where: Where) -> tuple[Any, ...]:
        data, offsets = arrays.bytes_of(texts)
        points = data
        if len(data) and data.max() > 127:
            text = str(data.data, "utf-8")
            offsets = arrays.starts_of(arrays.to_numpy(pc.utf8_length(texts)))
            try:
                points = np.frombuffer(text.encode("latin-1"), np.uint8)
            except UnicodeEncodeError:
                points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        used = _present(points)
        ids, vocab = self._look_up(list(map(chr, used.tolist())), used, points, offsets, where)
        return ids, offsets, vocab

    def _look_up(
        self, tokens: list[str], used: np.ndarray, codes: np.ndarray, offsets: np.ndarray, where: Where
    ) -> tuple[np.ndarray, Vocab]:
        """The ids of `codes`, in which `used[i]` stands for `tokens[i]`."""
        vocab = self.vocab
        if self.grows:
            vocab = Vocab.build(vocab.kind, tokens, vocab.normalize, vocab.unk_id is not None)
            vocab = replace(vocab, split=self.function)
        found = np.fromiter(map(vocab.ids.get, tokens, repeat(vocab.unk_id or -1)), np.int64, len(tokens))
        if (found < 0).any():
            at = int(np.isin(codes, used[found < 0]).argmax())
            token = tokens[int(np.searchsorted(used, codes[at]))]
            point = f" (U+{ord(token):04X})" if vocab.kind == "char" else ""
            raise ValueError(
                f"{where(int(np.searchsorted(offsets, at, 'right')) - 1)}: {brief(token)}{point} is not in the "
                "vocabulary. Pass unknown=True (--unknown) to give such tokens one shared id."
            )
        table = np.zeros(max(used.max(initial=0) + 1, 256), vocab.dtype)
        table[used] = found
        if codes.itemsize == table.itemsize == 1:
            return np.frombuffer(codes.tobytes().translate(table[:256].data), np.uint8), vocab
        return table[codes], vocab

    def _bytes(self, texts: pa.Array, where: Where) -> tuple[Any, ...]:
        data, offsets = arrays.bytes_of(texts)
        return np.add(data, self.vocab.first_id, dtype=self.vocab.dtype), offsets, self.vocab

    def _subwords(self, texts: pa.Array, where: Where) -> tuple[Any, ...]:
        rows = [
            each.ids for each in self.vocab.tokenizer.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)
        ]
        offsets = arrays.starts_of(list(map(len, rows)))
        return np.fromiter(chain.from_iterable(rows), self.vocab.dtype, offsets[-1]), offsets, self.vocab

    def _tokens(self, texts: pa.Array, where: Where) -> tuple[Any, ...]:
        assert self.function is not None
        flat: list[Any] = []  # a list kept for each row would keep the garbage collector busy
        ends = [0]
        for row in map(self.function, texts.to_pylist()):
            if type(row) is not list and (isinstance(row, Mapping) or not hasattr(row, "__iter__")):
                raise ValueError(f"A tokenizer function must give a list of strings or of ids, not {brief(row)}")
            flat.extend(row)
            ends.append(len(flat))
        offsets, tokens = np.array(ends), from_values(flat, "tokens") if flat else pa.nulls(0)
        if not len(tokens):  # nothing tells whether the function gives strings or ids
            return tokens, offsets, self.vocab if not self.grows else None
        if not tokens.null_count and pa.types.is_integer(tokens.type) and self.grows:
            return tokens, offsets, None
        if tokens.null_count or tokens.type != pa.large_string():
            raise ValueError(f"A tokenizer function must give a list of strings or of ids, not {brief(flat)}")
        coded = tokens.dictionary_encode()
        found = coded.dictionary.to_pylist()
        ids, vocab = self._look_up(found, np.arange(len(found)), arrays.to_numpy(coded.indices), offsets, where)
        return ids, offsets, vocab


def _present(points: np.ndarray) -> np.ndarray:
    """The distinct code points, sorted."""
    if points.itemsize > 1:
        return np.flatnonzero(np.bincount(points))
    # The start has nearly all of them, and `translate` strikes those from the rest far quicker than counting.
    common = np.flatnonzero(np.bincount(points[:4096])).astype(np.uint8)
    rare = np.frombuffer(points.tobytes().translate(None, common.data), np.uint8)
    return np.flatnonzero(np.bincount(np.append(common, rare)))


def _normalized(texts: pa.Array, form: Any) -> pa.Array:
    data, offsets = arrays.bytes_of(texts)
    # Below U+0300, whose UTF-8 starts with 0xCC, nothing combines.
    if form is None or not len(data) or data.max() < (0xCC if form == "NFC" else 128):
        return texts
    text = str(data.data, "utf-8")
    if unicodedata.is_normalized(form, text):
        return texts
    offsets = arrays.starts_of(arrays.to_numpy(pc.utf8_length(texts)))
    return arrays.strings([unicodedata.normalize(form, text[a:b]) for a, b in pairwise(offsets.tolist())])


def _from_hugging_face(source: Any, normalize: str | None) -> Vocab:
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
    tokenizer.no_truncation()
    tokenizer.no_padding()
    ids = tokenizer.get_vocab()
    tokens = [""] * (max(ids.values()) + 1)
    for token, id in ids.items():
        tokens[id] = token
    special = {}
    for role, names in _SPECIAL_NAMES.items():
        told = getattr(source, f"{role}_token_id", None)
        special[role] = told if told is not None else next((ids[name] for name in names if name in ids), None)
    pad, bos, eos = (special["eos"] if id is None else id for id in special.values())
    return Vocab("huggingface", tuple(tokens), normalize, pad, bos, eos, None, tokenizer.to_str())


def label_ids(labels: Sequence[Any], vocab: Any, where: Where) -> tuple[np.ndarray, Vocab]:
    """The ids of class names, in a given vocabulary or in a new, sorted one."""
    labels = [unicodedata.normalize("NFC", label) if isinstance(label, str) else label for label in labels]
    for row, label in enumerate(labels):
        if not isinstance(label, str | int):
            raise ValueError(f"{where(row)}: the label is {brief(label)}. It must be text or a whole number.")
    if len({isinstance(label, str) for label in labels}) > 1:
        labels = list(map(str, labels))
    vocab = Vocab.build("label", labels) if vocab is None else as_vocab(vocab, labels=True)
    if vocab.kind != "label":
        raise ValueError(f"Labels need a label vocabulary, not one of kind {vocab.kind!r}.")
    known = {str(label): id for label, id in vocab.ids.items()}  # 3 in JSON is "3" in CSV
    ids = np.array([known.get(str(label), -1) for label in labels], np.int64)
    for row in np.flatnonzero(ids < 0)[:1]:
        raise ValueError(f"{where(row)}: the label {brief(labels[row])} is not among {brief(list(vocab.tokens), 300)}.")
    return ids, vocab
