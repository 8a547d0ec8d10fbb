"""The vocabulary of a SentencePiece model."""

import base64
import json
import os
from pathlib import Path

from lengthwise.base.aliases import Foreign
from lengthwise.base.checks import brief
from lengthwise.data.subwords import SentencePieces
from lengthwise.data.vocab import Form, Vocab


def is_sentencepiece(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix == ".model"
    return hasattr(source, "serialized_model_proto")


def sentencepiece_vocab(source: Foreign, normalize: Form | None) -> Vocab:
    """From a `.model` file or a `SentencePieceProcessor`."""
    model = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else source.serialized_model_proto()
    text = json.dumps(base64.b64encode(model).decode())
    try:
        pieces = SentencePieces(text).processor
    except RuntimeError as error:
        raise ValueError(f"Cannot use the tokenizer {brief(source)}: {error}") from None
    pad, bos, eos = (id if id >= 0 else None for id in (pieces.pad_id(), pieces.bos_id(), pieces.eos_id()))
    tokens = tuple(pieces.id_to_piece(list(range(len(pieces)))))
    return Vocab("sentencepiece", tokens, normalize, pad, bos, eos, None, text)
