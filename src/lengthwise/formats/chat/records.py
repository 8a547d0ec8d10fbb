"""Turn a record of any common chat format into the messages that a chat template takes."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from lengthwise.base.aliases import Json
from lengthwise.base.checks import brief, listed

Message = dict[str, Json]
CALL = "function_call"  # ShareGPT's name for an assistant's turn that calls a tool.
ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
ROLES |= {"assistant": "assistant", "gpt": "assistant", "model": "assistant", CALL: CALL}
ROLES |= dict.fromkeys(("tool", "observation", "function", "ipython"), "tool")
_WHOLE = ("messages", "conversations", "conversation")
_PROMPTS = ("prompt", "instruction", "question")
_CONTEXTS = ("input", "context")
_ANSWERS = ("completion", "output", "response", "answer")
SIDES = ("chosen", "rejected")


class Chat(NamedTuple):
    messages: list[Message]
    first_target: int  # The messages before this one are prompt, whoever speaks in them.
    tools: list[Json] | None


def chats_of(record: Mapping[str, Json], roles: Mapping[str, str]) -> dict[str, Chat]:
    """The chat of each column that the record gives: `text`, or `chosen` and `rejected`."""
    fields = {str(name).strip().lower(): value for name, value in record.items() if value is not None}
    if fields.get("label") is False or fields.get("kto_tag") is False:
        raise ValueError("it is marked as an answer to avoid, and would be trained on. Leave such records out.")
    tools = _parsed(fields.get("tools") or None, "tools")
    system = _turns(fields["system"], "system", roles) if fields.get("system") else []
    whole = _one_of(fields, _WHOLE)
    if all(side in fields for side in SIDES):
        return _preference(fields, whole, system, tools, roles)
    if whole is not None:
        if not isinstance(messages := _parsed(fields[whole], whole), list):
            raise ValueError(f"{whole!r} is {brief(messages)}, not a list of messages.")
        return {"text": Chat(_after(system, _turns(messages, "user", roles)), 0, tools)}
    answer, prompt = _one_of(fields, _ANSWERS), _prompt(fields, roles)
    if answer is not None and not prompt and _one_of(fields, _PROMPTS):
        raise ValueError("its prompt is empty.")
    if answer is None or not prompt:
        raise ValueError(
            f"its keys are {listed(fields)}. A chat has 'messages' or 'conversations'; or 'instruction' and 'output'; "
            "or 'prompt' and 'completion'; or 'chosen' and 'rejected'."
        )
    history = _history(fields)
    messages = _after(system, history + prompt)
    return {"text": Chat(messages + _turns(fields[answer], "assistant", roles), 0 if history else len(messages), tools)}


def _preference(
    fields: dict[str, Json], whole: str | None, system: list[Message], tools: Json, roles: Mapping[str, str]
) -> dict[str, Chat]:
    sides = [_turns(fields[side], "assistant", roles) for side in SIDES]
    if not all(sides):
        raise ValueError("'chosen' or 'rejected' has no message.")
    if sides[0][0]["role"] != "assistant":  # Each side is a whole conversation, and they part where they differ.
        same = [one == other for one, other in zip(*sides)]
        shared = same.index(False) if False in same else len(same) - 1
        prompt, sides = sides[0][:shared], [side[shared:] for side in sides]
    elif whole is not None:
        prompt = _turns(_parsed(fields[whole], whole), "user", roles)
    else:
        prompt = _history(fields) + _prompt(fields, roles)
    if not prompt:
        raise ValueError("'chosen' and 'rejected' have no prompt. Add 'prompt', or make each a list of messages.")
    prompt = _after(system, prompt)
    return {name: Chat(prompt + side, len(prompt), tools) for name, side in zip(SIDES, sides)}


def _one_of(fields: dict[str, Json], names: tuple[str, ...]) -> str | None:
    found = [name for name in names if name in fields]
    if any(fields[name] != fields[found[0]] for name in found):
        raise ValueError(f"it has {listed(found)}, which differ. Keep one of them.")
    return found[0] if found else None


def _prompt(fields: dict[str, Json], roles: Mapping[str, str]) -> list[Message]:
    """Alpaca's instruction and input are one turn, with a blank line between them."""
    parts = [fields[name] for name in (_one_of(fields, _PROMPTS), *_CONTEXTS) if name in fields and fields[name] != ""]
    if len(parts) > 1:
        parts = ["\n\n".join(map(_text, parts))]
    return _turns(parts[0], "user", roles) if parts else []


def _history(fields: dict[str, Json]) -> list[Message]:
    pairs = _parsed(fields.get("history") or [], "history")
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"'history' is {brief(pairs)}, not a list of [question, answer] pairs.")
    roles = "user", "assistant"
    return [{"role": role, "content": _text(text)} for pair in pairs for role, text in zip(roles, pair)]


def _after(system: list[Message], messages: list[Message]) -> list[Message]:
    return messages if messages[:1] == system else system + messages


def _turns(value: Json, role: str, roles: Mapping[str, str]) -> list[Message]:
    """From a list of messages, one message, or the text that `role` says."""
    if isinstance(value, list):
        return [_message(each, roles) for each in value]
    return [_message(value, roles) if isinstance(value, dict) else {"role": role, "content": _text(value)}]


def _message(given: Json, roles: Mapping[str, str]) -> Message:
    if not isinstance(given, dict):
        raise ValueError(f"{brief(given)} is not a message with a 'role' and a 'content'.")
    message = {str(name).lower(): value for name, value in given.items() if value is not None}
    speaker = message.pop("role" if "role" in message else "from", None)
    role = roles.get(str(speaker).strip().lower())
    if role is None:
        raise ValueError(
            f"the role {brief(speaker)} is none of {listed(roles)}. Say what it is, as in "
            f"roles={{{brief(speaker)}: 'user'}}."
        )
    content = message.pop("content" if "content" in message else "value", "" if message.get("tool_calls") else None)
    if role == CALL:
        return {"role": "assistant", "content": "", CALL: _text(content)}
    return {**message, "role": role, "content": _text(content)}


def _text(content: Json) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, int | float) and not isinstance(content, bool) and content == content:
        return str(content)
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        return "".join(_text(part.get("text")) for part in content)
    raise ValueError(f"a message holds {brief(content)}, not text.")


def _parsed(value: Json, name: str) -> Json:
    """Tables keep lists as JSON in a string."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError, RecursionError:
        raise ValueError(f"{name!r} is {brief(value)}, not a list.") from None
