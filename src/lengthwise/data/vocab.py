"""What the ids of a column stand for."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.aliases import Json, PathLike
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import brief, one_of
from lengthwise.data import arrays
from lengthwise.data.subwords import SentencePieces, Subwords

IGNORE = -100  # Losses skip this target.
SPECIALS = ("<pad>", "<bos>", "<eos>", "<unk>")
Token = str | int
VocabKind = Literal["char", "byte", "token", "huggingface", "sentencepiece", "label"]
Form = Literal["NFC", "NFD", "NFKC", "NFKD"]
_RULES = ("kind", "normalize", "pad_id", "bos_id", "eos_id", "unk_id")
_LATER = ("token_types", "truncates_left", "target_ends")  # Version 1 of the format has none of these.


@dataclass(frozen=True, repr=False, eq=False)
class Vocab:
    """Maps text or labels to ids and back. Readers build it; get it with `dataset.vocab(column)`.

    >>> vocab = Vocab.build("char", "abc")
    >>> vocab.encode("cab").tolist(), vocab.decode([1, 5, 3, 4, 2, 0])
    ([5, 3, 4], 'cab')
    """

    kind: VocabKind
    entries: (
        tuple[Token, ...] | pa.Array
    ) = ()  # The tokens. Many are kept in Arrow, as Python strings are slow to make.
    normalize: Form | None = None  # Text is brought to this Unicode form before it is encoded.
    pad_id: int | None = None
    bos_id: int | None = None
    eos_id: int | None = None
    unk_id: int | None = None
    tokenizer_json: str | None = None
    saved_ends: tuple[list[int], list[int]] | None = None  # With these, `ends` needs no tokenizer.
    split: Callable[[str], Sequence[str]] | None = None  # A user's function is code, so it is never stored.
    token_types: bool | None = None  # Whether the model takes `token_type_ids`, if its files or its tokenizer say.
    truncates_left: bool = False  # Its tokenizer keeps the end of a text that is too long.
    # Where those are language codes, the special ids before and after a target text. It is empty if they are unknown.
    target_ends: list[list[int]] | None = None

    def __post_init__(self) -> None:
        one_of("A vocabulary's kind", self.kind, get_args(VocabKind))
        one_of("normalize", self.normalize, (*get_args(Form), None))

    @classmethod
    def build(
        cls, kind: VocabKind, tokens: Iterable[Token], normalize: Form | None = "NFC", unknown: bool = False
    ) -> Vocab:
        """The vocabulary of `tokens`, sorted, so that the order in which they were met does not matter."""
        if kind != "label":
            empty = cls(kind, SPECIALS[: 3 + unknown], normalize, 0, 1, 2, 3 if unknown else None)
            return replace(empty, entries=empty.entries + tuple(sorted(set(tokens))))
        labels = set(tokens)
        if len({isinstance(label, str) for label in labels}) > 1:  # 3 in JSON is "3" in CSV
            labels = set(map(str, labels))
        numbered = all(isinstance(label, str) and label.removeprefix("-").isdecimal() for label in labels)
        return cls(kind, tuple(sorted(sorted(labels), key=int) if numbered else sorted(labels)))

    def of_words(self, words: pa.Array) -> tuple[Vocab, np.ndarray]:
        """A vocabulary like this one, but of these distinct strings, sorted; and the id of each."""
        order = pc.sort_indices(words)
        empty = self.build(self.kind, (), self.normalize, self.unk_id is not None)
        ids = np.empty(len(words), np.int64)
        ids[arrays.to_numpy(order)] = np.arange(len(words)) + len(empty)
        entries = pa.concat_arrays([arrays.strings(list(map(str, empty.tokens))), words.take(order)])
        return replace(empty, entries=entries, split=self.split), ids

    @cached_property
    def tokens(self) -> tuple[Token, ...]:
        """By id, the special ones first."""
        return tuple(self.entries.to_pylist() if isinstance(self.entries, pa.Array) else self.entries)

    @cached_property
    def words(self) -> pa.Array:
        """The tokens that are not special, as Arrow strings."""
        chosen = self.entries[self._ordinary]
        return chosen if isinstance(chosen, pa.Array) else arrays.strings(list(map(str, chosen)))

    @property
    def _ordinary(self) -> slice:
        unknown_is_last = self.unk_id is not None and self.unk_id > 3
        return slice(self.first_id, len(self) - unknown_is_last)

    @property
    def first_id(self) -> int:
        """The ids below this one are special."""
        return 0 if self.kind == "label" or self.has_subwords else 3 + (self.unk_id == 3)

    @property
    def dtype(self) -> np.dtype:
        """The type in which ids are stored."""
        if self.kind == "label":
            return np.dtype(np.int64)
        return np.min_scalar_type(len(self) - 1) if len(self) <= 1 << 16 else np.dtype(np.int32)

    @cached_property
    def ids(self) -> dict[Token, int]:
        return dict(zip(self.tokens[self._ordinary], range(self.first_id, len(self))))

    @property
    def has_subwords(self) -> bool:
        return self.kind in ("huggingface", "sentencepiece")

    @cached_property
    def subwords(self) -> Subwords:
        """The tokenizer of such a vocabulary."""
        return (SentencePieces if self.kind == "sentencepiece" else Subwords)(self.tokenizer_json or "")

    @cached_property
    def ends(self) -> tuple[list[int], list[int]]:
        """The special ids that a Hugging Face tokenizer puts before and after a text."""
        if self.kind != "huggingface":
            return [], []
        return self.saved_ends or self.subwords.ends(self.tokens)

    @cached_property
    def takes_token_types(self) -> bool:
        """Failing other word, a model does if its tokenizer closes a pair with a special token of the second type."""
        if self.token_types is not None or self.kind != "huggingface":
            return bool(self.token_types)
        return any(self.subwords.pair_form(self.tokens).types[-1])

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"Vocab({self.kind}, {len(self):,} ids)"

    def _rules(self) -> tuple[object, ...]:
        languages = None if self.target_ends is None else json.dumps([self.ends, self.target_ends])
        return len(self), languages, *(getattr(self, name) for name in _RULES)

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Vocab):
            return self is other
        return self._rules() == other._rules() and self.tokens == other.tokens

    def __hash__(self) -> int:
        return hash(self._rules())

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in (*_RULES, *_LATER, "entries", "tokenizer_json", "saved_ends")}

    def encode(self, text: Any) -> Any:
        """The int64 ids of a text (or of a list of tokens), with no BOS or EOS. For a label, its id."""
        if self.kind == "label" and not isinstance(text, list | tuple | np.ndarray):
            return self._id(text)
        if isinstance(text, str):
            text = unicodedata.normalize(self.normalize, text) if self.normalize else text
            if self.has_subwords:
                return np.array(self.subwords.encode([text])[0], np.int64)
            if self.kind == "byte":
                return np.frombuffer(text.encode(), np.uint8).astype(np.int64) + self.first_id
            if self.kind == "token":
                if self.split is None:
                    raise ValueError("A tokenizer function is not stored: pass its tokens, as a list.")
                text = self.split(text)
        try:
            return np.fromiter(map(self.ids.__getitem__, text), np.int64, len(text))
        except KeyError:
            return np.array([self._id(token) for token in text], np.int64)

    def _id(self, token: Token) -> int:
        id = self.ids.get(token, self.unk_id)
        if id is None:
            raise ValueError(f"{brief(token)} is not in the vocabulary.")
        return id

    def decode(self, ids: Any) -> Any:
        """The text of some ids, without padding (-100 too), BOS and EOS.

        A batch gives a list of texts. Label ids give labels, and the tokens of a function are joined by spaces.
        Jamo and accents that NFD took apart are put together again.
        """
        try:
            ids = ids.tolist()  # NumPy cannot take a tensor that is on a GPU.
        except AttributeError:
            ids = np.asarray(ids).tolist()
        if not isinstance(ids, list):
            return next(iter(self.decode([ids])), None) if self.kind == "label" else self.decode([ids])
        if ids and isinstance(ids[0], list):
            return [self.decode(row) for row in ids]
        try:
            pieces = itemgetter(*ids)(self._pieces) if len(ids) > 1 else [self._pieces[id] for id in ids]
        except KeyError as error:
            raise ValueError(f"The id {error} is not in this vocabulary of {len(self)} ids.") from None
        if self.kind == "char":
            text = "".join(pieces)
        elif self.kind == "byte":
            text = "".join(pieces).encode("latin-1").decode(errors="replace")
        elif self.has_subwords:
            return self.subwords.decode([id for id in ids if id >= 0 and id not in self._silent])
        elif self.kind == "label":
            return [piece for piece in pieces if piece is not None]
        else:
            return " ".join(filter(None, pieces))
        return unicodedata.normalize("NFC", text) if self.normalize in ("NFD", "NFKD") else text

    @cached_property
    def _silent(self) -> set[int]:
        return {IGNORE, *(id for id in (self.pad_id, self.bos_id, self.eos_id) if id is not None)}

    @cached_property
    def _pieces(self) -> dict[int, Any]:
        return dict(enumerate(self.tokens)) | dict.fromkeys(self._silent, None if self.kind == "label" else "")

    def with_unknown(self) -> Vocab:
        """This vocabulary with an id for every token that it lacks. The other ids stay as they are."""
        if self.unk_id is not None or self.kind not in ("char", "token"):
            return self
        return replace(self, entries=(*self.tokens, SPECIALS[3]), unk_id=len(self))

    def to_json(self) -> dict[str, Json]:
        rules = {name: getattr(self, name) for name in _RULES}
        subwords = {name: getattr(self, name) for name in ("tokenizer_json", *_LATER)}
        return rules | {"tokens": list(self.tokens), "ends": self.saved_ends} | subwords

    @classmethod
    def from_json(cls, saved: Json) -> Vocab:
        rules = {name: saved[name] for name in (*_RULES, "tokenizer_json")}
        later = {name: saved[name] for name in _LATER if name in saved}
        return cls(**rules, **later, entries=tuple(saved["tokens"]), saved_ends=saved.get("ends"))

    def save(self, path: PathLike) -> None:
        """Write the vocabulary as JSON. Readers take the path as `vocab`."""
        Path(path).write_text(json.dumps(self.to_json()), encoding="utf-8")

    @classmethod
    def load(cls, path: PathLike) -> Vocab:
        """Read a file that `save` wrote."""
        try:
            vocab = cls.from_json(json.loads(Path(path).read_bytes()))
            special = (vocab.pad_id, vocab.bos_id, vocab.eos_id, vocab.unk_id)
            if not all(id is None or (type(id) is int and 0 <= id < len(vocab)) for id in special):
                raise ValueError(f"its special ids are {special}, and it has {len(vocab)} tokens")
            if not set(map(type, vocab.tokens)) <= {str, int, float, bool}:
                raise ValueError("its tokens are not all texts or numbers")
            return vocab
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a vocabulary that `Vocab.save` wrote: {error}") from None
