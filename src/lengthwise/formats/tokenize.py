"""Turn columns of strings into columns of ids."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise, repeat
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.aliases import Foreign, PathLike
from lengthwise.base.checks import brief
from lengthwise.base.jit import kernel
from lengthwise.base.threads import in_turn
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.field import Field
from lengthwise.data.python_values import from_values
from lengthwise.data.vocab import Form, Vocab
from lengthwise.formats.hugging_face import Pretrained, Serializable, vocab_of
from lengthwise.formats.sentence_piece import is_sentencepiece, sentencepiece_vocab
from lengthwise.formats.vocabs import GivenVocab, Where, as_vocab

Split = Callable[[str], Foreign]  # It gives strings or ids, in a list, an array or a tensor.
GivenTokenizer = Literal["char", "byte"] | PathLike | Serializable | Pretrained | Split
GivenForm = Form | Literal["auto"] | None
_Encoded = tuple[np.ndarray | pa.Array, np.ndarray, Vocab | None]  # The ids, the offsets of rows, and the vocabulary.


@dataclass(frozen=True)
class Tokenizer:
    vocab: Vocab
    grows: bool  # Each call builds the vocabulary of its own texts, and the runner merges them.
    function: Split | None = None

    @classmethod
    def of(cls, tokenizer: GivenTokenizer, given: GivenVocab | None, normalize: GivenForm, unknown: bool) -> Tokenizer:
        form = "NFC" if normalize == "auto" else normalize
        function = None
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer) if hasattr(tokenizer, "feature_extractor") else tokenizer
        if tokenizer == "char":
            made = Vocab.build("char", (), form, unknown)
        elif tokenizer in ("byte", "bytes"):
            made = Vocab.build("byte", map(chr, range(256)), form)
        elif is_sentencepiece(tokenizer):
            made = sentencepiece_vocab(tokenizer, None if normalize == "auto" else form)
        elif isinstance(tokenizer, str | os.PathLike | Serializable | Pretrained):
            made = vocab_of(tokenizer, None if normalize == "auto" else form)
        elif callable(tokenizer):
            made, function = Vocab.build("token", (), form, unknown), tokenizer
        else:
            raise ValueError(f"tokenizer must be 'char', 'byte', a Hugging Face one or a function: {brief(tokenizer)}")
        if given is None:
            return cls(made, made.kind in ("char", "token"), function)
        vocab = as_vocab(given)
        if vocab.kind == "label" or (tokenizer != "char" and made.kind != vocab.kind):
            raise ValueError(f"A vocabulary of kind {vocab.kind!r} does not go with a {made.kind!r} tokenizer.")
        if normalize not in ("auto", vocab.normalize):
            raise ValueError(f"This vocabulary was built with normalize={vocab.normalize!r}. Leave the option out.")
        return cls(vocab.with_unknown() if unknown else vocab, False, function or vocab.split)

    def __call__(self, columns: Sequence[pa.Array], where: Where) -> list[ArrowColumn]:
        """Columns of texts or token lists as ids, with one vocabulary (none, if a function gave the ids)."""
        count = len(columns[0])
        texts = columns[0] if len(columns) == 1 else pa.concat_arrays(columns)
        encoders = {"char": self._chars, "byte": self._bytes, "token": self._tokens}
        if texts.type == pa.large_string():
            texts, encode = _normalized(texts, self.vocab.normalize), encoders.get(self.vocab.kind, self._subwords)
        else:
            encode = self._split_already
        ids, offsets, vocab = encode(texts, lambda row: where(row % count))
        rows = arrays.sequences(ids, offsets)
        field = Field("tokens", vocab=vocab, bare=self.vocab.kind == "huggingface")
        return [ArrowColumn(rows.slice(at * count, count), field) for at in range(len(columns))]

    def _chars(self, texts: pa.Array, where: Where) -> _Encoded:
        data, offsets = arrays.bytes_of(texts)
        room = 1 << (11 if data.max(initial=0) < 0xE0 else 21)  # the bits in two bytes of UTF-8, and in four
        points, ends, seen = np.empty(len(data), np.int32), np.zeros_like(offsets), np.zeros(room, bool)
        largest = _code_points(data, offsets, points, ends, seen)
        used = np.flatnonzero(seen[: largest + 1])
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
                f"{where(arrays.row_at(offsets, at))}: {brief(token)}{point} is not in the "
                "vocabulary. Pass unknown=True (--unknown) to give such tokens one shared id."
            )
        return found

    def _bytes(self, texts: pa.Array, where: Where) -> _Encoded:
        data, offsets = arrays.bytes_of(texts)
        return np.add(data, self.vocab.first_id, dtype=self.vocab.dtype), offsets, self.vocab

    def _subwords(self, texts: pa.Array, where: Where) -> _Encoded:
        rows = self.vocab.subwords.encode(texts.to_pylist())
        offsets = arrays.starts_of(list(map(len, rows)))
        return np.fromiter(chain.from_iterable(rows), self.vocab.dtype, offsets[-1]), offsets, self.vocab

    def _tokens(self, texts: pa.Array, where: Where) -> _Encoded:
        if self.function is None:
            raise ValueError("This vocabulary was built with a function. Pass the same one as `tokenizer`.")
        flat: list[object] = []  # a list kept for each row would keep the garbage collector busy
        ends = [0]
        for row in in_turn(self.function, texts.to_pylist()):
            if type(row) is not list and (isinstance(row, Mapping) or not isinstance(row, Iterable)):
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

    def _words(self, words: pa.Array, offsets: np.ndarray, where: Where) -> _Encoded:
        coded = words.dictionary_encode()
        distinct, codes = coded.dictionary, arrays.to_numpy(coded.indices)
        if self.grows:
            vocab, found = replace(self.vocab, split=self.function).of_words(distinct)
        else:
            vocab = self.vocab
            found = self._look_up(distinct.to_pylist(), np.arange(len(distinct)), codes, offsets, where)
        return _take(found.astype(vocab.dtype), codes), offsets, vocab

    def _split_already(self, texts: pa.Array, where: Where) -> _Encoded:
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
            points[count] = point
            seen[np.uint64(point)] = True
            bound |= point
            count += one
        ends[row + 1] = count
    return int(bound)


@kernel
def _take(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    out = np.empty(len(codes), table.dtype)
    for at in range(len(codes)):
        out[at] = table[np.uint32(codes[at])]
    return out


def _normalized(texts: pa.Array, form: Form | None) -> pa.Array:
    data, offsets = arrays.bytes_of(texts)
    # Below U+0300, whose UTF-8 starts with 0xCC, nothing combines.
    if form is None or not len(data) or data.max() < (0xCC if form == "NFC" else 128):
        return texts
    text = str(data.data, "utf-8")
    if unicodedata.is_normalized(form, text):
        return texts
    offsets = arrays.starts_of(arrays.to_numpy(pc.utf8_length(texts)))
    return arrays.strings([unicodedata.normalize(form, text[a:b]) for a, b in pairwise(offsets.tolist())])
