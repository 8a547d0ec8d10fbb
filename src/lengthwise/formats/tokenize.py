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
from lengthwise.base.threads import in_turn
from lengthwise.data import arrays
from lengthwise.data.rows import from_values
from lengthwise.data.vocab import Vocab
from lengthwise.formats.vocabs import Where, as_vocab, from_hugging_face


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
        elif isinstance(tokenizer, str | PathLike) or hasattr(tokenizer, "get_vocab") or hasattr(tokenizer, "to_str"):
            made = from_hugging_face(tokenizer, options.get("normalize"))
        elif callable(tokenizer):
            made, function = Vocab.build("token", (), normalize, options.get("unknown", False)), tokenizer
        else:
            raise ValueError(f"tokenizer must be 'char', 'byte', a Hugging Face one or a function: {brief(tokenizer)}")
        if vocab is None:
            return cls(made, made.kind in ("char", "token"), function)
        vocab = as_vocab(vocab)
        function = function or vocab.split
        if vocab.kind == "label" or (tokenizer != "char" and made.kind != vocab.kind):
            raise ValueError(f"A vocabulary of kind {vocab.kind!r} does not go with a {made.kind!r} tokenizer.")
        if options.get("normalize", vocab.normalize) != vocab.normalize:
            raise ValueError(f"This vocabulary was built with normalize={vocab.normalize!r}. Leave the option out.")
        return cls(vocab.with_unknown() if options.get("unknown") else vocab, False, function)

    def __call__(self, columns: Sequence[pa.Array], where: Where) -> tuple[list[pa.Array], Vocab | None]:
        """The ids of columns of texts or token lists, and their one vocabulary (none, if a function gave ids)."""
        count = len(columns[0])
        texts = columns[0] if len(columns) == 1 else pa.concat_arrays(columns)
        encoders = {"char": self._chars, "byte": self._bytes, "token": self._tokens, "huggingface": self._subwords}
        if texts.type == pa.large_string():
            texts, encode = _normalized(texts, self.vocab.normalize), encoders[self.vocab.kind]
        else:
            encode = self._split_already
        ids, offsets, vocab = encode(texts, lambda row: where(row % count))
        rows = arrays.sequences(ids, offsets)
        return [rows.slice(at * count, count) for at in range(len(columns))], vocab

    def _chars(self, texts: pa.Array, where: Where) -> tuple[Any, ...]:
        data, offsets = arrays.bytes_of(texts)
        room = 1 << (11 if data.max(initial=0) < 0xE0 else 21)  # the bits in two bytes of UTF-8, and in four
        points, ends, seen = np.empty(len(data), np.int32), np.zeros_like(offsets), np.zeros(room, bool)
        used = np.flatnonzero(seen[: _code_points(data, offsets, points, ends, seen) + 1])
        chars, codes = used.astype("<u4").tobytes().decode("utf-32-le"), points[: ends[-1]]
        if self.grows:  # they are sorted already
            vocab = replace(self.vocab, entries=self.vocab.tokens + tuple(chars))
            found = np.arange(len(self.vocab), len(vocab))
        else:
            vocab, found = self.vocab, self._look_up(chars, used, codes, ends, where)
        table = np.empty(used[-1] + 1 if chars else 0, vocab.dtype)
        table[used] = found
        return _take(table, codes), ends, vocab

    def _look_up(
        self, tokens: Sequence[str], used: np.ndarray, codes: np.ndarray, offsets: np.ndarray, where: Where
    ) -> np.ndarray:
        """The id of each of `tokens` in a given vocabulary. Among `codes`, `used[i]` stands for `tokens[i]`."""
        found = np.fromiter(map(self.vocab.ids.get, tokens, repeat(self.vocab.unk_id or -1)), np.int64, len(tokens))
        if (found < 0).any():
            at = int(np.isin(codes, used[found < 0]).argmax())
            token = tokens[int(np.searchsorted(used, codes[at]))]
            point = f" (U+{ord(token):04X})" if self.vocab.kind == "char" else ""
            raise ValueError(
                f"{where(int(np.searchsorted(offsets, at, 'right')) - 1)}: {brief(token)}{point} is not in the "
                "vocabulary. Pass unknown=True (--unknown) to give such tokens one shared id."
            )
        return found

    def _bytes(self, texts: pa.Array, where: Where) -> tuple[Any, ...]:
        data, offsets = arrays.bytes_of(texts)
        return np.add(data, self.vocab.first_id, dtype=self.vocab.dtype), offsets, self.vocab

    def _subwords(self, texts: pa.Array, where: Where) -> tuple[Any, ...]:
        rows = self.vocab.subwords.encode(texts.to_pylist())
        offsets = arrays.starts_of(list(map(len, rows)))
        return np.fromiter(chain.from_iterable(rows), self.vocab.dtype, offsets[-1]), offsets, self.vocab

    def _tokens(self, texts: pa.Array, where: Where) -> tuple[Any, ...]:
        if self.function is None:
            raise ValueError("This vocabulary was built with a function. Pass the same one as `tokenizer`.")
        flat: list[Any] = []  # a list kept for each row would keep the garbage collector busy
        ends = [0]
        for row in in_turn(self.function, texts.to_pylist()):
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
        return self._words(tokens, offsets, where)

    def _words(self, words: pa.Array, offsets: np.ndarray, where: Where) -> tuple[Any, ...]:
        coded = words.dictionary_encode()
        distinct, codes = coded.dictionary, arrays.to_numpy(coded.indices)
        if self.grows:
            vocab, found = replace(self.vocab, split=self.function).of_words(distinct)
        else:
            vocab = self.vocab
            found = self._look_up(distinct.to_pylist(), np.arange(len(distinct)), codes, offsets, where)
        return _take(found.astype(vocab.dtype), codes), offsets, vocab

    def _split_already(self, texts: pa.Array, where: Where) -> tuple[Any, ...]:
        if not self.grows and self.vocab.kind != "token":
            raise ValueError(f"{where(0)}: this is a list of tokens, and the tokenizer takes whole texts.")
        words, offsets = arrays.steps_of(texts)
        like = Vocab.build("token", (), self.vocab.normalize, self.vocab.unk_id is not None)
        tokenizer = replace(self, vocab=like) if self.grows else self
        return tokenizer._words(_normalized(words, like.normalize), offsets, where)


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
def _take(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    out = np.empty(len(codes), table.dtype)
    for at in range(len(codes)):
        out[at] = table[np.uint32(codes[at])]
    return out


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
