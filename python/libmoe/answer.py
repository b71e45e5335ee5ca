"""An answer as the model writes it: reasoning, content and tool calls."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import _native

_NONE, _REASONING, _CONTENT, _CALL, _END = range(5)  # the C API's kinds of part


@dataclass(frozen=True)
class Text:
    """A piece of the content, or of the reasoning."""

    text: str
    is_reasoning: bool


@dataclass(frozen=True)
class Call:
    """A call that is whole, of a tool that was offered. A tool's result names its `id` as the `tool_call_id`."""

    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """A finished answer."""

    content: str
    reasoning: str
    calls: list[Call]
    finish_reason: str  # "stop", "tool_calls" or "length"
    prompt_tokens: int
    cached_tokens: int  # of the prompt, which were not read again
    generated_tokens: int
    drafted_tokens: int = 0  # that the model has checked
    accepted_tokens: int = 0  # of those

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's turn, to add to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        for call in self.calls:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            message.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
        return message


class Answer(Iterator[Text | Call]):
    """Iterate over it for the parts as they come, or call `result` for the whole. Dropping it ends it."""

    def __init__(self, native: _native.Answer) -> None:
        self._native = native
        self._parts: list[Text | Call] = []

    def __next__(self) -> Text | Call:
        kind = _NONE
        while kind == _NONE:
            kind, text, arguments, *_ = self._native.next()
        if kind == _END:
            raise StopIteration
        if kind == _CALL:
            self._parts.append(Call(f"call_{uuid.uuid4().hex[:24]}", text, json.loads(arguments)))
        else:
            self._parts.append(Text(text, kind == _REASONING))
        return self._parts[-1]

    def result(self) -> Reply:
        """Waits for the end. It has the parts that were read before too."""
        for _ in self:
            pass
        _kind, finish_reason, _arguments, *counts = self._native.next()
        texts = [part for part in self._parts if isinstance(part, Text)]
        content = "".join(part.text for part in texts if not part.is_reasoning)
        reasoning = "".join(part.text for part in texts if part.is_reasoning)
        calls = [part for part in self._parts if isinstance(part, Call)]
        return Reply(content, reasoning, calls, finish_reason, *counts)
