"""Turn columns of strings into columns of ids."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise, repeat
from os import PathLike
from typing import Any, TypedDict, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import brief, take_options
from lengthwise.base.jit import kernel
from lengthwise.dataset import arrays
from lengthwise.dataset.rows import from_values
from lengthwise.dataset.vocab import Vocab
from lengthwise.read.vocabs import Where, as_vocab, from_hugging_face


class TokenOptions(TypedDict, total=False):
    normalize: str | None  # "NFC" unless a vocabulary or a Hugging Face tokenizer brings its own rule
    unknown: bool  # give tokens that the vocabulary lacks an id, where they would be an error


def token_options(options: dict[str, Any]) -> TokenOptions:
    return take_options(options, TokenOptions)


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
            made = from_hugging_face(tokenizer, options.get("normalize"))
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
        encode = {"char": self._chars, "byte": self._bytes, "token": self._tokens, "huggingface": self._subwords}
        ids, offsets, vocab = encode[self.vocab.kind](texts, lambda row: where(row % count))
        rows = arrays.sequences(ids, offsets)
        return [rows.slice(at * count, count) for at in range(len(columns))], vocab

    def _chars(self, texts: pa.Array, where: Where) -> tuple[Any, ...]:
        data, offsets = arrays.bytes_of(texts)
        room = 1 << (11 if data.max(initial=0) < 0xE0 else 21)  # the bits in two bytes of UTF-8, and in four
        points, ends, seen = np.empty(len(data), np.int32), np.zeros_like(offsets), np.zeros(room, bool)
        used = np.flatnonzero(seen[: _code_points(data, offsets, points, ends, seen) + 1])
        ids, vocab = self._look_up(list(map(chr, used.tolist())), used, points[: ends[-1]], ends, where)
        return ids, ends, vocab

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
        table, ids = np.zeros(used.max(initial=0) + 1, vocab.dtype), np.empty(len(codes), vocab.dtype)
        table[used] = found
        _take(table, codes, ids)
        return ids, vocab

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


@kernel
def _code_points(data: np.ndarray, offsets: np.ndarray, points: np.ndarray, ends: np.ndarray, seen: np.ndarray) -> int:
    """Decode rows of UTF-8, and mark the code points that occur. Returns a bound on the largest."""
    one, count, bound = np.uint64(1), np.uint64(0), np.int64(0)
    for row in range(len(offsets) - 1):
        at, stop = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        while at < stop:
            point, at = np.int64(data[at]), at + one
            if point >= 0xC0:
                more = 1 + (point >= 0xE0) + (point >= 0xF0)
                point &= 0x3F >> more
                for _ in range(min(int(more), int(np.int64(stop - at)))):
                    point, at = point << 6 | data[at] & 0x3F, at + one
            points[count], seen[np.uint64(point)], count, bound = point, True, count + one, bound | point
        ends[row + 1] = count
    return int(bound)


@kernel
def _take(table: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(codes)):
        out[at] = table[np.uint32(codes[at])]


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
