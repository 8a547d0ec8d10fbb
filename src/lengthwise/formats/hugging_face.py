"""The vocabulary of a Hugging Face tokenizer, with the special ids that the model's own files name."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from lengthwise.base.aliases import Json, PathLike
from lengthwise.base.checks import brief, optional
from lengthwise.data.subwords import Subwords
from lengthwise.data.vocab import Form, Vocab

_SETTINGS = ("config.json", "special_tokens_map.json", "tokenizer_config.json")
# Where no file names a special token, one of these is taken: the one that is put around texts, or the only one.
_USUAL_NAMES = {
    "pad": "<pad> [PAD] <|pad|>",
    "bos": "<s> <bos> [BOS] [CLS] <|begin_of_text|> <|startoftext|>",
    "eos": "</s> <eos> [EOS] [SEP] <|end_of_text|> <|endoftext|> <|im_end|> <|eot_id|> <|end|> <end_of_turn>",
}


@runtime_checkable
class Serializable(Protocol):
    """A tokenizer of the `tokenizers` library."""

    def to_str(self) -> str: ...


@runtime_checkable
class Pretrained(Protocol):
    """A tokenizer of the `transformers` library."""

    @property
    def special_tokens_map(self) -> dict[str, Json]: ...


def vocab_of(source: PathLike | Serializable | Pretrained, normalize: Form | None) -> Vocab:
    """From a tokenizer object, a `tokenizer.json`, its folder, or a model's name."""
    optional("tokenizers", "tokenizers")
    try:
        tokenizer_json, named = _definition(source)
        subwords = Subwords(tokenizer_json)
    except Exception as error:  # The libraries raise nothing narrower.
        raise ValueError(f"Cannot use the tokenizer {brief(source)}: {error}") from None
    ids = subwords.ids()
    tokens = [""] * (max(ids.values()) + 1)
    for token, id in ids.items():
        tokens[id] = token
    before, after = subwords.ends(tokens)
    pad, bos, eos = (_special_id(role, named, ids, before + after) for role in _USUAL_NAMES)
    # Models that have only an EOS, such as GPT-2, use it for all three.
    pad, bos = (eos if id is None else id for id in (pad, bos))
    vocab = Vocab("huggingface", tuple(tokens), normalize, pad, bos, eos, None, tokenizer_json, (before, after))
    return replace(vocab, token_types=_takes_token_types(named))


def _takes_token_types(named: dict[str, Json]) -> bool | None:
    """DistilBERT, for one, has BERT's tokenizer file and no token types."""
    if "model_input_names" in named:
        return "token_type_ids" in named["model_input_names"]
    lacks_them = "model_type" in named and "type_vocab_size" not in named and named["model_type"] != "xlnet"
    return False if lacks_them or "distilbert" in str(named.get("tokenizer_class")).lower() else None


def _definition(source: PathLike | Serializable | Pretrained) -> tuple[str, dict[str, Json]]:
    """The text of `tokenizer.json`, and settings such as "eos_token"."""
    if isinstance(source, Pretrained):
        named = source.special_tokens_map | {"model_input_names": source.model_input_names}  # type: ignore[attr-defined]
        return source.backend_tokenizer.to_str(), named  # type: ignore[attr-defined]
    if isinstance(source, Serializable):
        return source.to_str(), {}
    path = Path(source)
    if path.exists():
        file = path / "tokenizer.json" if path.is_dir() else path
        settings = [file.with_name(name) for name in _SETTINGS]
    elif "/" in os.fspath(source) and path.suffix != ".json":
        hub = optional("huggingface_hub", "tokenizers")
        file, settings = Path(hub.hf_hub_download(source, "tokenizer.json")), []
        for name in _SETTINGS:
            with suppress(hub.utils.EntryNotFoundError):
                settings.append(Path(hub.hf_hub_download(source, name)))
    else:
        raise ValueError("it is not 'char', 'byte', a tokenizer.json, or a model such as 'openai-community/gpt2'")
    found = [json.loads(each.read_bytes()) for each in settings if each.exists()]
    # The file is kept as it is, since an older version of the library cannot read what a newer one writes.
    named = {key: value for each in found for key, value in each.items() if value not in (None, "")}
    return file.read_text(encoding="utf-8"), named


def _special_id(role: str, named: dict[str, Json], ids: dict[str, int], ends: list[int]) -> int | None:
    token = named.get(f"{role}_token") or named.get({"bos": "cls_token", "eos": "sep_token"}.get(role, ""))
    if token is not None:
        return ids.get(token["content"] if isinstance(token, dict) else str(token))
    usual = [ids[name] for name in _USUAL_NAMES[role].split() if name in ids]
    usual = [id for id in usual if id in ends] or usual
    return usual[0] if len(usual) == 1 else None
