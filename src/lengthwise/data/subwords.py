"""A Hugging Face tokenizer, with the same few calls before and after version 1.0 of `tokenizers`."""

from collections.abc import Iterable

from lengthwise.base.checks import optional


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

    def ids(self) -> dict[str, int]:
        return self._tokenizer.get_vocab()

    def encode(self, texts: list[str]) -> list[list[int]]:
        """The ids of each text, without special tokens."""
        return [encoding.ids for encoding in self._encode_batch(texts, add_special_tokens=False)]

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def ends(self, tokens: Iterable[object]) -> tuple[list[int], list[int]]:
        """The special tokens before and after a text, as the encoding of one word among `tokens` shows them."""
        word = next((token for token in map(str, tokens) if token.isalpha()), "a")
        bare = self.encode([word])[0]
        whole = self._encode_batch([word], add_special_tokens=True)[0].ids
        start = next(at for at in range(len(whole) + 1) if whole[at : at + len(bare)] == bare)
        return whole[:start], whole[start + len(bare) :]
