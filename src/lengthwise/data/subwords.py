"""A Hugging Face tokenizer, with the same few calls before and after version 1.0 of `tokenizers`."""

import base64
import json
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lengthwise.base.cached import cached_property
from lengthwise.base.checks import optional


class PairForm(NamedTuple):
    """The special tokens around two texts, and the token types of: before, the first, between, the second, after."""

    before: list[int]
    between: list[int]
    after: list[int]
    types: list[list[int]]


def check_mostly_known(rows: Iterable[np.ndarray], unknown_id: int | None) -> None:
    """wav2vec2's tokenizers know the letters of one case, and make the unknown token of all others without a word."""
    ids = np.concatenate([np.empty(0, np.int64), *rows])
    if unknown_id is not None and 2 * (unknown := np.count_nonzero(ids == unknown_id)) > len(ids):
        raise ValueError(
            f"{unknown / len(ids):.0%} of the tokens of these transcripts are unknown to the tokenizer. If it knows "
            "only capitals, give `read_audio` text=lambda fields: fields['text'].upper()."
        )


class Subwords:
    """Runs a `tokenizer.json`. It never pads or truncates, whatever that file says."""

    def __init__(self, tokenizer_json: str) -> None:
        library = optional("tokenizers", "tokenizers")
        tokenizer = library.Tokenizer.from_str(tokenizer_json)
        if library.__version__.startswith("0."):
            tokenizer.no_truncation()
            tokenizer.no_padding()
            self._encode_batch = tokenizer.encode_batch_fast
        else:
            tokenizer.truncation = None
            tokenizer.padding = None
            tokenizer = tokenizer.compile()
            self._encode_batch = tokenizer.encode_batch
        self._tokenizer = tokenizer
        self._json = tokenizer_json

    def ids(self) -> dict[str, int]:
        return self._tokenizer.get_vocab()

    def encode(self, texts: list[str]) -> list[list[int]]:
        """The ids of each text, without special tokens."""
        return [encoding.ids for encoding in self._encode_batch(texts, add_special_tokens=False)]

    def encode_words(self, words: list[str]) -> list[list[int]]:
        """The ids of each word as it is in running text, where a byte-level tokenizer sees a space before it."""
        return self.encode([f" {word}" if word and self._is_byte_level else word for word in words])

    @cached_property
    def _is_byte_level(self) -> bool:
        return '"ByteLevel"' in json.dumps(json.loads(self._json).get("pre_tokenizer"))

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def ends(self, tokens: Iterable[object]) -> tuple[list[int], list[int]]:
        """The special tokens before and after a text, as the encoding of one word among `tokens` shows them."""
        word, bare = self._a_word(tokens)
        whole = self._encode_batch([word], add_special_tokens=True)[0].ids
        start = _find(whole, bare, 0)
        return whole[:start], whole[start + len(bare) :]

    def pair_form(self, tokens: Iterable[object]) -> PairForm:
        word, bare = self._a_word(tokens)
        whole = self._encode_batch([(word, word)], add_special_tokens=True)[0]
        first = _find(whole.ids, bare, 0)
        second = _find(whole.ids, bare, first + len(bare))
        parts = list(pairwise([0, first, first + len(bare), second, second + len(bare), len(whole.ids)]))
        before, _, between, _, after = (whole.ids[start:stop] for start, stop in parts)
        return PairForm(before, between, after, [whole.type_ids[start:stop] for start, stop in parts])

    def _a_word(self, tokens: Iterable[object]) -> tuple[str, list[int]]:
        word = next((token for token in map(str, tokens) if token.isalpha()), "a")
        return word, self.encode([word])[0]


class SentencePieces(Subwords):
    """Runs a SentencePiece model, which a vocabulary keeps as a JSON string of its base64."""

    _is_byte_level = False

    def __init__(self, tokenizer_json: str) -> None:
        model = base64.b64decode(json.loads(tokenizer_json))
        self.processor = optional("sentencepiece").SentencePieceProcessor(model_proto=model)

    def encode(self, texts: list[str]) -> list[list[int]]:
        return self.processor.encode(texts, num_threads=1)

    def decode(self, ids: list[int]) -> str:
        return self.processor.decode(ids)


def _find(ids: list[int], part: list[int], start: int) -> int:
    return next(at for at in range(start, len(ids) + 1) if ids[at : at + len(part)] == part)
