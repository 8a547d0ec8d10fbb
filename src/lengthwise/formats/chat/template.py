"""Write a chat out by a model's template, and find the characters that the assistant says."""

import copy
import json
import os
import re
from contextlib import suppress
from typing import NamedTuple, cast

from lengthwise.base.aliases import Foreign, Json, PathLike
from lengthwise.base.checks import brief, optional
from lengthwise.formats.chat.records import CALL, Chat, Message
from lengthwise.formats.hugging_face import Pretrained

Span = tuple[int, int]


class Written(NamedTuple):
    text: str
    targets: list[Span]


class Template:
    tokenizer: Foreign

    def __init__(self, tokenizer: PathLike | Pretrained, template: str | None) -> None:
        transformers = optional("transformers", "transformers")
        if isinstance(tokenizer, str | os.PathLike):
            try:
                tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer, trust_remote_code=False)
            except Exception as error:  # The library raises nothing narrower.
                raise ValueError(f"Cannot use the tokenizer {brief(tokenizer)}: {error}") from None
        elif isinstance(tokenizer, Pretrained):
            # Copying the vocabulary is slow, and is needed only where the call below would change a setting.
            backend = getattr(tokenizer, "backend_tokenizer", None)
            has_settings = backend is not None and (backend.truncation or backend.padding)
            tokenizer = copy.deepcopy(tokenizer) if has_settings else copy.copy(tokenizer)
        else:
            raise ValueError(f"Give a model's name or folder, or a tokenizer of transformers, not {brief(tokenizer)}")
        self.tokenizer = cast(Foreign, tokenizer)
        self.tokenizer("")  # This turns off any padding and truncation, which threads could not do at the same time.
        self.tokenizer.chat_template = template or self.tokenizer.chat_template
        if not self.tokenizer.chat_template:
            raise ValueError(
                f"The tokenizer {brief(self.tokenizer.name_or_path)} has no chat template. Use that of an "
                "instruction-tuned model, or pass one as `template`."
            )
        self._special_tokens = dict(self.tokenizer.special_tokens_map)
        added = sorted(self.tokenizer.get_added_vocab(), key=len, reverse=True)
        self._closing = re.compile(rf"\s*(?:{'|'.join(map(re.escape, filter(str.strip, added))) or '(?!)'})\s*")

    def shows_tools(self, tools: list[Json]) -> bool:
        return "tools" in self.tokenizer.get_chat_template(None, tools)

    def write(self, chat: Chat) -> Written:
        source = self.tokenizer.get_chat_template(None, chat.tools)
        messages = [_with_calls(message, "tool_calls" in source) for message in chat.messages]
        render = optional("transformers.utils.chat_template_utils").render_jinja_template

        def written(count: int, **options: bool) -> tuple[list[str], list[list[Span]]]:
            try:
                return render([messages[:count]], chat.tools, chat_template=source, **options, **self._special_tokens)
            except Exception as error:  # A template is a program, and may raise anything.
                raise ValueError(f"the chat template refuses it: {brief(str(error), 300)}.") from None

        def prompt(count: int) -> str:
            return written(count, add_generation_prompt=True)[0][0]

        marks_turns = bool(re.search(r"\{%-?\s*generation\s*-?%\}", source))
        (text,), marked = written(len(messages), return_assistant_tokens_mask=marks_turns)
        _check_shown(messages, text)
        turns = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        turns = [at for at in turns if at >= chat.first_target and _is_weighted(messages[at])]
        if marks_turns and len(turns) == sum(message["role"] == "assistant" for message in messages):
            return Written(text, marked[0])
        spans = []
        for at in turns:
            through = text if at + 1 == len(messages) else written(at + 1)[0][0]
            content = messages[at]["content"]
            # A template takes no empty chat, so the prompt of an opening turn is what comes before its words.
            before = prompt(at) if at else through.rpartition(content.strip() or through)[0]
            spans.append(self._turn(text, before, through, "" if messages[at].get("tool_calls") else content))
        if marks_turns:
            spans = [(start, stop) for start, stop in marked[0] if any(a < stop and start < b for a, b in spans)]
        return Written(text, spans)

    def _turn(self, text: str, prompt: str, through: str, content: str) -> Span:
        """Where a turn lies in `text`. `prompt` is the chat before the model answers, and `through` just after.

        Some templates write a last turn in another way: with its reasoning, with another token at its end, or with the
        start of the next turn. So a turn ends with the special token after its words, where there is one.
        """
        start = len(prompt) if text.startswith(prompt) else _shared(text, prompt)
        said = content.rpartition("</think>")[2].strip()
        found = text.find(said, start) if said else -1
        if found >= 0 and not text.startswith(prompt):
            start = found
        if found >= 0 and (closing := self._closing.match(text, found + len(said))):
            is_last = through is text and self._closing.fullmatch(text, closing.end())
            return start, len(text) if is_last else closing.end()
        if text.startswith(through):
            return start, len(through)
        if found >= 0 and said in through:
            return start, found + len(said) + _shared(text[found + len(said) :], through.rpartition(said)[2])
        tails = (through[at:] for at in range(start, len(through)))
        tail = next((each for each in tails if text.startswith(each, start)), "")
        if self._closing.search(tail) is None:
            raise ValueError(
                "the chat template rewrites earlier turns, so the assistant's cannot be found. Pass a `template` that "
                "puts them between {% generation %} and {% endgeneration %}."
            )
        return start, start + len(tail)


def _is_weighted(message: Message) -> bool:
    """OpenAI's format gives a turn the weight 0 to keep it out of the loss."""
    return message.get("weight", 1) != 0


def _with_calls(message: Message, template_has_calls: bool) -> Message:
    """Calls of tools go to a template that writes them, and are otherwise the assistant's text, as JSON."""
    if CALL in message:
        calls = None
        with suppress(ValueError, RecursionError):
            calls = json.loads(message[CALL])
        if not template_has_calls or not isinstance(calls, dict | list):
            return {"role": "assistant", "content": message[CALL]}
        calls = calls if isinstance(calls, list) else [calls]
        tool_calls = [{"type": "function", "function": call} for call in calls]
        return {"role": "assistant", "content": "", "tool_calls": tool_calls}
    if not message.get("tool_calls") or template_has_calls:
        return message
    calls = [call.get("function", call) if isinstance(call, dict) else call for call in message["tool_calls"]]
    lines = [message["content"], *(json.dumps(call, ensure_ascii=False) for call in calls)]
    return {**message, "content": "\n".join(filter(None, lines))}


def _check_shown(messages: list[Message], text: str) -> None:
    """Some templates pass over a role that they do not know."""
    for message in messages:
        said = message["content"].strip()
        if message["role"] == "assistant" or said in text:
            continue
        if not any(json.dumps(said, ensure_ascii=each)[1:-1] in text for each in (False, True)):
            raise ValueError(
                f"the chat template leaves out a {message['role']!r} message. Pass another `template`, or "
                f"roles={{{message['role']!r}: 'user'}}."
            )


def _shared(one: str, other: str) -> int:
    """The characters that two texts begin with alike."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (These are no paths.)
