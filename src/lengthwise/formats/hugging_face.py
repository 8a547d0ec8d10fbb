"""The vocabulary of a Hugging Face tokenizer, with the special ids that the model's own files name."""

import copy
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from lengthwise.base.aliases import Foreign, Json, PathLike
from lengthwise.base.checks import brief, optional
from lengthwise.data.subwords import Subwords
from lengthwise.data.vocab import Form, Vocab

_SETTINGS = ("config.json", "special_tokens_map.json", "tokenizer_config.json")
_FILES = ("tokenizer.json", "vocab.json", *_SETTINGS)
_WITH_LANGUAGES = ("mbart", "nllb", "m2m", "plbart", "seamless")  # Their special tokens include a language code.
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
    return replace(
        vocab,
        token_types=_takes_token_types(named),
        truncates_left=named.get("truncation_side") == "left",
        target_ends=_target_ends(source, named, tokens),
    )


def _target_ends(source: Foreign, named: dict[str, Json], tokens: list[str]) -> list[list[int]] | None:
    """Only a tokenizer object knows the language to translate into."""
    if not hasattr(source, "set_tgt_lang_special_tokens"):
        kinds = f"{named.get('tokenizer_class')} {named.get('model_type')}".lower()
        return [] if any(kind in kinds for kind in _WITH_LANGUAGES) else None
    if source.tgt_lang is None:
        return []
    for_targets = copy.deepcopy(source)
    for_targets.set_tgt_lang_special_tokens(source.tgt_lang)
    return list(Subwords(for_targets.backend_tokenizer.to_str()).ends(tokens))


def _takes_token_types(named: dict[str, Json]) -> bool | None:
    """DistilBERT, for one, has BERT's tokenizer file and no token types."""
    if "model_input_names" in named:
        return "token_type_ids" in named["model_input_names"]
    lacks_them = "model_type" in named and "type_vocab_size" not in named and named["model_type"] != "xlnet"
    return False if lacks_them or "distilbert" in str(named.get("tokenizer_class")).lower() else None


def _definition(source: PathLike | Serializable | Pretrained) -> tuple[str, dict[str, Json]]:
    """The text of `tokenizer.json`, and settings such as "eos_token"."""
    if isinstance(source, Pretrained):
        return _of_object(source)
    if isinstance(source, Serializable):
        return source.to_str(), {}
    path = Path(source)
    if path.exists():
        folder = path if path.is_dir() else path.parent
        found = {name: folder / name for name in _FILES if (folder / name).exists()}
        found |= {} if path.is_dir() else {"tokenizer.json": path}
    elif path.is_absolute() or os.fspath(source).startswith((".", "~")):
        raise ValueError("there is no such file or folder")
    elif "/" in os.fspath(source) and path.suffix != ".json":
        hub, found = optional("huggingface_hub", "tokenizers"), {}
        for name in _FILES:
            if name != "vocab.json" or "tokenizer.json" not in found:
                with suppress(optional("huggingface_hub.utils").EntryNotFoundError):
                    found[name] = Path(hub.hf_hub_download(source, name))
    else:
        raise ValueError("it is not 'char', 'byte', a tokenizer.json, or a model such as 'openai-community/gpt2'")
    settings = [json.loads(found[name].read_bytes()) for name in _SETTINGS if name in found]
    named = {key: value for each in settings for key, value in each.items() if value not in (None, "")}
    if "tokenizer.json" in found:
        # The file is kept as it is, since an older version of the library cannot read what a newer one writes.
        return found["tokenizer.json"].read_text(encoding="utf-8"), named
    if "vocab.json" in found and "wav2vec2" in f"{named.get('model_type')} {named.get('tokenizer_class')}".lower():
        return _of_letters(json.loads(found["vocab.json"].read_bytes()), named), named
    if found.keys() <= {"config.json"}:
        raise ValueError("it holds no tokenizer. Give the name of the model that it was trained from")
    raise ValueError("its tokenizer.json cannot be found. Give the tokenizer that transformers loads from it")


def _of_object(tokenizer: Foreign) -> tuple[str, dict[str, Json]]:
    named = tokenizer.special_tokens_map | {
        name: getattr(tokenizer, name) for name in ("model_input_names", "truncation_side")
    }
    if type(tokenizer).__name__ == "Wav2Vec2CTCTokenizer":
        rules = {name: getattr(tokenizer, name) for name in ("do_lower_case", "word_delimiter_token")}
        return _of_letters(tokenizer.get_vocab(), named | rules), named
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError("it is not built on the `tokenizers` library. Give its fast version, or its `encode` function")
    return tokenizer.backend_tokenizer.to_str(), named


def _of_letters(ids: dict[str, int], named: dict[str, Json]) -> str:
    """wav2vec2's tokenizer as a `tokenizer.json`: an id for each letter, and one for the space."""

    def replacing(old: str, new: str) -> dict[str, Json]:
        return {"type": "Replace", "pattern": {"String": old}, "content": new}

    space = _content(named.get("word_delimiter_token", "|"))
    # Despite its name, `do_lower_case` makes texts upper case for a model whose letters are so.
    cased = [(each.lower(), each) for each in ids if len(each) == 1 and each.isupper() and named.get("do_lower_case")]
    flags = {"single_word": False, "lstrip": True, "rstrip": True, "normalized": False, "special": True}
    parts = {
        "version": "1.0",
        "added_tokens": [{"id": id, "content": token, **flags} for token, id in ids.items() if len(token) > 1],
        "normalizer": {"type": "Sequence", "normalizers": [replacing(*each) for each in [(" ", space), *cased]]},
        "pre_tokenizer": {"type": "Split", "pattern": {"Regex": r"[\s\S]"}, "behavior": "Isolated", "invert": False},
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": _content(named.get("unk_token", "<unk>"))},
        "decoder": {"type": "Sequence", "decoders": [replacing(space, " "), {"type": "Fuse"}]},
    }
    return json.dumps(parts)


def _content(token: Json) -> str:
    return token["content"] if isinstance(token, dict) else str(token)


def _special_id(role: str, named: dict[str, Json], ids: dict[str, int], ends: list[int]) -> int | None:
    token = named.get(f"{role}_token") or named.get({"bos": "cls_token", "eos": "sep_token"}.get(role, ""))
    if token is not None:
        return ids.get(_content(token))
    usual = [ids[name] for name in _USUAL_NAMES[role].split() if name in ids]
    usual = [id for id in usual if id in ends] or usual
    return usual[0] if len(usual) == 1 else None
