"""Texts that are split into words already: their subwords, and tags that move along with those."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.data import arrays
from lengthwise.data.vocab import IGNORE, Vocab


class Words(NamedTuple):
    ids: pa.Array  # The subwords of each row.
    offsets: np.ndarray  # Where each row starts among the words.
    firsts: np.ndarray  # Where each word starts among the subwords, and last where all end.

    @classmethod
    def of(cls, rows: pa.Array, vocab: Vocab) -> Words:
        words, offsets = arrays.steps_of(rows)
        coded = words.dictionary_encode()
        distinct = vocab.subwords.encode_words(coded.dictionary.to_pylist())
        flat = np.array([id for ids in distinct for id in ids], vocab.dtype)
        each = arrays.sequences(flat, arrays.starts_of(list(map(len, distinct)))).take(coded.indices)
        ids, firsts = arrays.steps_of(each)
        return cls(arrays.sequences(ids, firsts[offsets]), offsets, firsts)

    @property
    def without_tokens(self) -> int:
        return int(np.count_nonzero(np.diff(self.firsts) == 0))

    def aligned(self, tags: pa.Array) -> pa.Array:
        """Each word's tag on its first subword, and -100 on the others."""
        has_tokens = np.diff(self.firsts) > 0
        spread = np.full(self.firsts[-1], IGNORE, np.int64)
        spread[self.firsts[:-1][has_tokens]] = arrays.to_numpy(arrays.steps_of(tags)[0])[has_tokens]
        return arrays.sequences(spread, self.firsts[self.offsets])
