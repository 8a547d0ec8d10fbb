"""The columns of a corpus besides its audio. Their types and vocabularies are settled before any audio is stored."""

import json

from lengthwise.base.aliases import Json
from lengthwise.base.checks import brief
from lengthwise.data import arrays, merge
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.column import Column
from lengthwise.data.field import Field
from lengthwise.data.python_values import from_values
from lengthwise.data.subwords import check_mostly_known
from lengthwise.formats.audio.clip import Clip
from lengthwise.formats.tokenize import GivenForm, GivenTokenizer, Tokenizer
from lengthwise.formats.vocabs import GivenLabels, GivenVocab, label_ids, labels_of


class OtherColumns:
    def __init__(
        self,
        tokenizer: GivenTokenizer,
        vocab: GivenVocab | None,
        normalize: GivenForm,
        unknown: bool,
        label_vocab: GivenLabels | None,
        class_names: list[str] | None,
    ) -> None:
        self._given = tokenizer, vocab, normalize, unknown, label_vocab, class_names
        self.models: dict[str, Column] = {}
        self._mixed: set[str] = set()  # These hold values of several types, and so are kept as JSON.
        self._only: tuple[list[Clip], dict[str, Column]] | None = None  # Most corpora are one chunk.

    def _settle_vocabs(self, clips: list[Clip]) -> None:
        tokenizer, vocab, normalize, unknown, label_vocab, class_names = self._given
        if vocab is not None and not any("text" in clip.fields for clip in clips):
            vocab, label_vocab = None, label_vocab or vocab
        self._tokenizer = Tokenizer.of(tokenizer, vocab, normalize, unknown)
        self._label_vocab = labels_of(label_vocab, vocab) or labels_of(class_names)

    def learn(self, clips: list[Clip]) -> int:
        """Make the columns hold these clips too. Gives their number."""
        is_first = not self.models
        if is_first:
            self._settle_vocabs(clips)
        names = {name for clip in clips for name in clip.fields} | self.models.keys()
        if not is_first and (late := {"text", "label"} & names - self.models.keys()):
            raise ValueError(f"{clips[0].where}: it or a clip after it has a {late.pop()}, and earlier ones have none.")
        columns = self._columns(clips, sorted(names, key=lambda name: (name != "text", name != "id", name)))
        if is_first and "text" in columns and (vocab := self._tokenizer.vocab).has_subwords:
            check_mostly_known(columns["text"].samples(), vocab.ids.get("<unk>", vocab.ids.get("[UNK]")))
        self._only = (clips, columns) if is_first else None
        self.models = {name: self._widened(name, column) for name, column in columns.items()}
        return len(clips)

    def _widened(self, name: str, column: Column) -> Column:
        try:
            return merge.model_of(name, [self.models.get(name, column), column])
        except ValueError:
            if name in ("text", "label"):
                raise
            self._mixed.add(name)
            return ArrowColumn(arrays.strings([]))

    def of(self, clips: list[Clip]) -> dict[str, Column]:
        if self._only and self._only[0] is clips:
            return self._only[1]
        columns = self._columns(clips, list(self.models))
        return {
            name: ArrowColumn(*merge.converted([columns[name]], model), model.stated)  # type: ignore[call-arg]
            for name, model in self.models.items()
        }

    def _columns(self, clips: list[Clip], names: list[str]) -> dict[str, Column]:
        def where(row: int) -> str:
            return clips[row].where

        columns: dict[str, Column] = {}
        for name in names:
            values: list[Json] = [clip.fields.get(name) for clip in clips]
            odd_row = next((row for row, value in enumerate(values) if not isinstance(value, str)), None)
            if name == "text":
                if odd_row is not None:
                    raise ValueError(f"{where(odd_row)}: the transcript is {brief(values[odd_row])}, not text.")
                (columns[name],) = self._tokenizer([arrays.strings(values)], where)
            elif name == "label":
                labels, vocab = label_ids(values, self._label_vocab, where)
                columns[name] = ArrowColumn(arrays.from_numpy(labels), Field("class", vocab=vocab))
            elif odd_row is None and name not in self._mixed:
                columns[name] = ArrowColumn(arrays.strings(values))
            else:
                columns[name] = self._plain(name, values)
        return columns

    def _plain(self, name: str, values: list[Json]) -> Column:
        if name not in self._mixed:
            try:
                return ArrowColumn(from_values(values, name))
            except ValueError:
                self._mixed.add(name)
        return ArrowColumn(arrays.strings([json.dumps(value, default=str) for value in values]))
